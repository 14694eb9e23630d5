package engines

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary"
	"github.com/steplens/steplens/internal/summary/codec"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/words"
)

// Update brings the stored summaries that Reduce reads up to date.
func Update(ctx context.Context, source record.Source, run *runs.Run, d *dialect.Dialect) error {
	processes, err := runs.Metered(ctx, source, run.Processes, d)
	if err != nil || len(processes) == 0 {
		return err
	}
	return summary.Update(ctx, source, kind(d), processes)
}

const (
	// lookBack is long enough to include the last scrape before a filter's start, which the counters are subtracted from.
	lookBack = 5 * time.Minute
	// maxTicks of all targets together bound a report's memory. A larger run gets longer ticks.
	maxTicks = 200_000
)

// Reduce returns a run's engines in order of name, with the ticks that end within the filter's times.
func Reduce(ctx context.Context, source record.Source, run *runs.Run, d *dialect.Dialect, filter runs.Filter) (all []*Engine, err error) {
	processes, err := runs.Metered(ctx, source, run.Processes, d)
	if err == nil && len(processes) == 0 && len(run.Borrowed) > 0 {
		processes, err = runs.Metered(ctx, source, run.Borrowed, d)
		filter = within(filter, run.Activity(record.Traces))
	}
	if err != nil || len(processes) == 0 {
		return nil, err
	}
	during := record.Always
	if !filter.Since.IsZero() {
		during = record.Since(filter.Since.Add(-lookBack).UnixNano())
	}
	joining := joining{maxScrapes: maxTicks / len(processes)}
	for _, p := range processes {
		life := p.Activity[record.Metrics]
		joining.minTickNanos += max(life.Last-max(life.First, during.From), 0) / maxTicks
	}
	var mu sync.Mutex
	// A server whose scrapes are in several files is read once all of those have been.
	births := birthsOf(processes)
	inParts := map[string]*target{}
	visit := func(p *runs.Process, pieces []summary.Piece) error {
		t := &target{process: p, names: &d.Serving, filter: filter, joining: joining, series: map[seriesKey][]*series{}}
		for _, piece := range pieces {
			var s stretch
			if err := codec.Decode(piece.Body, s.code); err != nil {
				return err
			}
			for _, each := range s {
				t.series[each.seriesKey] = append(t.series[each.seriesKey], each)
			}
		}
		var found []*Engine
		birth := births[p.Instance]
		if own := p.Attribute(runs.ScrapeBirth).Text(); own != "" {
			birth = own
		}
		if birth == "" {
			found = t.engines()
		}
		mu.Lock()
		defer mu.Unlock()
		all = append(all, found...)
		if birth != "" {
			inParts[birth] = t.join(inParts[birth])
		}
		return nil
	}
	window := func(*runs.Process) record.Interval { return during }
	if err := summary.Read(ctx, source, kind(d), processes, window, func() summary.Visitor { return visit }); err != nil {
		return nil, fmt.Errorf("read servers' metrics: %w", err)
	}
	for _, t := range inParts {
		all = append(all, t.engines()...)
	}
	// If a target's samples name their own instances, only its "up" metric is left under its own name. That is dropped, unless
	// it shows a problem.
	answered := map[string]bool{}
	for _, e := range all {
		answered[e.Address] = answered[e.Address] || e.Ticks != nil && e.Address != ""
	}
	all = slices.DeleteFunc(all, func(e *Engine) bool {
		return e.Ticks == nil && answered[e.Address] && !e.Mixed && !e.Down && e.DownSeconds == 0
	})
	began := func(e *Engine) int64 {
		if len(e.Ticks) == 0 {
			return 0
		}
		return e.Ticks[0].End
	}
	slices.SortFunc(all, func(a, b *Engine) int {
		return cmp.Or(cmp.Compare(len(a.Name), len(b.Name)), cmp.Compare(a.Name, b.Name), cmp.Compare(began(a), began(b)),
			cmp.Compare(a.Address, b.Address))
	})
	return all, nil
}

// within narrows a filter to the time of some spans, and the scrape that follows them.
func within(filter runs.Filter, spans record.Activity) runs.Filter {
	const nextScrape = 5 * time.Second
	if first := runs.Instant(spans.First); filter.Since.Before(first) {
		filter.Since = first
	}
	if last := runs.Instant(spans.Last).Add(nextScrape); filter.Until.IsZero() || filter.Until.After(last) {
		filter.Until = last
	}
	return filter
}

