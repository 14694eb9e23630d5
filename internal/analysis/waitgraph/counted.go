package waitgraph

import (
	"maps"
	"slices"

	"github.com/steplens/steplens/internal/runs/flight"
	"github.com/steplens/steplens/internal/support/unknown"
)

// Counted makes a record for a rank that has only counted its collectives. The counts are keyed by group name, with "" for the
// default group. Operation and stack describe the default group's collective that the rank is in, and may be empty.
func Counted(begun, finished map[string]int64, operation, stack string) *flight.Record {
	r := &flight.Record{Stacks: []string{stack}}
	for _, name := range slices.Sorted(maps.Keys(begun)) {
		g := flight.Group{Name: name, Begun: begun[name], Finished: finished[name]}
		c := flight.Call{Group: len(r.Groups), Number: g.Finished + 1, Peer: unknown.Int, Elements: unknown.Int, Pending: true}
		if name == "" {
			g.Description, c.Operation, c.Stack, c.New = defaultGroup, operation, 1, true
		}
		r.Groups = append(r.Groups, g)
		if g.Begun > g.Finished {
			r.Calls = append(r.Calls, c)
		}
	}
	return r
}
