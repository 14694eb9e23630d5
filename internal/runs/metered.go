package runs

// A model server's metrics seldom name a run, whether they were scraped here or by a Collector.
// They join the one run that served requests at the same time, and else are a run of their own, which lends each of several its part.

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/unknown"
)

const (
	// ScrapeService is the service of a process that was made from Prometheus metrics.
	ScrapeService = "scraped"
	// UpMetric says whether a scrape succeeded, as in Prometheus.
	UpMetric = "up"
	// ScrapeBirth is on the process of a file with one scrape. Those that share it are one server's.
	ScrapeBirth = "steplens.scrape.birth"

	// glancedPoints are more than one scrape has. They are read of glancedProcesses of each service, and its last scrapes of the others.
	glancedPoints, glancedProcesses = 5_000, 4
	// scrapeSlack is how far apart metrics and spans may be, and still be taken to overlap.
	scrapeSlack = int64(time.Minute)
)

// Metered returns those of some processes that may have a model server's metrics.
func Metered(ctx context.Context, source record.Source, processes []*Process, d *dialect.Dialect) (found []*Process, _ error) {
	names := record.NewMemo(func(name string) bool {
		list, _, known := d.Serving.Metrics.Find(name)
		return list >= 0 && !d.Serving.Metrics.StartTime.Has(known) && !d.Serving.Metrics.Responses.Has(known)
	})
	metered, glances := map[string]bool{ScrapeService: true}, map[string]int{}
	processes = slices.DeleteFunc(slices.Clone(processes), func(p *Process) bool { return p.Rank != unknown.Int || p.Activity[record.Metrics].Count == 0 })
	others := map[string][]*Process{}
	for _, p := range processes {
		if glances[p.Service]++; metered[p.Service] || glances[p.Service] > glancedProcesses {
			others[p.Service] = append(others[p.Service], p)
			continue
		}
		seen := 0
		query := record.Query{Signal: record.Metrics, Processes: []record.ProcessID{p.ID}, Columns: record.Names}
		_, err := record.ScanUntil(ctx, source, query, func(b *record.Block) bool {
			for i := 0; i < b.Len() && !metered[p.Service]; i++ {
				metered[p.Service] = names.At(&b.Name, i)
			}
			seen += b.Len()
			return metered[p.Service] || seen >= glancedPoints
		})
		if err != nil {
			return nil, err
		}
	}
	// A Collector may give one service to every pod of a cluster.
	for service, rest := range others {
		if metered[service] {
			continue
		}
		_, err := record.ScanUntil(ctx, source, lastScrapesOf(rest), func(b *record.Block) bool {
			for i := 0; i < b.Len() && !metered[service]; i++ {
				metered[service] = names.At(&b.Name, i)
			}
			return metered[service]
		})
		if err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(processes, func(p *Process) bool { return !metered[p.Service] }), nil
}

func lastScrapesOf(processes []*Process) record.Query {
	const most = 1024
	query := record.Query{Signal: record.Metrics, Columns: record.Names, During: map[record.ProcessID]record.Interval{}}
	for _, p := range processes[:min(len(processes), most)] {
		query.Processes, query.During[p.ID] = append(query.Processes, p.ID), record.Since(p.Activity[record.Metrics].Last-scrapeSlack)
	}
	slices.Sort(query.Processes)
	return query
}

// isOnlyMetered reports whether a run has a server's metrics and nothing else.
func isOnlyMetered(ctx context.Context, source record.Source, run *Run, d *dialect.Dialect) (bool, error) {
	if run.Activity(record.Traces, record.Logs).Count > 0 {
		return false, nil
	}
	metered, err := Metered(ctx, source, run.Processes, d)
	return len(metered) > 0, err
}

// placeMetered returns what is left of the runs that are named by their service. It adds to those and to the named.
func placeMetered(ctx context.Context, source record.Source, d *dialect.Dialect, named, byService []*Run) (left []*Run, _ error) {
	for _, run := range byService {
		metered, err := isOnlyMetered(ctx, source, run, d)
		var homes []*Run
		if metered {
			homes, err = servingBeside(ctx, source, &d.Serving, run, slices.Concat(named, byService))
		}
		if err != nil {
			return nil, err
		}
		if len(homes) == 1 {
			homes[0].add(run)
			continue
		}
		left = append(left, run)
		for _, home := range homes {
			// Nothing says which servers were whose in runs that served side by side.
			own := home.Activity(record.Traces)
			if !slices.ContainsFunc(homes, func(other *Run) bool {
				theirs := other.Activity(record.Traces)
				return other != home && theirs.First < own.Last && own.First < theirs.Last
			}) {
				home.Borrowed = append(home.Borrowed, run.Processes...)
			}
		}
	}
	return left, nil
}

func (r *Run) add(other *Run) {
	r.Processes = slices.SortedFunc(slices.Values(slices.Concat(r.Processes, other.Processes)), func(a, b *Process) int { return cmp.Compare(a.ID, b.ID) })
}

// servingBeside returns the runs with servers' spans at the time of some metrics, or else those with calls to their addresses.
func servingBeside(ctx context.Context, source record.Source, names *dialect.Serving, metered *Run, all []*Run) ([]*Run, error) {
	life, ports := metered.Activity(record.Metrics), map[string]bool{}
	// A host has many names, so only the port is compared.
	for _, p := range metered.Processes {
		if port := p.Attribute(names.ServerPort...).Text(); port != "" {
			ports[port] = true
		}
	}
	var servers, callers []*Run
	for _, run := range all {
		if spans := run.Activity(record.Traces); spans.First == 0 || spans.First > life.Last+scrapeSlack || life.First > spans.Last+scrapeSlack {
			continue
		}
		ofServers, ofCallers := slices.Concat(names.Queue, names.Roots.Attribute), slices.Concat(names.Calls.Attribute, names.TTFT)
		mentioned, err := source.Mentions(ctx, run.ProcessIDs(), nil, slices.Concat(ofServers, ofCallers).Has)
		if err != nil {
			return nil, err
		} else if !mentioned {
			continue
		}
		// That may have been other runs' spans, which are stored beside these.
		picker, serves, calls, seen := record.NewPicker(ofServers, ofCallers, names.ServerPort), false, false, 0
		query := record.Query{Signal: record.Traces, Processes: run.ProcessIDs(), Columns: record.Attributes}
		_, err = record.ScanUntil(ctx, source, query, func(b *record.Block) bool {
			for i := range b.Len() {
				if picker.Any(b, i) {
					values := picker.Pick(b, i)
					serves, calls = serves || values[0].Present(), calls || values[1].Present() && ports[values[2].Text()]
				}
			}
			seen += b.Len()
			return serves || seen >= glanceSpans
		})
		if err != nil {
			return nil, err
		}
		if serves {
			servers = append(servers, run)
		} else if calls {
			callers = append(callers, run)
		}
	}
	if len(servers) == 0 {
		return callers, nil
	}
	return servers, nil
}

// JoinMetered is for runs that were given together. If all but one have only servers' metrics and no id, those join it, whatever their times.
func JoinMetered(ctx context.Context, source record.Source, d *dialect.Dialect, all []*Run) ([]*Run, error) {
	var metered, others []*Run
	for _, run := range all {
		only, err := isOnlyMetered(ctx, source, run, d)
		if err != nil {
			return nil, err
		}
		if _, id := Describe(run.Processes[0].Process, d); only && id == "" {
			metered = append(metered, run)
		} else {
			others = append(others, run)
		}
	}
	if len(others) != 1 {
		return all, nil
	}
	for _, run := range metered {
		others[0].add(run)
	}
	return others, nil
}
