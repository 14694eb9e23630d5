package picture

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/stats"
)

// Scatter is requests by arrival and latency.
type Scatter struct {
	// Measure is the latency, and Measures those that the run has.
	Measure  string   `json:"measure"`
	Measures []string `json:"measures"`
	// Role is "prefill" if the points are the prefill legs of requests.
	Role string `json:"role,omitempty"`
	// Requests counts those that the points stand for, and Cancelled those of them that were cut off.
	Requests  int `json:"requests"`
	Cancelled int `json:"cancelled,omitempty"`
	// Points are in order of arrival.
	Points []Point `json:"points"`
}

// Point is the slowest of the requests that would be drawn on top of each other.
type Point struct {
	At time.Time `json:"at"`
	// Seconds is the latency, which a failed request lacks, and E2E helps to find the request again.
	Seconds *float32 `json:"seconds,omitempty"`
	E2E     float32  `json:"e2e,omitempty"`
	Error   string   `json:"error,omitempty"`
	// Cancelled says that it was cut off, after E2E seconds. It is drawn there if it lacks the latency.
	Cancelled    bool   `json:"cancelled,omitempty"`
	Replica      string `json:"replica,omitempty"`
	InputTokens  int32  `json:"input_tokens,omitempty"`
	OutputTokens int32  `json:"output_tokens,omitempty"`
	Shared       int    `json:"shared"`
	Marked       bool   `json:"marked,omitempty"`
}

type request = requests.Request

var (
	latencyNames = []string{"e2e", "ttft", "tpot", "queue", "kv_transfer"}
	latencies    = map[string]func(*request) float32{
		"e2e":         func(r *request) float32 { return orCutOff(r, r.E2E) },
		"ttft":        func(r *request) float32 { return orCutOff(r, r.TTFT) },
		"tpot":        func(r *request) float32 { return r.TPOT },
		"queue":       func(r *request) float32 { return r.Queue },
		"kv_transfer": func(r *request) float32 { return r.KVTransfer },
	}
)

// orCutOff stands in for a latency that a request never reached.
func orCutOff(r *request, seconds float32) float32 {
	if !requests.Known(seconds) && r.Ending != requests.Answered {
		return r.CutOff
	}
	return seconds
}

// latencyOfKind has the latency that shows a kind of finding best, where that is not the one from end to end.
var latencyOfKind = map[finding.Kind]string{
	finding.Queueing: "ttft", finding.FrontEnd: "ttft", finding.KVTransfer: "kv_transfer", finding.SlowReplica: "tpot",
}

// requestsToShow returns the requests and the latency that show a finding, and the latencies that the run has.
func (a *Album) requestsToShow(m marks) (rows []*request, role requests.Role, measure string, measures []string) {
	r := a.Report.Serving
	for i, d := range []*stats.Dist{r.E2E, r.TTFT, r.TPOT, r.Queue, r.KVTransfer} {
		if d != nil || i == 0 {
			measures = append(measures, latencyNames[i])
		}
	}
	rows = r.Table.Requests
	measure = latencyOfKind[m.Kind]
	// A whole request has only the name of its decode replica, so a prefill replica is shown by the prefill legs.
	if slices.ContainsFunc(r.Table.Replicas, func(replica requests.Replica) bool {
		served := replica.Served
		return m.Replica != "" && replica.Name == m.Replica &&
			len(served[requests.Prefill]) > len(served[requests.Decode])+len(served[requests.Whole])
	}) {
		role = requests.Prefill
		rows = nil
		for _, replica := range r.Table.Replicas {
			rows = append(rows, replica.Served[role]...)
		}
		slices.SortStableFunc(rows, func(x, y *request) int { return cmp.Compare(x.Arrival, y.Arrival) })
	}
	if measure == "tpot" && (role == requests.Prefill || a.decodesLikeOthers(m.Replica)) {
		measure = "ttft"
	}
	if !slices.Contains(measures, measure) {
		measure = measures[0]
	}
	return rows, role, measure, measures
}

