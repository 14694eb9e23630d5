package training

import (
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/support/unknown"
)

// sharesPipeline reports whether two culprits are stages of one pipeline that
// has no spans for single passes, so that waiting for each other looks like work.
func (c *culprit) sharesPipeline(other *culprit) bool {
	return c.mayWaitFor(other) && other.mayWaitFor(c)
}

// mayWaitFor reports whether a culprit's lead is in a span that also holds its waits for the other, a stage of its pipeline.
func (c *culprit) mayWaitFor(other *culprit) bool {
	a, b := c.members[0], other.members[0]
	return c.phase.Role == dialect.RolePasses && a.stage != b.stage && a.place.Pipeline != unknown.Int && a.place.Pipeline == b.place.Pipeline
}

// explainedBy reports whether this culprit's lead may be only a wait for the other, whose lead is known to be work, is large
// enough, and falls in the same rows.
func (c *culprit) explainedBy(other *culprit) bool {
	if !c.mayWaitFor(other) || other.mayWaitFor(c) || c.lead > 1.5*other.lead {
		return false
	}
	slow, cause, explained := c.members[0].slow, other.members[0].slow, 0
	for row := range slow {
		// Work at the end of a step is waited for in the next.
		if slow[row] && (cause[row] || cause[max(row-1, 0)]) {
			explained++
		}
	}
	return 4*explained >= 3*countMarks(slow)
}

// maxCompared bounds the pairs that are compared. More suspects than this are a slow part of the cluster.
const maxCompared = 512

// dropVictims clears the culprits that only wait for another stage of their pipeline. Such a rank spends longer in exchanges than
// its peers do, while the true culprit does not, or is slow outside the passes.
func dropVictims(culprits []*culprit) []*culprit {
	if len(culprits) > maxCompared {
		return culprits
	}
	waited := map[*culprit]float64{}
	for _, c := range culprits {
		for _, wait := range c.members[0].stage.waits {
			if wait.Role == dialect.RoleExchange && c.phase.Role == dialect.RolePasses {
				own, peers := meanWhenSlow(c.members, wait.seconds, wait.seconds.unmarkedMedians(c.members[0].stage.marks()))
				waited[c] += own - peers
			}
		}
	}
	return clearAllBut(culprits, slices.DeleteFunc(slices.Clone(culprits), func(c *culprit) bool {
		return slices.ContainsFunc(culprits, func(other *culprit) bool {
			return c.explainedBy(other) || c.sharesPipeline(other) && waited[c]-max(waited[other], 0) > other.lead/25
		})
	}))
}

// dropExplained removes the culprits' own stalls, and those of the stages whose untraced waits are for a culprit.
func dropExplained(stalls []stall, culprits []*culprit) []stall {
	byPipeline := map[int][]*member{}
	for _, c := range culprits {
		for _, m := range c.members {
			byPipeline[m.place.Pipeline] = append(byPipeline[m.place.Pipeline], m)
		}
	}
	return slices.DeleteFunc(stalls, func(st stall) bool {
		slowThen := func(m *member) bool { return m.slow[st.row] }
		return st.marked() || st.sharedInPipeline() && slices.ContainsFunc(byPipeline[st.member.place.Pipeline], slowThen)
	})
}

// clearAllBut unmarks the culprits that are not in kept, and returns kept. Both lists must be in the same order.
func clearAllBut(culprits, kept []*culprit) []*culprit {
	rest := kept
	for _, c := range culprits {
		if len(rest) > 0 && rest[0] == c {
			rest = rest[1:]
			continue
		}
		for _, m := range c.members {
			m.slow = nil
		}
	}
	return kept
}

// merge joins the culprits that are slow alike and share a host, a tensor group or a pipeline.
func merge(culprits []*culprit) (merged []*culprit) {
	for _, c := range culprits {
		// Suspects come in order of rank within a stage, so neighbours are near the end.
		near := merged[max(0, len(merged)-maxCompared):]
		if i := slices.IndexFunc(near, func(other *culprit) bool { return c.neighbours(other) && c.resembles(other) }); i >= 0 {
			near[i].members = append(near[i].members, c.members...)
		} else {
			merged = append(merged, c)
		}
	}
	return merged
}

