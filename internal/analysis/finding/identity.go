package finding

import (
	"cmp"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/support/words"
)

// Identity is what stays the same about a finding while its cost and extent change.
// The webhook's ledger stores it as JSON.
type Identity struct {
	Kind Kind `json:"kind"`
	// Step is where an incident happened.
	Step *int64 `json:"step,omitempty"`
	// Ranks are in ascending order.
	Ranks []int `json:"ranks,omitempty"`
	// Name is that of its worker, replica, stage, phase, function or cause.
	Name string `json:"name,omitempty"`
}

// maxRanks bounds an identity where half a cluster is named.
const maxRanks = 256

func byKindAlone(Finding) Identity { return Identity{} }
func byPhase(f Finding) Identity   { return Identity{Name: f.Phase} }
func byStage(f Finding) Identity   { return Identity{Name: f.Stage} }
func byWorker(f Finding) Identity  { return Identity{Name: f.Worker} }
func byReplica(f Finding) Identity { return Identity{Name: f.Replica} }
func byCause(f Finding) Identity   { return Identity{Name: f.Cause} }

// byFunction leaves out the line, because the busiest line of a function changes as samples arrive. The garbage
// collector is one cause, wherever it runs.
func byFunction(f Finding) Identity { return Identity{Name: cmp.Or(f.Cause, f.Function, f.Phase)} }

func byCall(f Finding) Identity { return Identity{Name: strings.TrimSpace(f.Function + " " + f.Cause)} }

// byWait keeps a wait at the start of each epoch apart from one in every step, and a wait for a loader from one for a generator.
func byWait(f Finding) Identity {
	if f.Cause == CauseEpochStart {
		return Identity{Name: f.Cause}
	}
	return Identity{Name: cmp.Or(f.Phase, f.Function)}
}

func byRanks(f Finding) Identity {
	return Identity{Ranks: slices.Clone(f.Ranks[:min(len(f.Ranks), maxRanks)])}
}

// byStep is for an incident, such as a hang. The rank that is blamed may change as last reports arrive, but the step does not.
func byStep(f Finding) Identity {
	if f.Steps == nil {
		return Identity{}
	}
	return Identity{Step: new(f.Steps[0])}
}

// Identity returns the finding's identity.
func (f Finding) Identity() Identity {
	id := kinds[f.Kind].identify(f)
	id.Kind = f.Kind
	return id
}

// Matches reports whether two identities may be of one finding. A field that either leaves empty matches anything.
func (id Identity) Matches(other Identity) bool {
	// The ranks of a job stop up to one step apart.
	const stepSlack = 1
	sharesRank := slices.ContainsFunc(other.Ranks, func(rank int) bool { return slices.Contains(id.Ranks, rank) })
	return id.Kind == other.Kind &&
		(id.Step == nil || other.Step == nil || max(*id.Step-*other.Step, *other.Step-*id.Step) <= stepSlack) &&
		(id.Name == "" || other.Name == "" || id.Name == other.Name) &&
		(len(id.Ranks) == 0 || len(other.Ranks) == 0 || sharesRank)
}

// Widened returns the identity with the ranks of a later one of the same finding added, and its empty fields filled in.
func (id Identity) Widened(later Identity) Identity {
	ranks := slices.Compact(slices.Sorted(slices.Values(slices.Concat(id.Ranks, later.Ranks))))
	return Identity{later.Kind, cmp.Or(id.Step, later.Step), ranks[:min(len(ranks), maxRanks)], cmp.Or(id.Name, later.Name)}
}

// Subject says who or what a finding is about, such as "rank 5 on node-b", or is empty.
func (f Finding) Subject() string {
	switch {
	case len(f.Ranks) == 0:
		return cmp.Or(f.Identity().Name, f.Host, f.Phase)
	case f.Host == "":
		return words.Numbered("rank", f.Ranks)
	}
	return words.Numbered("rank", f.Ranks) + " on " + f.Host
}