// birthsOf returns the start time of each server that has one, by the server's name. It is looked up by name because a growing
// file is first read as a single scrape, which carries the start time, and later as a series, which does not.
func birthsOf(processes []*runs.Process) map[string]string {
	births := map[string]string{}
	for _, p := range processes {
		if birth := p.Attribute(runs.ScrapeBirth).Text(); birth != "" {
			births[p.Instance] = birth
		}
	}
	return births
}

// join merges the series of two targets that are one server, and returns the result. other may be nil. The target that began
// earlier gives the name.
func (t *target) join(other *target) *target {
	if other == nil {
		return t
	}
	for key, pieces := range t.series {
		other.series[key] = append(other.series[key], pieces...)
	}
	first, otherFirst := t.process.Activity[record.Metrics].First, other.process.Activity[record.Metrics].First
	if cmp.Or(cmp.Compare(first, otherFirst), cmp.Compare(t.process.Instance, other.process.Instance)) < 0 {
		other.process = t.process
	}
	return other
}

// joining limits a target's ticks. If it has over maxScrapes, neighbours are joined into ticks of at least minTickNanos.
type joining struct {
	maxScrapes   int
	minTickNanos int64
}

// target is the series of one process, each in pieces.
type target struct {
	process *runs.Process
	names   *dialect.Serving
	filter  runs.Filter
	joining joining
	series  map[seriesKey][]*series
}

type engineKey struct{ model, engine string }

// isShared reports whether a quantity belongs to the whole process, and not to one engine. Programs that are no model servers
// have these metrics too.
func isShared(q Quantity) bool { return q == up || q == startTime || q == Responses }

