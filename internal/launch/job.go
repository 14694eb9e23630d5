package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// forwarded are the signals that pass to the job. Schedulers warn of a time limit with the last two.
var forwarded = [...]syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2}

// asksToEnd reports whether a signal tells the job to end, and does not only warn it.
func asksToEnd(signal syscall.Signal) bool {
	return slices.Contains(forwarded[:], signal) && signal != syscall.SIGUSR1 && signal != syscall.SIGUSR2
}

// job is the command's process. It stays in the launcher's process group, so
// that it can read the terminal, and a shell can suspend both.
type job struct {
	process *os.Process
	pid     int
	tree    *processTree
	ended   chan struct{}
	// code is set once ended is closed: an exit code, or minus a signal.
	code int
}

// startJob starts the command. If that fails, it returns the exit status that a shell would give.
func startJob(config Config, environ []string, tree *processTree) (_ *job, status int, err error) {
	command := exec.Command(config.Command[0], config.Command[1:]...)
	if errors.Is(command.Err, exec.ErrDot) {
		command.Err = nil // The user's PATH has the working folder, and a shell would run the command too.
	}
	command.Env = environ
	command.Stdin, command.Stdout, command.Stderr = config.Stdin, config.Stdout, config.Stderr
	command.SysProcAttr = processAttributes()
	// Streams that are not files are copied through pipes, which a leftover process may hold open.
	command.WaitDelay = time.Second
	j := &job{tree: tree, ended: make(chan struct{})}
	started := make(chan error)
	go func() {
		// The signal for a parent's death goes out when the thread that started the child ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := command.Start()
		started <- err
		if err != nil {
			return
		}
		_ = command.Wait() // The state says how it ended.
		j.code = command.ProcessState.ExitCode()
		if state, ok := command.ProcessState.Sys().(syscall.WaitStatus); ok && state.Signaled() {
			j.code = -int(state.Signal())
		}
		close(j.ended)
	}()
	switch err := <-started; {
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, fs.ErrNotExist):
		return nil, 127, fmt.Errorf("cannot find the command %q, or its interpreter; check the name and PATH", config.Command[0])
	case err != nil:
		return nil, 126, fmt.Errorf("cannot run %q: %w; a script needs an interpreter before it, as in 'python train.py'",
			config.Command[0], errors.Unwrap(err))
	}
	j.process, j.pid = command.Process, command.Process.Pid
	return j, 0, nil
}

// forward passes a signal on, unless the terminal has sent it to the job too:
// many jobs take a second Ctrl-C as an order to skip their last save.
func (j *job) forward(signal syscall.Signal) {
	if signal != syscall.SIGINT && signal != syscall.SIGQUIT || !inForeground() {
		_ = j.process.Signal(signal) // It may just have ended.
	}
}

func inForeground() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	group, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && int(int32(group)) == syscall.Getpgrp()
}

// terminate asks the command to end, and wakes its stopped processes so that they can.
func (j *job) terminate() {
	_ = j.process.Signal(syscall.SIGTERM) // It may just have ended.
	j.signalAll(syscall.SIGCONT, nil)
}

func (j *job) reapOrphans() { j.tree.reap(j.pid) }

// signalAll signals every process of the job, and returns how many there are. Signal 0 only counts.
func (j *job) signalAll(signal syscall.Signal, w *watcher) int {
	_ = j.process.Signal(signal) // It may have ended.
	pids := j.tree.living(w)
	for _, pid := range pids {
		_ = syscall.Kill(pid, signal) // Likewise.
	}
	return len(pids)
}

// endLeftovers ends what the command has left behind. A further signal cuts the grace short.
func (j *job) endLeftovers(grace time.Duration, w *watcher, signals <-chan os.Signal, log *slog.Logger) {
	// gone repeats a signal until no process is left, and reports whether that was within the limit.
	gone := func(signal syscall.Signal, limit time.Duration) bool {
		for deadline := time.Now().Add(limit); j.signalAll(signal, w) > 0; {
			if time.Now().After(deadline) {
				return false
			}
			select {
			case caught := <-signals:
				if signal == 0 && asksToEnd(caught.(syscall.Signal)) {
					return false
				}
			case <-time.After(50 * time.Millisecond):
			}
		}
		j.tree.reap(0)
		return true
	}
	// Helpers such as multiprocessing's resource tracker end by themselves, a moment after their parent.
	if gone(0, time.Second) {
		return
	}
	w.poll(0)
	w.reportStop(stopLeftover)
	left := j.signalAll(syscall.SIGTERM, w)
	log.Info(fmt.Sprintf("the command has ended; stopping the processes that it left (%d)", left))
	j.signalAll(syscall.SIGCONT, w)
	if !gone(0, grace) && !gone(syscall.SIGKILL, sendTimeout) {
		log.Warn(fmt.Sprintf("processes %v outlive SIGKILL, as happens inside a stuck driver; this node may need a restart", j.tree.living(w)))
	}
}