// decodesLikeOthers reports whether a replica makes its later tokens about as fast as the others.
func (a *Album) decodesLikeOthers(name string) bool {
	r := a.Report.Serving
	for _, replica := range r.Replicas {
		if replica.Replica == name && replica.TPOT != nil && r.TPOT != nil && replica.TPOT.P50 > 1.05*r.TPOT.P50 {
			return false
		}
	}
	return true
}

// minLatency is the bottom of the scatter's scale, which is logarithmic. No clock of a server resolves less.
const minLatency = 1e-4

// pointPixels is the width of a point.
const pointPixels = 6

func (a *Album) scatter(m marks, o Options) (*Scatter, error) {
	rows, role, measure, measures := a.requestsToShow(m)
	t := a.Report.Serving.Table
	s := &Scatter{Measure: cmp.Or(o.Measure, measure), Measures: measures, Role: role.String(), Points: []Point{}}
	if !slices.Contains(measures, s.Measure) {
		return nil, absent("no request has a latency named %q", s.Measure)
	}
	inside := within(len(rows), func(i int) int64 { return rows[i].Arrival / 1e6 }, o.Window)
	rows = rows[inside.from:inside.to]
	if len(rows) == 0 {
		return nil, absent("no request arrived in that time")
	}
	latency := latencies[s.Measure]
	accused := a.Report.Serving.Concerns(a.findingsOf(m)...)
	low, high := float32(math.MaxFloat32), float32(minLatency)
	for _, r := range rows {
		if v := latency(r); requests.Known(v) {
			low, high = min(low, max(v, minLatency)), max(high, v)
		}
	}
	first := rows[0].Arrival
	columns, levels := max(o.Width/pointPixels, 1), max(o.Height/pointPixels, 1)
	perColumn := (rows[len(rows)-1].Arrival-first)/int64(columns) + 1
	perLevel := math.Log(float64(high/low))/float64(levels) + 1e-9

	// A column has a cell for each level and one for failures. Marked requests have a second set of cells, so that neither kind hides the other.
	type cell struct {
		row    *request
		shared int
	}
	cells := make([]cell, 2*(levels+1))
	for len(rows) > 0 {
		for column := (rows[0].Arrival - first) / perColumn; len(rows) > 0 && (rows[0].Arrival-first)/perColumn == column; rows = rows[1:] {
			r, level := rows[0], levels
			if v := latency(r); requests.Known(v) {
				level = min(int(math.Log(float64(max(v, low)/low))/perLevel), levels-1)
			} else if r.Error == 0 {
				continue
			}
			if accused(r) {
				level += levels + 1
			}
			c := &cells[level]
			c.shared++
			if c.row == nil || latency(r) > latency(c.row) {
				c.row = r
			}
			s.Requests++
			if r.Ending != requests.Answered {
				s.Cancelled++
			}
		}
		for i, c := range cells {
			if c.row == nil {
				continue
			}
			p := Point{
				At: runs.Instant(c.row.Arrival), E2E: c.row.Seconds(), Cancelled: c.row.Ending != requests.Answered,
				Replica: t.Replicas[c.row.Replica].Name, Shared: c.shared, Marked: i > levels,
				InputTokens: max(c.row.InputTokens, 0), OutputTokens: max(c.row.OutputTokens, 0),
			}
			if c.row.Error != 0 {
				p.Error = t.Errors[c.row.Error]
			} else {
				p.Seconds = new(latency(c.row))
			}
			s.Points = append(s.Points, p)
		}
		clear(cells)
	}
	slices.SortStableFunc(s.Points, func(x, y Point) int { return x.At.Compare(y.At) })
	return s, nil
}

// exampleRequest returns the slowest request that the finding is about.
func (a *Album) exampleRequest(m marks) *Locator {
	rows, _, measure, _ := a.requestsToShow(m)
	latency := latencies[measure]
	accused := a.Report.Serving.Concerns(m.Finding)
	var worst *request
	for _, r := range rows {
		if accused(r) && (worst == nil || requests.OrZero(latency(r)) > requests.OrZero(latency(worst))) {
			worst = r
		}
	}
	if worst == nil {
		return nil
	}
	return &Locator{At: runs.Instant(worst.Arrival), Seconds: float64(worst.Seconds())}
}
