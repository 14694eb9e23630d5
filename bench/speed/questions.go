package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"time"
)

// client uses no proxy.
var client = &http.Client{Transport: &http.Transport{}, Timeout: patience}

// get decodes the JSON at a URL into reply, unless that is nil.
func get(ctx context.Context, address string, reply any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, http.NoBody)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		said, _ := io.ReadAll(io.LimitReader(response.Body, 500)) // The status says enough.
		return fmt.Errorf("%s: %s: %s", address, response.Status, said)
	}
	if reply == nil {
		return nil
	}
	return json.NewDecoder(response.Body).Decode(reply)
}

// jaegerTraces is the part of a reply of Jaeger's classic routes that is read here.
type jaegerTraces struct {
	Data []struct {
		Spans []struct {
			OperationName, ProcessID string
			Duration                 float64
		}
		Processes map[string]struct {
			Tags []struct {
				Key   string
				Value any
			}
		}
	}
}

// lookups is the times of fetching traces by id. The first also pays for whatever the server must open.
type lookups struct{ first, median time.Duration }

// timeLookups fetches traces from all through the run, each once, with a function that counts a trace's spans.
func timeLookups(traces [][16]byte, fetch func(id [16]byte) (int, error)) (lookups, error) {
	const count = 11
	var times []time.Duration
	for chunk := range slices.Chunk(traces, (len(traces)-1)/count+1) {
		start, id := time.Now(), chunk[len(chunk)/2]
		if spans, err := fetch(id); err != nil || spans != spansPerStep {
			return lookups{}, errors.Join(err, fmt.Errorf("trace %x came with %d of its %d spans", id, spans, spansPerStep))
		}
		times = append(times, time.Since(start))
	}
	return lookups{times[0], slices.Sorted(slices.Values(times))[len(times)/2]}, nil
}

func (r *receiver) traceFromJaeger(ctx context.Context, id [16]byte) (spans int, err error) {
	var reply jaegerTraces
	err = get(ctx, fmt.Sprintf("%s/api/traces/%x", r.jaegerURL, id), &reply)
	for _, trace := range reply.Data {
		spans += len(trace.Spans)
	}
	return spans, err
}

func (r *receiver) traceFromViewer(ctx context.Context, id [16]byte) (int, error) {
	var reply struct{ Spans []struct{} }
	err := get(ctx, fmt.Sprintf("%s/data/trace?id=%x", r.viewerURL, id), &reply)
	return len(reply.Spans), err
}

// The peers have no analysis. They are asked as by someone who already knows in which
// span the ranks wait, and that the slow rank is the one that waits least.

// asking measures a question to a peer.
func (r *receiver) asking(root string, ask func(context.Context, string, load) (int, error)) func(context.Context, load) (int, usage, error) {
	return func(ctx context.Context, l load) (rank int, used usage, err error) {
		used, err = r.processes.during(func() error {
			rank, err = ask(ctx, root, l)
			return err
		})
		return rank, used, err
	}
}

// fetchedSteps are enough to name the rank. Jaeger cannot sum, and all steps would be gigabytes of JSON.
const fetchedSteps = 10

func minWaitFromTraces(ctx context.Context, root string, l load) (int, error) {
	var reply jaegerTraces
	err := get(ctx, fmt.Sprintf("%s/api/traces?service=%s&start=%d&end=%d&limit=%d",
		root, service, l.start.UnixMicro(), l.end.UnixMicro(), fetchedSteps*l.ranks), &reply)
	sums, counts := map[int]float64{}, map[int]float64{}
	for _, trace := range reply.Data {
		for _, span := range trace.Spans {
			for _, tag := range trace.Processes[span.ProcessID].Tags {
				if rank, ok := tag.Value.(float64); ok && tag.Key == "dl.rank" && span.OperationName == phases[waitPhase].name {
					sums[int(rank)] += span.Duration
					counts[int(rank)]++
				}
			}
		}
	}
	if err != nil || len(sums) == 0 {
		return 0, cmp.Or(err, errors.New("the search found no waits"))
	}
	return slices.MinFunc(slices.Collect(maps.Keys(sums)), func(a, b int) int { return cmp.Compare(sums[a]/counts[a], sums[b]/counts[b]) }), nil
}

func minWaitFromLogsQL(ctx context.Context, root string, _ load) (int, error) {
	query := fmt.Sprintf(`{name=%q} | rename "resource_attr:dl.rank" as culprit | stats by (culprit) avg(duration) wait | sort by (wait) limit 1`, phases[waitPhase].name)
	var reply struct {
		Culprit int `json:",string"`
	}
	err := get(ctx, root+"/select/logsql/query?query="+url.QueryEscape(query), &reply)
	return reply.Culprit, err
}

// reported is the part of a run's report that is read here.
type reported struct {
	Spans    int
	Serving  struct{ Requests int }
	Findings []struct {
		Kind  string
		Ranks []int
	}
}

// straggler returns the one rank that a report on all of the load accuses.
func (r reported) straggler(l load) (int, error) {
	if r.Spans != l.spans(l.steps) {
		return 0, fmt.Errorf("the report has %d spans of %d", r.Spans, l.spans(l.steps))
	}
	if len(r.Findings) != 1 || r.Findings[0].Kind != "straggler" || len(r.Findings[0].Ranks) != 1 {
		return 0, fmt.Errorf("the findings are %v, and not one straggler", r.Findings)
	}
	return r.Findings[0].Ranks[0], nil
}

// report runs steplens report in a new process. The engine's usage counts.
func (b *bench) report(ctx context.Context, storeFlag string, engine processes, more ...string) (reported, usage, error) {
	p, err := startProcess(ctx, b.steplensPath, append([]string{"report", "--json", storeFlag}, more...)...)
	if err != nil {
		return reported{}, usage{}, err
	}
	used, err := append(processes{p}, engine...).during(p.wait)
	var reply struct{ Runs [1]reported }
	err = cmp.Or(err, json.Unmarshal(p.stdout.Bytes(), &reply))
	return reply.Runs[0], used, err
}