// resembles reports whether two culprits are slow in the same phase, by similar amounts, and in mostly the same rows.
func (c *culprit) resembles(other *culprit) bool {
	passes := c.phase.Role.IsPass() && other.phase.Role.IsPass()
	if c.phase.Name != other.phase.Name && !passes || c.lead > 3*other.lead || other.lead > 3*c.lead {
		return false
	}
	both, either := 0, 0
	for row, slow := range c.members[0].slow {
		if otherSlow := other.members[0].slow[row]; slow && otherSlow {
			both++
			either++
		} else if slow || otherSlow {
			either++
		}
	}
	return 2*both >= either
}

func (c *culprit) neighbours(other *culprit) bool {
	a, b := c.members[0], other.members[0]
	return a.host != "" && a.host == b.host || c.sharesPipeline(other) ||
		a.place.TensorGroup != unknown.Int && a.place.TensorGroup == b.place.TensorGroup
}

// keepCostly clears the culprits whose lead over the slowest healthy rank is below the floor. A cleared rank counts as healthy
// again, which may lower the others' leads, so it repeats until nothing changes.
func (g *grid) keepCostly(culprits []*culprit) []*culprit {
	for {
		before := len(culprits)
		rest := map[*stage][]float64{}
		for _, c := range culprits {
			c.over = make([]float64, len(g.numbers))
			for _, m := range c.members {
				if rest[m.stage] == nil {
					rest[m.stage] = m.stage.slowestOfTheRest()
				}
				for row, slow := range m.slow {
					if slow {
						c.over[row] = max(c.over[row], float64(m.stage.work[m.index][row])-rest[m.stage][row])
					}
				}
			}
		}
		near := slices.DeleteFunc(slices.Clone(culprits), func(c *culprit) bool {
			c.ranges = g.costlyRanges(c.steadyLosses(), 0.6)
			return len(c.ranges) == 0
		})
		kept := slices.DeleteFunc(slices.Clone(near), func(c *culprit) bool {
			if ranges := g.costlyRanges(c.steadyLosses(), 1); len(ranges) > 0 {
				c.ranges = ranges
				return false
			}
			// Two that are slow alike, and each a little under the floor, are not a coincidence.
			return !slices.ContainsFunc(near[:min(len(near), maxCompared)], func(other *culprit) bool {
				return other != c && other.lead < 1.5*c.lead && c.resembles(other)
			})
		})
		culprits = clearAllBut(culprits, kept)
		if len(culprits) == before {
			return culprits
		}
	}
}

// steadyLosses returns the culprit's lead over the slowest healthy rank in each row. It caps those, so that stalls which happen
// to fall on a slightly slow rank do not make it a straggler.
func (c *culprit) steadyLosses() []float64 {
	losses := make([]float64, len(c.over))
	for row, over := range c.over {
		losses[row] = min(over, 1.5*c.usualLead)
	}
	return losses
}

// maxListed is how many culprits that are slow alike get a finding each.
const maxListed = 4

// joinMany makes one culprit of those that are slow alike, if they are too many to list.
func joinMany(culprits []*culprit) (joined []*culprit) {
	for len(culprits) > 0 {
		first := culprits[0]
		var alike, others []*culprit
		for _, c := range culprits {
			if c == first || first.resembles(c) {
				alike = append(alike, c)
			} else {
				others = append(others, c)
			}
		}
		if len(alike) > maxListed {
			for _, c := range alike[1:] {
				first.members = append(first.members, c.members...)
				for row, over := range c.over {
					first.over[row] = max(first.over[row], over)
				}
			}
			alike = alike[:1]
		}
		joined = append(joined, alike...)
		culprits = others
	}
	return joined
}
