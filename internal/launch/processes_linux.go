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

// processAttributes has the kernel send the job SIGTERM if the launcher is killed.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
}

// signalThread signals one thread, so that no system call of another is interrupted.
func signalThread(pid, thread int, signal syscall.Signal) error {
	return unix.Tgkill(pid, thread, signal)
}

// processTree finds the job's processes. torchrun gives each rank a session of its
// own, so process groups are no help; instead the launcher adopts the job's orphans.
type processTree struct {
	// preexisting were the launcher's descendants before the job began, like the tee in `2> >(tee log)`.
	preexisting map[processKey]bool
}

// processKey tells a process from a later one with the same pid.
type processKey struct {
	pid     int
	started string
}

type processStat struct {
	processKey
	parent int
	zombie bool
}

func newProcessTree() *processTree {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // Where a sandbox forbids it, orphans are missed.
	t := &processTree{preexisting: map[processKey]bool{}}
	for _, p := range t.descendants() {
		t.preexisting[p.processKey] = true
	}
	return t
}

// living lists the job's processes. Only other systems need the watcher for that.
func (t *processTree) living(*watcher) []int {
	var pids []int
	for _, p := range t.descendants() {
		if !p.zombie {
			pids = append(pids, p.pid)
		}
	}
	return pids
}

// hasConnection reports whether a process of the job has the TCP connection from one address to another open.
func (t *processTree) hasConnection(from, to netip.AddrPort) bool {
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
		for _, pid := range t.living(nil) {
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
func (t *processTree) reap(except int) {
	for _, p := range t.descendants() {
		if p.zombie && p.parent == os.Getpid() && p.pid != except {
			_, _ = syscall.Wait4(p.pid, nil, syscall.WNOHANG, nil) // Nobody needs its status.
		}
	}
}

func (t *processTree) descendants() []processStat {
	entries, _ := os.ReadDir("/proc") // What could be read is all there is to go by.
	children := map[int][]processStat{}
	for _, entry := range entries {
		if p, ok := readProcessStat(entry.Name()); ok && !t.preexisting[p.processKey] {
			children[p.parent] = append(children[p.parent], p)
		}
	}
	found := children[os.Getpid()]
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].pid]...)
		delete(children, found[i].pid)
	}
	return found
}

func readProcessStat(name string) (p processStat, ok bool) {
	pid, err := strconv.Atoi(name)
	if err != nil {
		return p, false
	}
	p.pid = pid
	stat, err := os.ReadFile("/proc/" + name + "/stat")
	// The fields after the command's name, which may itself hold anything: see proc_pid_stat(5).
	const state, parent, threads, started = 0, 1, 17, 19
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if err != nil || len(fields) <= started {
		return p, false
	}
	// A process whose first thread has ended shows as a zombie while the others run.
	p.zombie = fields[state][0] == 'Z' && len(fields[threads]) == 1 && fields[threads][0] <= '1'
	p.started = string(fields[started])
	p.parent, err = strconv.Atoi(string(fields[parent]))
	return p, err == nil
}
