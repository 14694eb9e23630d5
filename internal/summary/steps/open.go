package steps

import (
	"cmp"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
)

// Open is a span that had not ended when it was last heard of: one that its
// process reported as open, or that was truncated at shutdown.
type Open struct {
	Name        string
	Role        dialect.Role
	Start, Seen int64
	// Step is unknown.Int, and Stack empty, unless the process gave them.
	Step  int64
	Stack string
}

// compareOpen puts the outermost first.
func compareOpen(a, b Open) int {
	return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(depth(a.Role), depth(b.Role)), cmp.Compare(a.Name, b.Name))
}

const (
	// staleAfter is in nanoseconds. Open spans are reported every 10 s, so one that is missing from a later round has ended.
	staleAfter = 15e9
	// maxOpen is far deeper than training code nests its spans.
	maxOpen = 64
)

// openSet has the last report of each span.
type openSet map[spanIdentity]*reported

type spanIdentity struct {
	name  string
	start int64
}

// reported is a span's last report, with its last stack.
type reported struct {
	Open
	stackSeen int64
}

func (set openSet) add(o Open) {
	known := set[spanIdentity{o.Name, o.Start}]
	if known == nil {
		known = &reported{Open: o}
		set[spanIdentity{o.Name, o.Start}] = known
	}
	if o.Seen > known.Seen {
		known.Seen, known.Step = o.Seen, o.Step
	}
	if o.Stack != "" && o.Seen > known.stackSeen {
		known.Stack, known.stackSeen = o.Stack, o.Seen
	}
}

// latest returns the spans that were reported last.
func (set openSet) latest() (open []Open) {
	for _, known := range set {
		open = append(open, known.Open)
	}
	slices.SortFunc(open, func(a, b Open) int { return cmp.Or(cmp.Compare(b.Seen, a.Seen), compareOpen(a, b)) })
	return open[:min(len(open), maxOpen)]
}

// inStep reports whether a step was reported as open, which shows training even if none has finished.
func (e *events) inStep() bool {
	return e != nil && slices.ContainsFunc(e.Open, func(o Open) bool { return o.Role == dialect.RoleStep })
}

// stillOpen returns the spans that were open at the end, outermost first. Finished is in order of starts.
func (e *events) stillOpen(finished, unfinished []span, names *names) []Open {
	var open []Open
	if e != nil {
		// A report is outdated once a whole step has followed it. So only the spans of the last steps need to be checked.
		outdated := int64(0)
		if i := lastStep(finished); i >= 0 {
			outdated = finished[i].start
		}
		open = slices.DeleteFunc(slices.Clone(e.Open), func(o Open) bool { return o.Seen <= outdated || ended(o, finished, names) })
	}
	for _, s := range unfinished[:min(len(unfinished), maxOpen)] {
		o := Open{Name: names.texts[s.id], Role: s.role, Start: s.start, Seen: s.end, Step: s.number}
		if i := slices.IndexFunc(open, func(reported Open) bool { return reported.is(s, names) }); i >= 0 {
			open[i].Seen = max(open[i].Seen, s.end)
		} else {
			open = append(open, o)
		}
	}
	var latest int64
	for _, o := range open {
		latest = max(latest, o.Seen)
	}
	if i := lastStep(finished); i >= 0 {
		latest = max(latest, finished[i].end)
	}
	open = slices.DeleteFunc(open, func(o Open) bool { return o.Seen < latest-staleAfter })
	slices.SortStableFunc(open, compareOpen)
	return open
}

// sameStart allows for a producer that rounds an instant differently in its spans and its events.
const sameStart = 1e6

func (o Open) is(s span, names *names) bool {
	return max(s.start-o.Start, o.Start-s.start) <= sameStart && names.texts[s.id] == o.Name
}

func ended(o Open, finished []span, names *names) bool {
	i, _ := slices.BinarySearchFunc(finished, o.Start-sameStart, func(s span, at int64) int { return cmp.Compare(s.start, at) })
	for ; i < len(finished) && finished[i].start <= o.Start+sameStart; i++ {
		if o.is(finished[i], names) {
			return true
		}
	}
	return false
}
