package servingsim

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/summary/requests"
)

// Table returns a simulation's requests without going through spans, which for a month would
// take minutes. They are as TensorRT-LLM's servers would give them, with a gateway's failures.
func Table(c Config) *requests.Table {
	w := &tabulator{labels: map[*server]requests.Label{}, prefillLegs: map[*request]*requests.Request{}, table: &requests.Table{
		Replicas: make([]requests.Replica, 1), Models: []string{"", "demo-8b"}, Finishes: []string{""}, Errors: []string{"", "RateLimitError"},
	}}
	w.simulation = newSimulation(c)
	w.run(w)
	byArrival := func(a, b *requests.Request) int { return cmp.Compare(a.Arrival, b.Arrival) }
	slices.SortFunc(w.table.Requests, byArrival)
	for _, replica := range w.table.Replicas {
		for _, served := range replica.Served {
			slices.SortFunc(served, byArrival)
		}
	}
	return w.table
}

// Cut returns a table as it was at some time of its run: without the requests that had not ended.
func Cut(t *requests.Table, at time.Duration) *requests.Table {
	end := recordtest.Epoch.Add(at).UnixNano()
	ended := func(rows []*requests.Request) []*requests.Request {
		n, _ := slices.BinarySearchFunc(rows, end, func(r *requests.Request, end int64) int { return cmp.Compare(r.Arrival, end) })
		return slices.DeleteFunc(slices.Clone(rows[:n]), func(r *requests.Request) bool { return r.Arrival+int64(requests.OrZero(r.E2E)*1e9) > end })
	}
	cut := *t
	cut.Requests, cut.Replicas = ended(t.Requests), slices.Clone(t.Replicas)
	for i := range cut.Replicas {
		for role, served := range cut.Replicas[i].Served {
			cut.Replicas[i].Served[role] = ended(served)
		}
	}
	return &cut
}

// tabulator is an output that makes rows.
type tabulator struct {
	*simulation
	table       *requests.Table
	labels      map[*server]requests.Label
	prefillLegs map[*request]*requests.Request
}

var unknown = float32(math.NaN())

func (w *tabulator) stopped() bool { return false }

func (w *tabulator) started(v *server) {
	w.labels[v], w.table.Replicas = requests.Label(len(w.table.Replicas)), append(w.table.Replicas, requests.Replica{Name: v.name})
}

// add files a row with no times under its server.
func (w *tabulator) add(r *request, v *server) *requests.Request {
	row := &requests.Request{
		Arrival: recordtest.Epoch.Add(w.clock(r.arrival)).UnixNano(), Replica: w.labels[v], Model: 1, InputTokens: -1, OutputTokens: -1,
		TTFT: unknown, TPOT: unknown, E2E: unknown, Routing: unknown, Queue: unknown, Prefill: unknown, KVTransfer: unknown,
	}
	if v.prefills {
		row.Role = requests.Prefill
	} else if r.prefiller != nil {
		row.Role = requests.Decode
	}
	served := &w.table.Replicas[row.Replica].Served[row.Role]
	*served = append(*served, row)
	return row
}

func (w *tabulator) failure(r *request) {
	row := w.add(r, r.decoder)
	row.Error, w.table.Requests = 1, append(w.table.Requests, row)
}

func (w *tabulator) served(r *request, v *server) {
	seconds := func(from, to float64) float32 { return float32((to - from) * w.TimeScale) }
	row := w.add(r, v)
	row.TTFT, row.E2E, row.Queue = seconds(r.arrival, r.firstToken), seconds(r.arrival, v.now), seconds(r.ready, r.scheduled)
	row.Prefill, row.InputTokens, row.OutputTokens = seconds(r.scheduled, r.firstToken), int32(r.prompt), 1
	if v.prefills {
		w.prefillLegs[r] = row
		return
	}
	row.TPOT, row.OutputTokens = (row.E2E-row.TTFT)/float32(r.answer-1), int32(r.answer)
	if first := w.prefillLegs[r]; first != nil {
		delete(w.prefillLegs, r)
		row.KVTransfer = seconds(r.arrival, r.ready)
		row = new(*row)
		row.Arrival, row.Role, row.TTFT, row.E2E = first.Arrival, requests.Whole, first.E2E+row.TTFT, first.E2E+row.E2E
		row.Queue, row.Prefill = first.Queue+row.Queue, first.Prefill+row.Prefill
	}
	w.table.Requests = append(w.table.Requests, row)
}
