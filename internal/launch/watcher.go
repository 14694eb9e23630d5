package launch

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/steplens/steplens/internal/support/unknown"
)

const (
	// statusWait is how long a parent gets to say how its child ended. torchrun looks ten times a second.
	statusWait = 3 * time.Second
	// forgetAfter is longer than a parent takes to stop its other children, after which it may still write their statuses.
	forgetAfter = 2 * torchrunGrace
	// stackWait is ample for a signal handler to write a few kilobytes.
	stackWait = time.Second
)

// watcher follows the processes that have the hook, through their files, and
// reports for those that cannot: one whose GIL is held, and one that was killed.
type watcher struct {
	// dir is empty if the job runs without the hook.
	dir string
	// stall is how long a process makes no progress before it is reported.
	stall     time.Duration
	reporter  *reporter
	processes map[string]*watched
	// journals are keyed by their paths.
	journals map[string]*journal
	// everHooked says that some process has had the hook.
	everHooked bool
	kills      *memoryKills

	// mu guards gpus, which the sampler of GPUs reads.
	mu   sync.Mutex
	gpus map[*watched]rankOnGPU

	// reading has the goroutines that read profiles and dumps.
	reading sync.WaitGroup
	// oneAtATime keeps them from taking many of the job's cores.
	oneAtATime sync.Mutex
}

type rankOnGPU struct {
	rank int64
	uuid string
}

// watched is one process. Its lengths of time are the launcher's own measure, so no clocks are compared.
type watched struct {
	// prefix is the path of its files, without their suffixes.
	prefix string
	file   *os.File
	state  state
	gpu    string
	// profiled says that its trace has been taken.
	profiled bool
	// flightTaken is the time of the last collectives that its hook published.
	flightTaken int64
	// found is when the watcher found it, less a margin, so that it is no later than its first span.
	found time.Time

	// idle is the time since its progress last changed, and silent since its heartbeat did.
	idle, silent time.Duration
	// reportedAt is the value of idle at the launcher's last report in this stall, and stackAskedAt when it asked for the stack.
	reportedAt, stackAskedAt time.Duration
	// stackOffset is the size of its file of stacks when that was asked for, and stackBytes the size at the last poll.
	stackOffset, stackBytes int

	died                     time.Time
	deadFor                  time.Duration
	endReported, statusKnown bool
	// stopReason is why the launcher has told it to end, or empty.
	stopReason string
}

// jobStatus sums up one poll of the living processes.
type jobStatus struct {
	hooked          bool // some living process has the hook
	progressed      bool
	underWay        bool // one is in a step or a phase
	stallUnreported bool // one has stalled, and that has not been reported yet
}

func newWatcher(dir string, stall time.Duration, reporter *reporter) *watcher {
	return &watcher{
		dir: dir, stall: stall, reporter: reporter, kills: newMemoryKills(os.DirFS("/")),
		processes: map[string]*watched{}, journals: map[string]*journal{}, gpus: map[*watched]rankOnGPU{},
	}
}

func (w *watcher) inBackground(read func()) {
	w.reading.Go(func() {
		w.oneAtATime.Lock()
		defer w.oneAtATime.Unlock()
		read()
	})
}

// poll reads all the files once, and reports what it must. elapsed is the time since the last poll.
func (w *watcher) poll(elapsed time.Duration) (s jobStatus) {
	w.discover()
	s.progressed = w.readJournals()
	w.noteMemoryKills()
	for name, p := range w.processes {
		if p.died.IsZero() {
			// The lock is checked first, so that the state read of a dead process is its last.
			pid, alive := lockHolder(p.file)
			s.progressed = p.update(elapsed) || s.progressed
			w.takeProfile(p)
			w.takeFlight(p)
			if alive {
				w.pollLiving(p, pid, &s)
				continue
			}
			p.died = time.Now()
			w.noteGPU(p, unknown.Int)
			w.takeNCCLDump(p)
		}
		p.deadFor += elapsed
		w.reportEnd(p, p.deadFor >= statusWait)
		if p.statusKnown || p.deadFor >= forgetAfter {
			p.file.Close()
			for _, suffix := range []string{".state", ".resource", ".stacks", ".status", ".gpu", ".dumps", ".flight"} {
				os.Remove(p.prefix + suffix)
			}
			delete(w.processes, name)
		}
	}
	return s
}

func (w *watcher) discover() {
	entries, _ := os.ReadDir(w.dir) // If someone has cleaned out the folder, the hook still reports by itself.
	for _, entry := range entries {
		path := filepath.Join(w.dir, entry.Name())
		if strings.HasSuffix(path, ".spans") && w.journals[path] == nil {
			if file, err := os.Open(path); err == nil {
				w.journals[path] = &journal{file: file}
			}
		}
		if name, ok := strings.CutSuffix(entry.Name(), ".state"); ok && w.processes[name] == nil {
			if file, err := os.Open(path); err == nil {
				w.processes[name] = &watched{prefix: filepath.Join(w.dir, name), file: file, found: time.Now().Add(-statusWait)}
				w.everHooked = true
			}
		}
	}
}

