package cli

/*
#include <signal.h>

static int suspension_ignored(void) {
	struct sigaction action;
	return sigaction(SIGTSTP, 0, &action) == 0 && action.sa_handler == SIG_IGN;
}

// Go cannot give a signal that it has caught its default action back. SIGSTOP is no
// substitute: it would also stop a process that has no shell to continue it.
static void suspend(void) {
	struct sigaction plain = {.sa_handler = SIG_DFL}, caught;
	sigaction(SIGTSTP, &plain, &caught);
	raise(SIGTSTP);
	sigaction(SIGTSTP, &caught, 0);
}
*/
import "C"

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/steplens/steplens/internal/store/local"
)

// stepAsideTimeout bounds how long Ctrl-Z takes. If the command is stopped while it has the lock,
// others lose no records: they leave those in the inbox.
const stepAsideTimeout = 2 * time.Second

// stepAsideWhenSuspended has Ctrl-Z give up the data folder's lock before it stops
// the command, so that others can go on as usual. It holds for the rest of the process's life.
func stepAsideWhenSuspended(folder *local.Store) {
	if C.suspension_ignored() != 0 {
		return
	}
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, syscall.SIGTSTP, syscall.SIGCONT)
	go func() {
		for caught := range signals {
			if caught != syscall.SIGTSTP {
				continue
			}
			aside, resumed := make(chan struct{}), make(chan struct{})
			go folder.StepAside(func() {
				close(aside)
				<-resumed
			})
			select {
			case <-aside:
			case <-time.After(stepAsideTimeout):
			}
			// The command may have been continued in the meantime.
			for len(signals) > 0 {
				caught = <-signals
			}
			if caught == syscall.SIGTSTP {
				C.suspend()
			}
			close(resumed)
		}
	}()
}
