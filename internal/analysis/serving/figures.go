package serving

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/parallel"
)

type request = requests.Request

// station is one replica in one role.
type station struct {
	name, service string
	role          requests.Role
	served        []*request
	addresses     []string
}

func stationsOf(t *requests.Table) []station {
	var stations []station
	for _, replica := range t.Replicas {
		for role, served := range replica.Served {
			if len(served) > 0 {
				stations = append(stations, station{replica.Name, replica.Service, requests.Role(role), served, replica.Addresses})
			}
		}
	}
	slices.SortFunc(stations, func(a, b station) int {
		// Shorter names come first, so that replica-2 precedes replica-10.
		return cmp.Or(cmp.Compare(a.role, b.role), cmp.Compare(len(a.name), len(b.name)), cmp.Compare(a.name, b.name),
			cmp.Compare(a.service, b.service), cmp.Compare(a.served[0].Arrival, b.served[0].Arrival))
	})
	return stations
}

// countServing counts the stations of a role that were up at some time in a period.
func countServing(stations []station, role requests.Role, p period) (n int) {
	for _, s := range stations {
		if s.role == role && s.served[0].Arrival <= p.last && endOf(s.served[len(s.served)-1]) >= p.first {
			n++
		}
	}
	return n
}

// counts has the number of requests with each label.
type counts struct {
	models, finishes, errors []int64
	// loneDecodes counts the requests of which only the decode leg is known.
	loneDecodes int64
	first, last int64
}

func count(rows []*request, t *requests.Table) *counts {
	c := &counts{
		models: make([]int64, len(t.Models)), finishes: make([]int64, len(t.Finishes)), errors: make([]int64, len(t.Errors)),
		first: rows[0].Arrival,
	}
	for _, row := range rows {
		c.models[row.Model]++
		c.finishes[row.Finish]++
		c.errors[row.Error]++
		if row.Role == requests.Decode && row.Error == 0 {
			c.loneDecodes++
		}
		c.last = max(c.last, endOf(row))
	}
	return c
}

func (c *counts) seconds() float64 { return time.Duration(c.last - c.first).Seconds() }

// maxListed bounds the finish reasons and the causes, which may be free text.
const maxListed = 20

// commonest returns the known labels that occur, the commonest first.
func commonest(counts []int64, names []string) []requests.Label {
	var labels []requests.Label
	for label, n := range counts {
		if label > 0 && n > 0 {
			labels = append(labels, requests.Label(label))
		}
	}
	slices.SortFunc(labels, func(a, b requests.Label) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), cmp.Compare(names[a], names[b]))
	})
	return labels
}

func (c *counts) finishReasons(t *requests.Table) map[string]int64 {
	reasons := map[string]int64{}
	for i, label := range commonest(c.finishes, t.Finishes) {
		if i < maxListed {
			reasons[t.Finishes[label]] = c.finishes[label]
		}
	}
	return reasons
}

func (c *counts) causes(t *requests.Table) []Cause {
	var causes []Cause
	for i, label := range commonest(c.errors, t.Errors) {
		if i < maxListed {
			causes = append(causes, Cause{t.Errors[label], c.errors[label], exampleOfCause(t, label)})
		}
	}
	return causes
}

// addFigures describes all the requests, and then those of each model, replica and interval.
func (r *Report) addFigures(t *requests.Table, stations []station, c *counts) {
	type group struct {
		rows    []*request
		seconds float64
		into    *Figures
	}
	groups := []group{{t.Requests, r.Seconds, &r.Figures}}
	var likeAll []*Figures
	add := func(rows []*request, seconds float64, into *Figures) {
		if seconds == r.Seconds && slices.Equal(rows, t.Requests) {
			likeAll = append(likeAll, into)
		} else {
			groups = append(groups, group{rows, seconds, into})
		}
	}

	labels, byModel := splitByModel(t, c)
	r.Models = make([]Model, len(labels))
	for i, label := range labels {
		r.Models[i].Model = t.Models[label]
		add(byModel[label], r.Seconds, &r.Models[i].Figures)
	}
	r.Replicas = make([]Replica, len(stations))
	for i, s := range stations {
		r.Replicas[i] = Replica{Replica: s.name, Service: s.service, Role: s.role.String()}
		add(s.served, r.Seconds, &r.Replicas[i].Figures)
	}
	var byInterval [][]*request
	r.Timeline, byInterval = splitByTime(t.Requests)
	for i, rows := range byInterval {
		add(rows, r.Timeline.IntervalSeconds, &r.Timeline.Intervals[i].Figures)
	}

	parallel.Each(len(groups), func() func(int) {
		own := new(figureBuffers)
		return func(i int) { *groups[i].into = own.describe(groups[i].rows, groups[i].seconds) }
	})
	for _, into := range likeAll {
		*into = r.Figures
	}
}

// splitByModel returns nothing if no request names its model.
func splitByModel(t *requests.Table, c *counts) ([]requests.Label, [][]*request) {
	labels := commonest(c.models, t.Models)
	byModel := make([][]*request, len(t.Models))
	if len(labels) > 0 && c.models[0] > 0 {
		labels = append(labels, 0)
	}
	if len(labels) == 1 {
		byModel[labels[0]] = t.Requests
	} else if len(labels) > 1 {
		for _, label := range labels {
			byModel[label] = make([]*request, 0, c.models[label])
		}
		for _, row := range t.Requests {
			byModel[row.Model] = append(byModel[row.Model], row)
		}
	}
	return labels, byModel
}

// figureBuffers is the memory in which one group of requests after another is described.
type figureBuffers struct{ ttft, tpot, e2e, queue, transfer, gap histogram }

func (t *figureBuffers) describe(rows []*request, seconds float64) Figures {
	f := Figures{Requests: int64(len(rows))}
	cutOff := 0.0
	for _, s := range [...]*histogram{&t.ttft, &t.tpot, &t.e2e, &t.queue, &t.transfer, &t.gap} {
		s.expect(len(rows))
	}
	for _, row := range rows {
		if row.Error != 0 {
			f.Errors++
			continue
		}
		if row.Ending != requests.Answered {
			f.Cancelled++
			cutOff += float64(row.CutOff)
		}
		if row.Gap > 0 {
			t.gap.add(row.Gap)
		}
		t.ttft.add(row.TTFT)
		t.tpot.add(row.TPOT)
		t.e2e.add(row.E2E)
		t.queue.add(row.Queue)
		t.transfer.add(row.KVTransfer)
		f.InputTokens += int64(max(row.InputTokens, 0))
		f.OutputTokens += int64(max(row.OutputTokens, 0))
	}
	if seconds > 0 {
		f.RequestsPerSecond = tidy(float64(f.Requests) / seconds)
		f.InFlight = tidy((t.e2e.sum + cutOff) / seconds)
		f.InputTokensPerSecond = tidy(float64(f.InputTokens) / seconds)
		f.OutputTokensPerSecond = tidy(float64(f.OutputTokens) / seconds)
	}
	f.TTFT = t.ttft.drain()
	f.TPOT = t.tpot.drain()
	f.E2E = t.e2e.drain()
	f.Queue = t.queue.drain()
	f.KVTransfer = t.transfer.drain()
	f.LongestGap = t.gap.drain()
	return f
}

// tidy keeps the digits that the table's 32-bit numbers hold, so that 0.1 is not written 0.10000000149.
func tidy(value float64) float64 {
	if math.Abs(value) > math.MaxFloat32 {
		return value
	}
	return record.Widen(float32(value))
}
