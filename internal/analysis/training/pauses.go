package training

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/model"
	"github.com/steplens/steplens/internal/words"
)

// stall is one rank's lead in one row, far beyond noise.
type stall struct {
	member  *member
	row     int
	phase   *phase
	seconds float64
}

func (s stall) marked() bool { return s.member.slow != nil && s.member.slow[s.row] }

// findStalls returns a stage's stalls outside the marked rows. It looks in each
// phase, whose noise is smaller, and then in all work, for stalls that fall anywhere.
func (g *grid) findStalls(s *stage) (stalls []stall) {
	found := map[[2]int]bool{}
	add := func(leads matrix, phaseOf func(member, row int) *phase) {
		height := float32(g.stallHeight(s, leads))
		for i, values := range leads {
			for row, lead := range values {
				if lead >= height && !found[[2]int{i, row}] {
					if st := (stall{s.members[i], row, phaseOf(i, row), float64(lead)}); !st.marked() {
						found[[2]int{i, row}], stalls = true, append(stalls, st)
					}
				}
			}
		}
	}
	var phases []*phase
	var leads []matrix
	for _, p := range s.phases {
		if slices.Max(p.seconds.largest()) >= lowestStall*g.step/2 {
			phases, leads = append(phases, p), append(leads, p.seconds.leads())
		}
	}
	longest := func(member, row int) *phase {
		best := 0
		for i := range leads {
			if leads[i][member][row] > leads[best][member][row] {
				best = i
			}
		}
		return phases[best]
	}
	for _, lead := range leads {
		add(lead, longest)
	}
	if len(leads) > 1 {
		add(s.work.leads(), longest)
	}
	return stalls
}

// lowestStall is the least share of a step that a stall takes.
const lowestStall = 0.05

// stallHeight returns the lead from which on a value is a stall. Stalls form a
// hump of their own, and noise only a tail: of the leads above half some height,
// an eighth pass the whole height even if the noise is as wild as Student's t
// with 3 degrees of freedom. One stall of 2% of the run needs no such proof.
func (g *grid) stallHeight(s *stage, leads matrix) float64 {
	lowest := max(lowestStall*g.step, 6*leads.jitter(1, 0.25))
	var tall []float64
	for i, values := range leads {
		slow := s.members[i].slow
		for row, lead := range values {
			if float64(lead) >= lowest/2 && (slow == nil || !slow[row]) {
				tall = append(tall, float64(lead))
			}
		}
	}
	slices.Sort(tall)
	above := func(height float64) int {
		i, _ := slices.BinarySearch(tall, height)
		return len(tall) - i
	}
	// In a short run 2% is little, so such a stall must also take a large part of a step.
	alone := max(lowest, 0.02*g.total, g.step/2)
	best, bestChance := alone, 1e-3
	for height := lowest; above(height) > 0; height *= 1.1 {
		if chance := binomialTail(above(height), above(height/2), 0.2); chance < bestChance {
			// The hump's own foot lies below the height that shows it best.
			best, bestChance = min(0.7*height, alone), chance
		}
	}
	return best
}

// findPauses reports stalls that move from rank to rank. The cost is each stall's lead over the next slowest peer.
func (j *job) findPauses() {
	g := j.grid
	if len(j.stalls) == 0 {
		return
	}
	byPhase, ranks, rows := map[string]float64{}, map[int]bool{}, map[int]bool{}
	var lengths []float64
	for _, st := range j.stalls {
		st.member.mark(st.row)
		byPhase[st.phase.Name] += st.seconds
		ranks[st.member.rank], rows[st.row], lengths = true, true, append(lengths, st.seconds)
	}
	saved := g.repair()
	if sum(saved) < g.floor() {
		return
	}
	main := slices.MaxFunc(j.stalls, func(a, b stall) int { return cmp.Compare(byPhase[a.phase.Name], byPhase[b.phase.Name]) }).phase
	stalled := slices.Sorted(maps.Keys(rows))
	f := model.Finding{
		Kind: model.Pauses, CostSeconds: g.charge(saved), Phase: main.Name, Steps: g.stepsOf(stalled[0], stalled[len(stalled)-1]),
		Advice: "Python's garbage collector is the usual cause: turn it off, and collect on all ranks in the same step (Megatron: --manual-gc).",
	}
	f.Summary = fmt.Sprintf("%s on %s cost %s.", words.Count(len(j.stalls), "stall"),
		words.Numbered("rank", slices.Sorted(maps.Keys(ranks))), j.price(f.CostSeconds))
	f.Evidence = []string{fmt.Sprintf("In %d of %s a rank fell behind its peers, typically by %s; %s of that time was in %s.",
		len(rows), words.Steps(f.Steps[0], f.Steps[1]), words.Seconds(median(lengths)), words.Percent(byPhase[main.Name]/sum(lengths)), main.title())}
	switch main.Role {
	case dialect.RoleData:
		f.Advice = "Loaders run dry now and then: prefetch further ahead, and check the storage's slowest reads."
	case dialect.RoleCompile:
		f.Advice = "Ranks recompile at different steps: run with TORCH_LOGS=recompiles to see which shapes cause it."
	}
	j.report(f)
}
