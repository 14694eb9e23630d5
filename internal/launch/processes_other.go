//go:build !linux

package launch

import (
	"errors"
	"net/netip"
	"syscall"
)

func processAttributes() *syscall.SysProcAttr { return nil }

func signalThread(int, int, syscall.Signal) error { return errors.ErrUnsupported }

// processTree knows only the processes that have the hook: other systems let no process adopt orphans.
type processTree struct{}

func newProcessTree() *processTree { return &processTree{} }

func (*processTree) hasConnection(_, _ netip.AddrPort) bool { return false }

func (*processTree) reap(int) {}

func (*processTree) living(w *watcher) []int {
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
