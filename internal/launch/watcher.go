package launch

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// statusWait is how long a parent gets to say how its child ended. torchrun looks ten times a second.
	statusWait = 3 * time.Second
	// forgetAfter is longer than a parent takes to stop its other children, after which it may still speak.
	forgetAfter = 2 * torchrunGrace
	// stackWait is ample for a signal handler to write a few kilobytes.
	stackWait = time.Second
)

// watcher follows the processes that have the hook, through their files, and
// reports for those that cannot: one whose GIL is held, and one that was killed.
type watcher struct {
	// dir is empty if the job runs without the hook.
	dir       string
	stall     time.Duration
	reporter  *reporter
	processes map[string]*watched
	// journals are by their paths.
	journals map[string]*journal
	sawAny   bool
	kills    *memoryKills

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
	prefix string
	file   *os.File
	state  state
	gpu    string
	// profiled says that its trace has been taken.
	profiled bool
	// flightTaken is the time of the last collectives that its hook handed over.
	flightTaken int64
	// found is no later than when it began to be traced.
	found time.Time

	// idle is the time since its progress last changed, and silent since its heartbeat did.
	idle, silent time.Duration
	// toldAt is the value of idle at the launcher's last report in this stall, and askedAt when it asked for the stack.
	toldAt, askedAt         time.Duration
	stackOffset, stackBytes int

	died                 time.Time
	deadFor              time.Duration
	endTold, statusKnown bool
	stopTold             string
}

// sight sums up one look at the processes that live.
type sight struct {
	hooked     bool // there are some
	progressed bool
	underWay   bool // one is in a step or a phase
	untold     bool // one has stalled, and that has not been reported yet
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

func (w *watcher) look(elapsed time.Duration) (s sight) {
	w.discover()
	s.progressed = w.readJournals()
	w.noteMemoryKills()
	for name, p := range w.processes {
		if p.died.IsZero() {
			// In this order, so that a dead process's state is its last.
			pid, alive := lockHolder(p.file)
			s.progressed = p.update(elapsed) || s.progressed
			w.takeProfile(p)
			if w.takeFlight(p); alive {
				w.lookAtLiving(p, pid, &s)
				continue
			}
			p.died = time.Now()
			w.noteGPU(p, -1)
			w.takeOwnDump(p)
		}
		p.deadFor += elapsed
		if w.reportEnd(p, p.deadFor >= statusWait); p.statusKnown || p.deadFor >= forgetAfter {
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
		if path := filepath.Join(w.dir, entry.Name()); strings.HasSuffix(path, ".spans") && w.journals[path] == nil {
			if file, err := os.Open(path); err == nil {
				w.journals[path] = &journal{file: file}
			}
		}
		if name, ok := strings.CutSuffix(entry.Name(), ".state"); ok && w.processes[name] == nil {
			if file, err := os.Open(filepath.Join(w.dir, entry.Name())); err == nil {
				w.processes[name], w.sawAny = &watched{prefix: filepath.Join(w.dir, name), file: file, found: time.Now().Add(-statusWait)}, true
			}
		}
	}
}

func (p *watched) update(elapsed time.Duration) (progressed bool) {
	next, err := readState(p.file)
	if err != nil {
		return false
	}
	p.idle, p.silent = p.idle+elapsed, p.silent+elapsed
	if progressed = next.Progress != p.state.Progress; progressed {
		p.idle, p.toldAt, p.askedAt = 0, 0, 0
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

func (w *watcher) lookAtLiving(p *watched, pid int, s *sight) {
	s.hooked = true
	if p.gpu == "" {
		if p.gpu = string(p.read(".gpu")); p.gpu != "" {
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
	// The watchdog beats at least four times in a stall period.
	if p.silent >= w.stall*3/4 && (p.toldAt == 0 || p.idle-p.toldAt >= w.stall) {
		if stack, ready := p.stack(pid); ready {
			w.reporter.openSpans(p, stack, true)
			p.toldAt = p.idle
		}
	}
	s.untold = s.untold || p.toldAt == 0 && p.state.Reported != p.state.Progress
}

// stack has the process write its stack. It asks once in a stall, because
// faulthandler reads frames without a lock, which is safe only while they lie still.
func (p *watched) stack(pid int) (stack string, ready bool) {
	if p.askedAt == 0 {
		p.askedAt, p.stackOffset = p.idle, len(p.read(".stacks"))
		asked := p.state.StackThread > 0 && pid > 0 && signalThread(pid, int(p.state.StackThread), syscall.SIGURG) == nil
		return "", !asked
	}
	dump := p.read(".stacks")
	stack = stackOf(string(dump[min(p.stackOffset, len(dump)):]), p.state.TrainingThread)
	// It is written a word at a time, so it is whole only once it has stopped growing.
	whole := len(dump) == p.stackBytes
	p.stackBytes = len(dump)
	return stack, stack != "" && whole || p.idle-p.askedAt >= stackWait
}

// reportEnd reports a dead process once its parent has said how it ended, or once it is too late to wait.
func (w *watcher) reportEnd(p *watched, due bool) {
	status := string(p.read(".status"))
	code, err := strconv.Atoi(status)
	if p.statusKnown = status != ""; !p.statusKnown && (!due || p.endTold) {
		return
	}
	if status == "stopped" && p.stopTold == "" {
		at := p.died
		if info, err := os.Stat(p.prefix + ".status"); err == nil {
			at = info.ModTime()
		}
		w.reporter.stop(p, stopPeer, at)
	}
	if p.state.Exited == 0 && !p.endTold && p.stopTold != stopHang {
		w.reporter.openSpans(p, "", false)
	}
	switch {
	case err == nil:
		w.reporter.exit(p, &code)
	case p.state.Exited == 0 && !p.endTold:
		w.reporter.exit(p, nil)
	}
	p.endTold = true
}

// noteStatus records how the launcher's own child ended, as other parents do.
func (w *watcher) noteStatus(pid, code int) {
	if w.dir == "" {
		return
	}
	_ = os.WriteFile(filepath.Join(w.dir, strconv.Itoa(pid)+".status"), []byte(strconv.Itoa(code)), 0o600) // Then it stays unknown.
}

// stopping records that the processes are about to be ended, so that this is not taken for a crash.
func (w *watcher) stopping(reason string) {
	w.discover()
	for _, p := range w.processes {
		// One that has only just died may have had the same signal, as Slurm sends it to all.
		if !p.endTold && (p.died.IsZero() || reason == stopSignal) && p.stopTold == "" {
			if p.stopTold = reason; reason == stopHang && p.state.Exited == 0 {
				w.reporter.openSpans(p, "", false)
			}
			w.reporter.stop(p, reason, time.Now())
		}
	}
}

// finish reports on all that is left, once the job is over.
func (w *watcher) finish() {
	w.look(0)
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

// noteGPU forgets a process if its rank is negative.
func (w *watcher) noteGPU(p *watched, rank int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if rank >= 0 {
		w.gpus[p] = rankOnGPU{rank, bareUUID(p.gpu)}
	} else {
		delete(w.gpus, p)
	}
}

// ranksByGPU is safe for concurrent use. Its UUIDs are bare.
func (w *watcher) ranksByGPU() map[string][]int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	ranks := map[string][]int64{}
	for _, on := range w.gpus {
		ranks[on.uuid] = append(ranks[on.uuid], on.rank)
	}
	return ranks
}
