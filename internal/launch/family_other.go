//go:build !linux

package launch

import (
	"errors"
	"net/netip"
	"syscall"
)

func processAttributes() *syscall.SysProcAttr { return nil }

func signalThread(int, int, syscall.Signal) error { return errors.ErrUnsupported }

// family knows only the processes that have the hook: other systems let no process adopt orphans.
type family struct{}

func newFamily() *family { return &family{} }

func (*family) holds(_, _ netip.AddrPort) bool { return false }

func (*family) reap(int) {}

func (*family) living(w *watcher) []int {
	var pids []int
	if w != nil {
		for _, p := range w.processes {
			if pid, alive := lockHolder(p.file); alive && pid > 0 {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}