func (p *watched) update(elapsed time.Duration) (progressed bool) {
	next, err := readState(p.file)
	if err != nil {
		return false
	}
	p.idle += elapsed
	p.silent += elapsed
	progressed = next.Progress != p.state.Progress
	if progressed {
		p.idle, p.reportedAt, p.stackAskedAt = 0, 0, 0
	}
	if next.Heartbeat != p.state.Heartbeat {
		p.silent = 0
	}
	p.state = next
	return progressed
}

func (p *watched) read(suffix string) []byte {
	content, _ := os.ReadFile(p.prefix + suffix) // Each of these files may be missing.
	return content
}

func (w *watcher) pollLiving(p *watched, pid int, s *jobStatus) {
	s.hooked = true
	if p.gpu == "" {
		p.gpu = string(p.read(".gpu"))
		if p.gpu != "" {
			w.noteGPU(p, rankOf(p.read(".resource")))
		}
	}
	if p.state.Exited != 0 {
		return
	}
	// Loading a model can take any time. It becomes a hang only when some rank waits for another.
	open := p.state.open()
	s.underWay = s.underWay || len(open) > 1 || len(open) == 1 && open[0].name() != "startup"
	if p.idle < w.stall || len(open) == 0 {
		return
	}
	// The hook's watchdog runs at least four times in a stall period. If it has not, it cannot get the GIL.
	if p.silent >= w.stall*3/4 && (p.reportedAt == 0 || p.idle-p.reportedAt >= w.stall) {
		if stack, ready := p.stack(pid); ready {
			w.reporter.openSpans(p, stack, true)
			p.reportedAt = p.idle
		}
	}
	s.stallUnreported = s.stallUnreported || p.reportedAt == 0 && p.state.Reported != p.state.Progress
}

// stack asks the process for its stack, and on later polls reads that. It asks once in a stall, because
// faulthandler reads frames without a lock, which is safe only while they do not change.
func (p *watched) stack(pid int) (stack string, ready bool) {
	if p.stackAskedAt == 0 {
		p.stackAskedAt = p.idle
		p.stackOffset = len(p.read(".stacks"))
		asked := p.state.StackThread > 0 && pid > 0 && signalThread(pid, int(p.state.StackThread), syscall.SIGURG) == nil
		return "", !asked
	}
	dump := p.read(".stacks")
	stack = stackOf(string(dump[min(p.stackOffset, len(dump)):]), p.state.TrainingThread)
	// It is written a word at a time, so it is whole only once it has stopped growing.
	whole := len(dump) == p.stackBytes
	p.stackBytes = len(dump)
	return stack, stack != "" && whole || p.idle-p.stackAskedAt >= stackWait
}

// reportEnd reports a dead process once its parent has said how it ended, or once it is too late to wait.
func (w *watcher) reportEnd(p *watched, due bool) {
	status := string(p.read(".status"))
	code, err := strconv.Atoi(status)
	p.statusKnown = status != ""
	if !p.statusKnown && (!due || p.endReported) {
		return
	}
	if status == "stopped" && p.stopReason == "" {
		at := p.died
		if info, err := os.Stat(p.prefix + ".status"); err == nil {
			at = info.ModTime()
		}
		w.reporter.stop(p, stopPeer, at)
	}
	if p.state.Exited == 0 && !p.endReported && p.stopReason != stopHang {
		w.reporter.openSpans(p, "", false)
	}
	switch {
	case err == nil:
		w.reporter.exit(p, &code)
	case p.state.Exited == 0 && !p.endReported:
		w.reporter.exit(p, nil)
	}
	p.endReported = true
}

// noteStatus records how the launcher's own child ended, as other parents do.
func (w *watcher) noteStatus(pid, code int) {
	if w.dir == "" {
		return
	}
	_ = os.WriteFile(filepath.Join(w.dir, strconv.Itoa(pid)+".status"), []byte(strconv.Itoa(code)), 0o600) // If this fails, the status stays unknown.
}

// reportStop records that the processes are about to be ended, so that this is not taken for a crash.
func (w *watcher) reportStop(reason string) {
	w.discover()
	for _, p := range w.processes {
		// One that has only just died may have had the same signal, as Slurm sends it to all.
		if !p.endReported && (p.died.IsZero() || reason == stopSignal) && p.stopReason == "" {
			p.stopReason = reason
			if reason == stopHang && p.state.Exited == 0 {
				w.reporter.openSpans(p, "", false)
			}
			w.reporter.stop(p, reason, time.Now())
		}
	}
}

// finish reports on all that is left, once the job is over.
func (w *watcher) finish() {
	w.poll(0)
	for _, p := range w.processes {
		if !p.died.IsZero() {
			w.reportEnd(p, true)
		}
		p.file.Close()
	}
	for _, j := range w.journals {
		j.file.Close()
	}
	w.reading.Wait()
}

// noteGPU notes which rank trains on a process's GPU. With an unknown rank it forgets the process.
func (w *watcher) noteGPU(p *watched, rank int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if rank != unknown.Int {
		w.gpus[p] = rankOnGPU{rank, bareUUID(p.gpu)}
	} else {
		delete(w.gpus, p)
	}
}

// ranksByGPU returns the ranks that train on each GPU, by its bareUUID. It is safe for concurrent use.
func (w *watcher) ranksByGPU() map[string][]int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	ranks := map[string][]int64{}
	for _, on := range w.gpus {
		ranks[on.uuid] = append(ranks[on.uuid], on.rank)
	}
	return ranks
}
