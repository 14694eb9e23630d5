package steps

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/support/stats"
)

const (
	// maxNames bounds memory where span names hold ids. A profiler's trace,
	// with a name for each kernel, has some hundreds.
	maxNames = 4096
	// reservedNames is how many of them are kept for steps and saves, which may first appear after a flood of other names.
	reservedNames = 256
	// maxPhases is more rows than anyone reads; the longest in total are kept.
	maxPhases = 200
)

// nameID indexes a run's span names.
type nameID uint16

const (
	unnamed  nameID = iota // every name past the limit
	untraced               // time between steps
)

// label is a span's name as a number, with its role.
type label struct {
	id   nameID
	role dialect.Role
}

// names numbers span names. It is safe for concurrent use.
type names struct {
	dialect *dialect.Training

	mu     sync.Mutex
	labels map[string]label
	used   nameID
	texts  [maxNames]string // an entry never changes once its id is given out
}

func newNames(d *dialect.Training) *names {
	return &names{dialect: d, labels: map[string]label{}, used: untraced + 1}
}

func (n *names) label(text string) label {
	n.mu.Lock()
	defer n.mu.Unlock()
	if known, ok := n.labels[text]; ok {
		return known
	}
	l := label{role: n.dialect.Role(text)}
	limit := nameID(maxNames - reservedNames)
	if l.role == dialect.RoleStep || marksTraining(l.role) {
		limit = maxNames
	}
	if n.used < limit && text != "" {
		l.id = n.used
		n.texts[n.used] = strings.Clone(text)
		n.labels[n.texts[l.id]] = l
		n.used++
	}
	return l
}

// phases collects the durations of each name. It is safe for concurrent use.
type phases [maxNames]struct {
	sync.Mutex
	stats.Durations
}

// isPhase reports whether a span's duration belongs among the phases. Those of steps, and of the spans around them, do not.
func (s *span) isPhase() bool {
	return s.id != unnamed && s.role != dialect.RoleStep && s.role != dialect.RoleJob
}

func (p *phases) add(id nameID, nanoseconds ...int64) {
	p[id].Lock()
	defer p[id].Unlock()
	p[id].Add(nanoseconds)
}

// ownPrefix begins the names of steplens's own spans, which are no phases of the job: they carry signals, mark idle
// time, or belong to rollouts.
const ownPrefix = "steplens."

func (p *phases) dists(n *names) map[string]*stats.Dist {
	var ids []nameID
	for id := range n.used {
		if p[id].Count() > 0 && !strings.HasPrefix(n.texts[id], ownPrefix) {
			ids = append(ids, id)
		}
	}
	slices.SortFunc(ids, func(a, b nameID) int {
		return cmp.Or(cmp.Compare(p[b].Sum(), p[a].Sum()), cmp.Compare(n.texts[a], n.texts[b]))
	})
	dists := map[string]*stats.Dist{}
	for _, id := range ids[:min(len(ids), maxPhases)] {
		dists[n.texts[id]] = p[id].Dist()
	}
	return dists
}