// engines sorts a target's series among its engines. A scraped target that has never given a model server's metrics gets one
// engine without ticks.
func (t *target) engines() (all []*Engine) {
	keys := slices.SortedFunc(maps.Keys(t.series), func(a, b seriesKey) int { return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	// SGLang has a queue for each engine, and times the requests of all of them together.
	timedApart := !slices.ContainsFunc(keys, func(k seriesKey) bool { return k.quantity == E2E && k.engine == "" })
	byEngine := map[engineKey][]seriesKey{}
	var shared []seriesKey
	for _, k := range keys {
		if isShared(k.quantity) {
			shared = append(shared, k)
			continue
		}
		own := engineKey{model: k.model}
		if timedApart {
			own.engine = k.engine
		}
		byEngine[own] = append(byEngine[own], k)
	}
	p := t.process
	const maxNameBytes = 200
	base := Engine{Target: words.Cut(cmp.Or(p.Instance, p.Host, p.Service), maxNameBytes)}
	if host := p.Attribute(t.names.ServerAddress...).Text(); host != "" {
		base.Address = net.JoinHostPort(host, p.Attribute(t.names.ServerPort...).Text())
	}
	base.Name = base.Target
	base.DownSeconds, base.Down = t.downTime(shared)
	if len(byEngine) == 0 && p.Service == runs.ScrapeService {
		return []*Engine{&base}
	}
	scrapes := t.newSchedule(keys, base.Address != "")
	own := slices.SortedFunc(maps.Keys(byEngine), func(a, b engineKey) int {
		return cmp.Or(cmp.Compare(a.model, b.model), cmp.Compare(a.engine, b.engine))
	})
	for i, k := range own {
		e := base
		e.Model = k.model
		e.Restarts = len(scrapes.restarts)
		e.Mixed = scrapes.isMixed()
		e.SinceStart = scrapes.sinceStart
		e.Joined = len(scrapes.ends) < scrapes.scrapes
		if own[0].model != own[len(own)-1].model {
			e.Name += "/" + k.model
		}
		if slices.ContainsFunc(own, func(other engineKey) bool { return other.model == k.model && other.engine != k.engine }) {
			e.Name += "/" + k.engine
		}
		keys := byEngine[k]
		if at := slices.IndexFunc(t.names.Servers, func(s dialect.Server) bool { return s.Metrics.Match(keys[0].name) }); at >= 0 {
			e.Server = &t.names.Servers[at]
		}
		if i == 0 {
			keys = append(keys, shared...)
		}
		if !e.Mixed {
			t.fill(&e, preferred(keys), scrapes)
		}
		if len(e.Ticks) > 1 || e.Mixed || e.Down {
			all = append(all, &e)
		}
	}
	return all
}

// preferred leaves out the series that repeat others: those under a name that the dialect lists later, and the parts of a total.
func preferred(keys []seriesKey) []seriesKey {
	return slices.DeleteFunc(slices.Clone(keys), func(k seriesKey) bool {
		return slices.ContainsFunc(keys, func(other seriesKey) bool {
			return other.quantity == k.quantity && (other.preference < k.preference || other.preference == k.preference && k.isPart && !other.isPart)
		})
	})
}

// downTime returns how long the target could not be scraped, and whether it could not at the end.
func (t *target) downTime(shared []seriesKey) (seconds float64, atEnd bool) {
	at := slices.IndexFunc(shared, func(k seriesKey) bool { return k.quantity == up })
	if at < 0 {
		return 0, false
	}
	// Failures before the first answer do not count, since the server was still starting.
	all := t.readings(shared[at])
	answered := false
	for i, r := range all {
		answered = answered || r.value() > 0
		if t.filter.KeepsStart(r.at) {
			atEnd = r.value() == 0
			if atEnd && answered {
				seconds += float64(r.at-all[i-1].at) / 1e9
			}
		}
	}
	return seconds, atEnd
}

// fill gives an engine its ticks.
func (t *target) fill(e *Engine, keys []seriesKey, scrapes *schedule) {
	ticks := make([]Tick, len(scrapes.ends))
	for i, end := range scrapes.ends {
		ticks[i].Start = scrapes.ends[max(i-1, 0)]
		ticks[i].End = end
	}
	from := slices.IndexFunc(scrapes.ends, t.filter.KeepsStart)
	if from < 0 {
		return
	}
	from = max(from-1, 0)
	to := len(ticks)
	for !t.filter.KeepsStart(scrapes.ends[to-1]) {
		to--
	}
	e.Reasons = map[string]float64{}
	for _, k := range keys {
		readings := t.readings(k)
		if len(readings) == 0 || k.quantity == up || k.quantity == startTime {
			continue
		}
		e.provide(k.quantity)
		e.Role = max(e.Role, map[string]requests.Role{"prefill": requests.Prefill, "decode": requests.Decode}[k.leg])
		if k.quantity.isGauge() {
			scrapes.addGauge(ticks, k.quantity, readings)
			continue
		}
		also, counted := t.alsoCounts(k, keys)
		if counted {
			e.provide(also)
		}
		scrapes.eachGain(k, readings, func(tick int, now, before reading) {
			if tick <= from || tick >= to {
				return
			}
			if k.quantity.isHistogram() {
				addHistogram(&ticks[tick], k.quantity, now, before)
				return
			}
			gain := now.value() - before.value()
			ticks[tick].Values[k.quantity] += float32(gain)
			if counted {
				ticks[tick].Values[also] += float32(gain)
			}
			if k.quantity == Finished && k.variant != "" && gain > 0 {
				e.Reasons[k.variant] += gain
			}
		})
	}
	e.Ticks = ticks[from:to]
	e.Ticks[0].Start = e.Ticks[0].End
	markGaps(e.Ticks)
	deriveMissing(e)
}

// alsoCounts returns the second quantity, if any, that a series adds to because of its finish reason or HTTP status.
func (t *target) alsoCounts(k seriesKey, all []seriesKey) (_ Quantity, counts bool) {
	switch {
	case k.quantity == Finished && k.variant == "error":
		return Failed, true
	case k.quantity == Finished && (t.names.AbortedReasons.Has(k.variant) || t.names.CancelledReasons.Has(k.variant)):
		return Aborted, !slices.ContainsFunc(all, func(k seriesKey) bool { return k.quantity == Aborted })
	case k.quantity != Responses || k.variant < "4":
		return 0, false
	case k.variant == "4xx" || t.names.ClientErrors.Match(k.variant):
		return ClientErrors, true
	}
	return ServerErrors, k.variant != "499" // That status means that the client left.
}

// deriveMissing works out the quantities that a server does not give from those that it does.
func deriveMissing(e *Engine) {
	derive := func(q Quantity, from ...Quantity) {
		if e.Has(q) || !e.Has(from[0]) {
			return
		}
		e.provide(q)
		for i := range e.Ticks {
			for _, part := range from {
				e.Ticks[i].Values[q] += e.Ticks[i].Values[part]
			}
		}
	}
	derive(InputTokens, computedTokens, CacheHits)
	derive(Finished, E2E)
	if e.Has(CacheHits) {
		derive(CacheQueries, InputTokens)
	}
}
