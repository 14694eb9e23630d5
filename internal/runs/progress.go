package runs

import (
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/unknown"
)

const (
	// maxProcessesRead bounds the processes of a start that are read. All ranks begin with the same step, but some processes have no steps.
	maxProcessesRead = 8
	// maxSpansBeforeAStep is far more than any start-up has.
	maxSpansBeforeAStep = 100_000
	// maxCached answers take a few megabytes.
	maxCached = 1 << 14
)

// progress is where a job began.
type progress struct {
	trains bool
	// firstStep is unknown.Int if the steps have no numbers, or there are none.
	firstStep int64
}

// ending is what a process or its launcher said of its end.
type ending struct{ exited, failed bool }

func (e ending) finished() bool { return e.exited && !e.failed }

// cacheKey names all that a result about a process depends on.
type cacheKey struct {
	process  record.ProcessID
	activity record.Activity
	names    *dialect.Training
}

// A server lists the runs every few seconds, and old processes do not change, so results are cached.
// lru.New fails only for a size below one.
var (
	progresses, _ = lru.New[cacheKey, progress](maxCached)
	lastSteps, _  = lru.New[cacheKey, int64](maxCached)
	endings, _    = lru.New[cacheKey, ending](maxCached)
)

// readCached returns what read finds in one signal of a process, from the cache if those records have not changed.
func readCached[T any](x *splitter, cache *lru.Cache[cacheKey, T], p *Process, signal record.Signal, read func() (T, error)) T {
	key := cacheKey{p.ID, p.Activity[signal], x.names}
	answer, known := cache.Get(key)
	if known || x.err != nil {
		return answer
	}
	answer, x.err = read()
	if x.err == nil {
		cache.Add(key, answer)
	}
	return answer
}

// processesToRead returns a few processes that have records of a signal, those with a rank first and then in order of time.
func (s *jobStart) processesToRead(signal record.Signal) []*Process {
	var ranked, others []*Process
	for _, p := range s.processes {
		switch {
		case p.Activity[signal].Count == 0:
		case p.Rank != unknown.Int:
			ranked = append(ranked, p)
		default:
			others = append(others, p)
		}
	}
	all := append(ranked, others...)
	return all[:min(len(all), maxProcessesRead)]
}

func (x *splitter) progressOf(s *jobStart) progress {
	for _, p := range s.processesToRead(record.Traces) {
		if found := readCached(x, progresses, p, record.Traces, func() (progress, error) { return x.readProgress(p) }); found.trains {
			return found
		}
	}
	return progress{firstStep: unknown.Int}
}

// lastStepOf returns the highest step number, or unknown.Int. It reads all the spans of a process, and so is slow.
func (x *splitter) lastStepOf(s *jobStart) int64 {
	for _, p := range s.processesToRead(record.Traces) {
		last := readCached(x, lastSteps, p, record.Traces, func() (int64, error) {
			last := int64(unknown.Int)
			err := x.scanSteps(p, func(_ *record.Block, numbers []int64) bool {
				last = slices.Max(append(numbers, last))
				return true
			})
			return last, err
		})
		if last != unknown.Int {
			return last
		}
	}
	return unknown.Int
}

func (x *splitter) readProgress(p *Process) (progress, error) {
	found := progress{firstStep: unknown.Int}
	spans := 0
	sawBeginning := false
	err := x.scanSteps(p, func(b *record.Block, numbers []int64) bool {
		for _, n := range numbers {
			found.trains = true
			if n != unknown.Int && (found.firstStep == unknown.Int || n < found.firstStep) {
				found.firstStep = n
			}
		}
		// Blocks come in no promised order, so the first steps are those that follow the earliest span.
		sawBeginning = sawBeginning || slices.Contains(b.Start, p.Activity[record.Traces].First)
		spans += b.Len()
		enough := sawBeginning && len(numbers) > 0 || found.firstStep == 0 || !found.trains && spans > maxSpansBeforeAStep
		return !enough
	})
	return found, err
}

func (x *splitter) isStep(name string) bool { return x.names.Role(name) == dialect.RoleStep }

// scanSteps visits each block of a process's spans with the numbers of its steps, which may be unknown.Int, until visit returns false.
func (x *splitter) scanSteps(p *Process, visit func(b *record.Block, numbers []int64) bool) error {
	picker := record.NewPicker(x.names.StepNumber)
	isStep := record.NewMemo(x.isStep)
	query := record.Query{Signal: record.Traces, Processes: []record.ProcessID{p.ID}, Columns: record.Times | record.Names | record.Attributes}
	_, err := record.ScanUntil(x.ctx, x.source, query, func(b *record.Block) bool {
		var numbers []int64
		for i := range b.Len() {
			if !isStep.At(&b.Name, i) {
				continue
			}
			n, ok := picker.Pick(b, i)[0].Int()
			if !ok || n < 0 {
				n = unknown.Int
			}
			numbers = append(numbers, n)
		}
		return !visit(b, numbers)
	})
	return err
}

// endingOf says that a start failed if any process did, and that it exited if all those with a rank did.
func (x *splitter) endingOf(s *jobStart) (all ending) {
	silentRank := false
	for _, p := range s.processesToRead(record.Logs) {
		end := readCached(x, endings, p, record.Logs, func() (ending, error) { return x.readEnding(p) })
		all = ending{all.exited || end.exited, all.failed || end.failed}
		silentRank = silentRank || !end.exited && p.Rank != unknown.Int
	}
	return ending{all.exited && !silentRank, all.failed}
}

func (x *splitter) readEnding(p *Process) (end ending, err error) {
	code := record.NewPicker([]string{"process.exit.code"})
	trouble := record.NewPicker([]string{"exception.type", "steplens.signal", "steplens.process.vanished"})
	query := record.Query{Signal: record.Logs, Processes: []record.ProcessID{p.ID}, Columns: record.Names | record.Attributes}
	err = x.source.Scan(x.ctx, query, func(b *record.Block) error {
		for i := range b.Len() {
			switch b.Name.At(i) {
			case "steplens.process.stop":
				end.failed = true
			case "steplens.process.exit":
				status, _ := code.Pick(b, i)[0].Int() // A script that just ends reports none.
				end.exited, end.failed = true, end.failed || status != 0 || trouble.Any(b, i)
			}
		}
		return nil
	})
	return end, err
}
