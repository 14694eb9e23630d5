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
	spans   *atomic.Int64

	spansSeen int64
	// idle is how long the whole job has made no progress.
	idle time.Duration
	// hungFor is how long ago the job was told to end for hanging, or negative.
	hungFor time.Duration
}

func (s *supervisor) supervise(period time.Duration) int {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	s.hungFor = -1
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
			s.watcher.look(0)
			s.job.endLeftovers(s.grace, s.watcher, s.signals, s.Log)
			s.watcher.finish()
			switch {
			case s.hungFor >= 0:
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
			s.watcher.stopping(stopSignal)
		}
	}
}

func (s *supervisor) tick(elapsed time.Duration) {
	sight := s.watcher.look(elapsed)
	if spans := s.spans.Load(); !sight.hooked {
		sight.progressed, sight.underWay, s.spansSeen = spans != s.spansSeen, spans > 0 && !s.watcher.sawAny, spans
	}
	if s.idle += elapsed; sight.progressed || !sight.underWay {
		s.idle = 0
	}
	switch {
	case s.hungFor >= 0:
		// A little after torchrun would have killed its ranks itself.
		if s.hungFor += elapsed; s.hungFor > s.grace+s.grace/6 {
			s.job.signalAll(syscall.SIGKILL, s.watcher)
		}
	case s.KillOnHang > 0 && s.idle >= s.KillOnHang && (!sight.untold || s.idle >= s.KillOnHang+evidenceTime):
		s.watcher.stopping(stopHang)
		bounded(s.Save)
		s.Log.Info(fmt.Sprintf("no progress for %s: ending the job, as --kill-on-hang asks", words.Seconds(s.idle.Seconds())))
		s.hungFor = 0
		s.job.terminate()
	}
}
