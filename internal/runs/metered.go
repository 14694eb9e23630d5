package runs

// A model server's metrics seldom name a run, whether they were scraped here or by a Collector.
// If one run served requests at the same time, they join it. Otherwise they are a run of their own, and
// runs that served one after another each list their processes in Run.Borrowed.

import (
	"context"
	"math"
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

	// To learn whether a service is a model server, maxSampledPoints are read from each of its first
	// maxSampledProcesses. That is more than one scrape has. Of up to maxOtherProcesses more, the last scrapes are read.
	maxSampledPoints    = 5_000
	maxSampledProcesses = 4
	maxOtherProcesses   = 1024
	// scrapeSlack is how far apart metrics and spans may be, and still be taken to overlap.
	scrapeSlack = int64(time.Minute)
)

// Metered returns those of some processes that may have a model server's metrics.
func Metered(ctx context.Context, source record.Source, processes []*Process, d *dialect.Dialect) ([]*Process, error) {
	metrics := &d.Serving.Metrics
	// Any program may export its start time and its HTTP responses.
	isServerMetric := record.NewMemo(func(name string) bool {
		list, _, known := metrics.Find(name)
		return list >= 0 && !metrics.StartTime.Has(known) && !metrics.Responses.Has(known)
	})
	isServer := map[string]bool{ScrapeService: true}
	// search marks a service as a server if a query finds a server's metric within about maxPoints.
	search := func(service string, query record.Query, maxPoints int) error {
		if isServer[service] {
			return nil
		}
		seen := 0
		_, err := record.ScanUntil(ctx, source, query, func(b *record.Block) bool {
			for i := 0; i < b.Len() && !isServer[service]; i++ {
				isServer[service] = isServerMetric.At(&b.Name, i)
			}
			seen += b.Len()
			return isServer[service] || seen >= maxPoints
		})
		return err
	}

	processes = slices.DeleteFunc(slices.Clone(processes), func(p *Process) bool {
		return p.Rank != unknown.Int || p.Activity[record.Metrics].Count == 0
	})
	byService := map[string][]*Process{}
	for _, p := range processes {
		byService[p.Service] = append(byService[p.Service], p)
	}
	for service, members := range byService {
		sampled := min(len(members), maxSampledProcesses)
		for _, p := range members[:sampled] {
			query := record.Query{Signal: record.Metrics, Processes: []record.ProcessID{p.ID}, Columns: record.Names}
			if err := search(service, query, maxSampledPoints); err != nil {
				return nil, err
			}
		}
		// A Collector may give one service to every pod of a cluster.
		if others := members[sampled:]; len(others) > 0 {
			if err := search(service, lastScrapesOf(others), math.MaxInt); err != nil {
				return nil, err
			}
		}
	}
	return slices.DeleteFunc(processes, func(p *Process) bool { return !isServer[p.Service] }), nil
}

func lastScrapesOf(processes []*Process) record.Query {
	query := record.Query{Signal: record.Metrics, Columns: record.Names, During: map[record.ProcessID]record.Interval{}}
	for _, p := range processes[:min(len(processes), maxOtherProcesses)] {
		query.Processes = append(query.Processes, p.ID)
		query.During[p.ID] = record.Since(p.Activity[record.Metrics].Last - scrapeSlack)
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

// placeMetered gives the runs that have only a server's metrics to those that used the server. It returns what is left of byService.
func placeMetered(ctx context.Context, source record.Source, d *dialect.Dialect, named, byService []*Run) (left []*Run, _ error) {
	for _, run := range byService {
		metered, err := isOnlyMetered(ctx, source, run, d)
		var users []*Run
		if metered {
			users, err = servingBeside(ctx, source, &d.Serving, run, slices.Concat(named, byService))
		}
		if err != nil {
			return nil, err
		}
		if len(users) == 1 {
			users[0].add(run.Processes...)
			continue
		}
		left = append(left, run)
		for _, user := range users {
			// Nothing says which servers were whose in runs that served side by side.
			own := user.Activity(record.Traces)
			if !slices.ContainsFunc(users, func(other *Run) bool {
				theirs := other.Activity(record.Traces)
				return other != user && theirs.First < own.Last && own.First < theirs.Last
			}) {
				user.Borrowed = append(user.Borrowed, run.Processes...)
			}
		}
	}
	return left, nil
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
		ofServers := slices.Concat(names.Queue, names.Roots.Attribute)
		ofCallers := slices.Concat(names.Calls.Attribute, names.TTFT)
		mentioned, err := source.Mentions(ctx, run.ProcessIDs(), nil, slices.Concat(ofServers, ofCallers).Has)
		if err != nil {
			return nil, err
		}
		if !mentioned {
			continue
		}
		// Mentions may have seen other runs' spans, which are stored beside these.
		picker := record.NewPicker(ofServers, ofCallers, names.ServerPort)
		serves := false
		calls := false
		seen := 0
		query := record.Query{Signal: record.Traces, Processes: run.ProcessIDs(), Columns: record.Attributes}
		_, err = record.ScanUntil(ctx, source, query, func(b *record.Block) bool {
			for i := range b.Len() {
				if picker.Any(b, i) {
					values := picker.Pick(b, i)
					serves = serves || values[0].Present()
					calls = calls || values[1].Present() && ports[values[2].Text()]
				}
			}
			seen += b.Len()
			return serves || seen >= quickSearchSpans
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

// JoinMetered is for runs whose files were given together. If all but one have only servers' metrics
// and no id, those join that one, whatever their times.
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
		others[0].add(run.Processes...)
	}
	return others, nil
}
