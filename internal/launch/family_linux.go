package launch

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"syscall"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// processAttributes has the job told to end if the launcher is killed.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
}

// signalThread signals one thread, so that no system call of another is interrupted.
func signalThread(pid, thread int, signal syscall.Signal) error {
	return unix.Tgkill(pid, thread, signal)
}

// family finds the job's processes. torchrun gives each rank a session of its
// own, so groups are no help; instead the launcher adopts the job's orphans.
type family struct {
	// strangers were the launcher's descendants before the job began, like the tee in `2> >(tee log)`.
	strangers map[identity]bool
}

// identity tells a process from a later one with the same pid.
type identity struct {
	pid     int
	started string
}

type relative struct {
	identity
	parent int
	zombie bool
}

func newFamily() *family {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // Where a sandbox forbids it, orphans are missed.
	f, strangers := &family{}, map[identity]bool{}
	for _, r := range f.descendants() {
		strangers[r.identity] = true
	}
	f.strangers = strangers
	return f
}

// living lists the job's processes.
func (f *family) living(*watcher) []int {
	var pids []int
	for _, r := range f.descendants() {
		if !r.zombie {
			pids = append(pids, r.pid)
		}
	}
	return pids
}

// holds reports whether a process of the job has the TCP connection from one address to another open.
func (f *family) holds(from, to netip.AddrPort) bool {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return false
	}
	// gRPC and Java reach an IPv4 address through an IPv6 socket. A table that cannot be read has no match.
	v4, _ := proc.NetTCP()  //nolint:staticcheck // Netlink is faster, but few requests come without the key.
	v6, _ := proc.NetTCP6() //nolint:staticcheck // Likewise.
	for _, socket := range append(v4, v6...) {
		if !isAt(socket.LocalAddr, socket.LocalPort, from) || !isAt(socket.RemAddr, socket.RemPort, to) {
			continue
		}
		for _, pid := range f.living(nil) {
			if process, err := proc.Proc(pid); err == nil {
				files, _ := process.FileDescriptorTargets() // It may just have ended.
				if slices.Contains(files, fmt.Sprintf("socket:[%d]", socket.Inode)) {
					return true
				}
			}
		}
	}
	return false
}

func isAt(ip net.IP, port uint64, address netip.AddrPort) bool {
	return port == uint64(address.Port()) && ip.Equal(address.Addr().AsSlice())
}

// reap collects the adopted processes that have ended, but not the one that somebody else waits for.
func (f *family) reap(except int) {
	for _, r := range f.descendants() {
		if r.zombie && r.parent == os.Getpid() && r.pid != except {
			_, _ = syscall.Wait4(r.pid, nil, syscall.WNOHANG, nil) // Nobody needs its status.
		}
	}
}

func (f *family) descendants() []relative {
	entries, _ := os.ReadDir("/proc") // What could be read is all there is to go by.
	children := map[int][]relative{}
	for _, entry := range entries {
		if r, ok := readRelative(entry.Name()); ok && !f.strangers[r.identity] {
			children[r.parent] = append(children[r.parent], r)
		}
	}
	found := children[os.Getpid()]
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].pid]...)
		delete(children, found[i].pid)
	}
	return found
}

func readRelative(name string) (r relative, ok bool) {
	var err error
	if r.pid, err = strconv.Atoi(name); err != nil {
		return r, false
	}
	stat, err := os.ReadFile("/proc/" + name + "/stat")
	// The fields after the command's name, which may itself hold anything: see proc_pid_stat(5).
	const state, parent, threads, started = 0, 1, 17, 19
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if err != nil || len(fields) <= started {
		return r, false
	}
	// A process whose first thread has ended shows as a zombie while the others run.
	r.zombie = fields[state][0] == 'Z' && len(fields[threads]) == 1 && fields[threads][0] <= '1'
	r.started = string(fields[started])
	r.parent, err = strconv.Atoi(string(fields[parent]))
	return r, err == nil
}
