package servingsim

import (
	"cmp"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/support/unknown"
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
	cut.Requests = ended(t.Requests)
	cut.Replicas = slices.Clone(t.Replicas)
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

func (w *tabulator) stopped() bool { return false }

func (w *tabulator) started(v *server) {
	w.labels[v] = requests.Label(len(w.table.Replicas))
	w.table.Replicas = append(w.table.Replicas, requests.Replica{Name: v.name})
}

// add files a row with no times under its server.
func (w *tabulator) add(r *request, v *server) *requests.Request {
	row := &requests.Request{
		Arrival: recordtest.Epoch.Add(w.clock(r.arrival)).UnixNano(), Replica: w.labels[v], Model: 1,
		InputTokens: unknown.Int, OutputTokens: unknown.Int,
		TTFT: unknown.Float32, TPOT: unknown.Float32, E2E: unknown.Float32,
		Routing: unknown.Float32, Queue: unknown.Float32, Prefill: unknown.Float32, KVTransfer: unknown.Float32,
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
	row.Error = 1
	w.table.Requests = append(w.table.Requests, row)
}

func (w *tabulator) served(r *request, v *server) {
	seconds := func(from, to float64) float32 { return float32((to - from) * w.TimeScale) }
	row := w.add(r, v)
	row.TTFT = seconds(r.arrival, r.firstToken)
	row.E2E = seconds(r.arrival, v.now)
	row.Queue = seconds(r.ready, r.scheduled)
	row.Prefill = seconds(r.scheduled, r.firstToken)
	row.InputTokens = int32(r.prompt)
	row.OutputTokens = 1
	if v.prefills {
		w.prefillLegs[r] = row
		return
	}
	row.TPOT = (row.E2E - row.TTFT) / float32(r.answer-1)
	row.OutputTokens = int32(r.answer)
	if first := w.prefillLegs[r]; first != nil {
		delete(w.prefillLegs, r)
		row.KVTransfer = seconds(r.arrival, r.ready)
		row = new(*row)
		row.Arrival = first.Arrival
		row.Role = requests.Whole
		row.TTFT = first.E2E + row.TTFT
		row.E2E = first.E2E + row.E2E
		row.Queue = first.Queue + row.Queue
		row.Prefill = first.Prefill + row.Prefill
	}
	w.table.Requests = append(w.table.Requests, row)
}
