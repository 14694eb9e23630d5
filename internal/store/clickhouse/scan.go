package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/clickhouse/remote"
)

// Scan implements record.Source. A query's shares are whole processes: the server spreads each over its cores.
func (s *Snapshot) Scan(ctx context.Context, query record.Query, visit func(*record.Block) error) error {
	var ids []record.ProcessID
	for _, id := range query.SortedProcesses() {
		if s.count(query.Signal, id) > 0 && record.FindProcess(s.processes, id) != nil {
			ids = append(ids, id)
		}
	}
	if query.Parts > 1 {
		ids = ids[len(ids)*query.Part/query.Parts : len(ids)*(query.Part+1)/query.Parts]
	}
	if len(ids) == 0 {
		return ctx.Err()
	}
	if len(query.Traces) > 0 {
		return s.scan(ctx, query, ids, inOrder, visit)
	}
	for len(ids) > 0 {
		n, rows := 1, s.estimate(query, ids[0])
		for ; n < len(ids) && rows+s.estimate(query, ids[n]) <= maxSortedRows; n++ {
			rows += s.estimate(query, ids[n])
		}
		order := inOrder
		if rows > maxSortedRows {
			order = "" // This is a single process, whose records may come in any order.
		}
		if err := s.scan(ctx, query, ids[:n], order, visit); err != nil {
			return err
		}
		ids = ids[n:]
	}
	return nil
}

const (
	inOrder = " ORDER BY process, time, fingerprint"
	// maxSortedRows bounds the rows that the server sorts in one query, and so its memory. Reading in the table's own order
	// would need no sort, but takes four times the CPU, since FINAL then copies arrays row by row.
	maxSortedRows = 500_000
)

func (s *Snapshot) count(signal record.Signal, id record.ProcessID) int64 {
	return s.catalog.activity[stream{signal, id}].Count
}

// estimate guesses how many of a process's records a query reads, assuming that they are spread evenly over its life.
func (s *Snapshot) estimate(query record.Query, id record.ProcessID) int64 {
	a := s.catalog.activity[stream{query.Signal, id}]
	return int64(float64(a.Count) * store.ShareSince(max(query.IntervalOf(id).From, a.First), a.First, a.Last, 0))
}

// roughNanos, about 4 s, is what intervals are widened to, so that most processes of a job share one condition.
const roughNanos = 1 << 32

// timeCondition returns the condition on the times of some processes.
func timeCondition(query record.Query, ids []record.ProcessID) string {
	alike := map[record.Interval][]record.ProcessID{}
	for _, id := range ids {
		exact := query.IntervalOf(id)
		rough := record.Interval{From: exact.From &^ (roughNanos - 1), Through: exact.Through | (roughNanos - 1)}
		alike[rough] = append(alike[rough], id)
	}
	var conditions []string
	for interval, ids := range alike {
		conditions = append(conditions, fmt.Sprintf("process IN %s AND time BETWEEN %d AND %d", remote.List(ids), interval.From, interval.Through))
	}
	return "(" + strings.Join(conditions, " OR ") + ")"
}

func (s *Snapshot) scan(ctx context.Context, query record.Query, ids []record.ProcessID, order string, visit func(*record.Block) error) error {
	from := s.Records.Select(query.Signal, ids)
	d := newDecoder(query.Columns)
	if len(query.Traces) > 0 {
		traces := make([]string, len(query.Traces))
		for i, id := range query.Traces {
			traces[i] = fmt.Sprintf("x'%x'", id)
		}
		if len(ids) > len(s.processes)/2 {
			from = s.Records.SelectAll(query.Signal) // A long list takes longer to read than the index.
		}
		from += fmt.Sprintf(" AND trace_id IN (%s)", strings.Join(traces, ","))
	}
	if query.During != nil {
		from += " AND " + timeCondition(query, ids)
	}
	return s.Records.Conn.Do(ctx, ch.Query{
		Body:   fmt.Sprintf("SELECT %s FROM %s%s", strings.Join(d.expressions, ", "), from, order),
		Result: d.results,
		Settings: []ch.Setting{
			{Key: "optimize_read_in_order", Value: "0"},
			// A span's repeats have its trace id, so the index cannot hide the one that FINAL would keep.
			{Key: "use_skip_indexes_if_final", Value: "1"}, {Key: "use_skip_indexes_if_final_exact_mode", Value: "0"},
		},
		OnResult: func(context.Context, proto.Block) error {
			return d.eachBlock(func(b *record.Block) error {
				if _, asked := slices.BinarySearch(ids, b.Process); !asked {
					return nil
				}
				b.Signal, b.Resource = query.Signal, record.FindProcess(s.processes, b.Process).Resource
				return visit(b)
			})
		},
	})
}
