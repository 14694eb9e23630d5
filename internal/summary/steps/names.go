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
	// reservedNames are kept for steps and saves, which may first appear after a flood of others.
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

// label is a span's name as readers handle it.
type label struct {
	id   nameID
	role dialect.Role
}

// names numbers a run's span names and collects their durations. It is safe for concurrent use.
type names struct {
	dialect *dialect.Training

	mu      sync.Mutex
	labels  map[string]label
	used    nameID
	texts   [maxNames]string // an entry never changes once its id is given out
	samples [maxNames]stats.Sample
}

func newNames(d *dialect.Training) *names {
	return &names{dialect: d, labels: map[string]label{}, used: untraced + 1}
}

func (n *names) label(text string) label {
	l := label{role: n.dialect.Role(text)}
	limit := nameID(maxNames - reservedNames)
	if inOutline(l.role) {
		limit = maxNames
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if known, ok := n.labels[text]; ok {
		return known
	}
	if n.used < limit && text != "" {
		l.id, n.texts[n.used] = n.used, strings.Clone(text)
		n.labels[n.texts[l.id]] = l
		n.used++
	}
	return l
}

// add puts the durations of all but steps and the spans around them into the table of phases.
func (n *names) add(spans []span, sheets []*sheet) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for i := range spans {
		if s := &spans[i]; s.id != unnamed && s.role != dialect.RoleStep && s.role != dialect.RoleJob {
			n.samples[s.id].Add(Seconds(s.duration()))
		}
	}
	for _, sheet := range sheets {
		for _, p := range sheet.piles {
			if !sheet.kept || !p.isPhase() {
				continue
			}
			if len(p.Histogram.Buckets) > 0 {
				n.samples[p.id].AddHistogram(p.Histogram)
			}
			for _, duration := range p.Durations {
				n.samples[p.id].Add(Seconds(duration))
			}
		}
	}
}

// binned reports whether a name has so many durations that a histogram of further ones loses nothing.
func (n *names) binned(id nameID) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return !n.samples[id].Exact()
}

func (n *names) dists() map[string]*stats.Dist {
	var ids []nameID
	for id := range n.used {
		if n.samples[id].Count() > 0 {
			ids = append(ids, id)
		}
	}
	slices.SortFunc(ids, func(a, b nameID) int {
		return cmp.Or(cmp.Compare(n.samples[b].Sum(), n.samples[a].Sum()), cmp.Compare(n.texts[a], n.texts[b]))
	})
	dists := map[string]*stats.Dist{}
	var group sync.WaitGroup
	for _, id := range ids[:min(len(ids), maxPhases)] {
		dist := &stats.Dist{}
		dists[n.texts[id]] = dist
		group.Go(func() { *dist = *n.samples[id].Dist() })
	}
	group.Wait()
	return dists
}
