package gpu

import (
	"cmp"
	"maps"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/runs/gpustep"
)

// Rank holds steps of one rank whose kernels were recorded. The same rank may be given several times, once for each start of the
// job.
type Rank struct {
	Rank  int
	Host  string
	Steps []gpustep.Step
	// Offset is added to the steps' numbers.
	Offset int64
}

// Profile has the ranks' profiled steps, lined up by step number.
type Profile struct {
	rows []row
	// ranks are in ascending order.
	ranks     []int
	hosts     map[int]string
	worldSize int
	// passes has the phases that are a pass or the optimizer. Without any, it is unknown what lies outside them.
	passes map[string]bool
	flows  []*flow
}

// row is one step, with a cell for each rank that has it.
type row struct {
	number int64
	cells  []*cell
	// length is the mean of the cells', in seconds.
	length float64
}

// cell is one rank's step.
type cell struct {
	*gpustep.Step
	rank int
	// own is the step's seconds without its waits for late ranks, and less what findings have been charged.
	own float64
	// wire has the seconds for which compute waited while data moved, by flow.
	wire sums[*flow]
	// late is the seconds for which compute waited for another rank. Undecided is the seconds that may have been either that or
	// the wire.
	late, undecided float64
}

// NewProfile returns nil if the ranks have no steps. The size of the world may be unknown.
func NewProfile(ranks []Rank, worldSize int) *Profile {
	p := &Profile{hosts: map[int]string{}, passes: map[string]bool{}, worldSize: worldSize}
	byNumber := map[int64]map[int]*cell{}
	for _, r := range ranks {
		for i := range r.Steps {
			step := &r.Steps[i]
			number := step.Number + r.Offset
			if byNumber[number] == nil {
				byNumber[number] = map[int]*cell{}
			}
			byNumber[number][r.Rank] = &cell{Step: step, rank: r.Rank, own: seconds(max(0, step.Length-step.Blocked))}
			p.hosts[r.Rank] = r.Host
			for _, s := range step.Shares {
				if s.Role.IsPassOrOptimizer() {
					p.passes[s.Name] = true
				}
			}
		}
	}
	if len(byNumber) == 0 {
		return nil
	}
	p.ranks = slices.Sorted(maps.Keys(p.hosts))
	for _, number := range slices.Sorted(maps.Keys(byNumber)) {
		r := row{number: number, cells: slices.SortedFunc(maps.Values(byNumber[number]), func(a, b *cell) int { return cmp.Compare(a.rank, b.rank) })}
		for _, c := range r.cells {
			r.length += seconds(c.Length) / float64(len(r.cells))
		}
		p.rows = append(p.rows, r)
	}
	p.matchCollectives()
	return p
}

// Model returns the model of the first rank's GPU, or "".
func (p *Profile) Model() string { return p.rows[0].cells[0].Model }

func (p *Profile) cells(yield func(*cell) bool) {
	for _, r := range p.rows {
		for _, c := range r.cells {
			if !yield(c) {
				return
			}
		}
	}
}

// CauseOf returns why the GPU idles while the host is in a phase of a role, or "" if the role does not say.
func CauseOf(role dialect.Role) Cause {
	switch role {
	case dialect.RoleData:
		return Data
	case dialect.RoleCompile:
		return Compile
	case dialect.RoleGC:
		return GC
	case dialect.RoleCheckpoint:
		return Checkpoint
	case dialect.RoleEvaluate:
		return Evaluation
	}
	return ""
}

func (p *Profile) siteOf(gap *gpustep.Gap) Site {
	site := Site{CauseOf(gap.Role), gap.Name, gap.Operator, gap.Function, gap.Place}
	away := gap.Reason == gpustep.Absent || gap.Reason == gpustep.Stalled
	switch {
	case gap.Reason == gpustep.Queued:
		site.Cause = BetweenKernels
	case gap.Reason == gpustep.Profiler:
		site.Cause = Profiler
	case site.Cause != "":
	case gap.Reason == gpustep.HostCollective, away && gap.Role.Waits():
		site.Cause = Peers
	case gap.Reason == gpustep.Syncs:
		site.Cause = Syncs
	case gap.Reason == gpustep.Launches, gap.Reason == gpustep.Absent && gap.Role.IsPassOrOptimizer():
		site.Cause = Launches
	case away && !gap.Role.Interrupts() && (len(p.passes) > 0 || gap.Place != ""):
		site.Cause = Code
	default:
		site.Cause = Unknown
	}
	return site
}

// Describe fills in a report's split, kernels and collectives.
func (p *Profile) Describe(r *Report) {
	var tally Tally
	for c := range p.cells {
		for _, s := range c.Shares {
			tally.Add(c.rank, s.Name, seconds(s.Compute), seconds(s.Communication), seconds(s.Idle))
		}
		for i := range c.Gaps {
			tally.AddIdle(p.siteOf(&c.Gaps[i]), seconds(c.Gaps[i].Idle))
		}
	}
	tally.Describe(r, "profiler")
	if r.Split != nil {
		r.Profiled = &ProfiledSplit{len(p.rows), *r.Split}
	}
	r.KernelKinds, r.Kernels = p.describeKernels()
	r.Collectives = p.describeCollectives()
}
