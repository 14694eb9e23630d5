package cli

import (
	"os"
	"os/signal"
	"syscall"
	"time"
)

// watchForInterrupt returns a function that reports whether SIGINT has come since.
func watchForInterrupt() (interrupted func() bool) {
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, os.Interrupt)
	return func() bool {
		signal.Stop(caught) // It also waits for a signal that is being handed out.
		return len(caught) > 0
	}
}

// raiseInterrupt ends the process by SIGINT. A shell ends its loop or script at Ctrl-C
// only if the command died of that signal, and not if it exited with 130, the status that it then shows.
// It returns that status if the process was started with the signal ignored.
func raiseInterrupt() int {
	signal.Reset(os.Interrupt)
	if syscall.Kill(os.Getpid(), syscall.SIGINT) == nil && !signal.Ignored(os.Interrupt) {
		time.Sleep(time.Second) // Another thread may be the one that takes it.
	}
	return 128 + int(syscall.SIGINT)
}
