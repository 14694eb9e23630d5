package launch

import (
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/steplens/steplens/internal/support/words"
)

// supervisor is the state of one running job.
type supervisor struct {
	Config
	job     *job
	watcher *watcher
	signals chan os.Signal
	// spanRequests is the port's count, and lastSpanRequests its value at the last tick without a hooked process.
	spanRequests     *atomic.Int64
	lastSpanRequests int64

	// idle is how long the whole job has made no progress.
	idle time.Duration
	// hung says that --kill-on-hang has told the job to end, and sinceHung how long ago.
	hung      bool
	sinceHung time.Duration
}

// supervise polls the job until its command has ended, and returns the exit status.
func (s *supervisor) supervise(period time.Duration) int {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for last := time.Now(); ; {
		select {
		case caught := <-s.signals:
			s.handle(caught.(syscall.Signal))
		case now := <-ticker.C:
			// A job that was suspended with its launcher did not hang meanwhile.
			s.tick(min(now.Sub(last), 2*time.Second))
			last = now
		case <-s.job.ended:
			s.watcher.noteStatus(s.job.pid, s.job.code)
			s.watcher.poll(0)
			s.job.endLeftovers(s.grace, s.watcher, s.signals, s.Log)
			s.watcher.finish()
			switch {
			case s.hung:
				return StatusHang
			case s.job.code < 0 && s.job.code != StatusInterrupted:
				return 128 - s.job.code
			}
			return s.job.code
		}
	}
}

func (s *supervisor) handle(caught syscall.Signal) {
	switch caught {
	case syscall.SIGCHLD:
		s.job.reapOrphans()
	case syscall.SIGPIPE:
	default:
		s.job.forward(caught)
		if asksToEnd(caught) {
			s.watcher.reportStop(stopSignal)
		}
	}
}

func (s *supervisor) tick(elapsed time.Duration) {
	status := s.watcher.poll(elapsed)
	if !status.hooked {
		requests := s.spanRequests.Load()
		status.progressed = requests != s.lastSpanRequests
		status.underWay = requests > 0 && !s.watcher.everHooked
		s.lastSpanRequests = requests
	}
	s.idle += elapsed
	if status.progressed || !status.underWay {
		s.idle = 0
	}
	// A stall's report is waited for, but not for ever.
	awaitsReport := status.stallUnreported && s.idle < s.KillOnHang+sendTimeout
	switch {
	case s.hung:
		s.sinceHung += elapsed
		// This is a little after torchrun would have killed its ranks itself.
		if s.sinceHung > s.grace+s.grace/6 {
			s.job.signalAll(syscall.SIGKILL, s.watcher)
		}
	case s.KillOnHang > 0 && s.idle >= s.KillOnHang && !awaitsReport:
		s.watcher.reportStop(stopHang)
		withSendTimeout(s.Save)
		s.Log.Info(fmt.Sprintf("no progress for %s: ending the job, as --kill-on-hang asks", words.Seconds(s.idle.Seconds())))
		s.hung = true
		s.job.terminate()
	}
}
