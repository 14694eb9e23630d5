package clickhousesql_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/query/search"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/testkit/engine"
	"github.com/steplens/steplens/internal/testkit/twostores"
)

// scatteredFields gives ranks, hosts and failures in each way that producers do. Each span's id is one hex digit.
func scatteredFields() twostores.Fill {
	ranked := attrs{"run.id": "r", "dl.rank": 1, "host.name": "node-a", "service.name": "trainer"}
	unranked := attrs{"run.id": "r", "k8s.node.name": "node-b"}
	span := func(id uint64, name string, attributes attrs) recordtest.Span {
		return recordtest.Span{Trace: 1, ID: id, Name: name, End: time.Duration(id) * time.Second, Attributes: attributes}
	}
	return twostores.Requests(
		recordtest.Spans(ranked,
			span(1, "forward", attrs{"dl.rank": 2}),
			recordtest.Span{Trace: 1, ID: 2, Name: "forward", End: -time.Second, Error: "boom"}),
		recordtest.Spans(unranked,
			span(3, "forward", attrs{"dl.rank": 2}),
			span(4, "judger.run", attrs{"nv.dl.rank": "2", "xtuner.status": "FAILED"}),
			span(5, "judger.run", attrs{"dl.rank": 1.0, "nv.dl.rank": 2, "error": true}),
			span(6, "judger.run", attrs{"dl.rank": -1, "error": true, "xtuner.error_type": "CancelledError"}),
			span(7, "agent_session", attrs{"dl.rank": "two", "status": "failure"})),
		recordtest.Spans(attrs{"run.id": "r"}, span(8, "other", attrs{"dl.rank": 2.5, "status": "failure", "error": false})),
		recordtest.Logs(ranked, recordtest.Event{Trace: 1, Span: 1, Attributes: attrs{"dl.rank": 2}}),
		recordtest.Logs(unranked, recordtest.Event{Trace: 1, Span: 3, Attributes: attrs{"dl.rank": 2}}, recordtest.Event{Trace: 1, Span: 6}))
}

func TestSearchLogsAndSQLAgree(t *testing.T) {
	db, pair := open(t, engine.URL(t), scatteredFields())
	var scopes []search.Scope
	for _, source := range []record.Source{pair.Embedded, pair.ClickHouse} {
		scopes = append(scopes, search.Scope{Source: source, Runs: pair.Runs, Dialect: dialect.Builtin()})
	}
	// compare takes the last digit of each span id that was found.
	compare := func(asked string, digits []byte, want string) {
		t.Helper()
		slices.Sort(digits)
		if string(digits) != want {
			t.Errorf("%s finds %q, want %q", asked, digits, want)
		}
	}
	compareSQL := func(from, want string) {
		t.Helper()
		for _, store := range []database{folder{pair.Embedded}, db} {
			var digits []byte
			check(t, store.Query(t.Context(), "SELECT span_id FROM "+from, func([]string) error { return nil }, func(row []any) error {
				digits = append(digits, row[0].(string)[15])
				return nil
			}))
			compare(fmt.Sprintf("%s in %T", from, store), digits, want)
		}
	}

	// Each of these is both a search and a condition in SQL.
	for condition, want := range map[string]string{
		"rank = 2": "34", "rank = 1": "125", "rank != 2": "125", "rank < 9": "12345",
		"host = 'node-b'": "34567", "host != 'node-b'": "12", "service = 'trainer'": "12", "run = 'r'": "12345678",
		"status = 'error'": "2457", "status != 'error'": "1368", "name = 'forward'": "123", "name <> 'forward' AND rank = 2": "4",
		"duration_seconds < 2": "1", "duration_seconds != 1": "345678", "duration_seconds >= 7": "78",
	} {
		compareSQL("spans WHERE "+condition, want)
		terms, err := search.ParseSearch(condition)
		check(t, err)
		for _, scope := range scopes {
			found, err := scope.Search(t.Context(), terms)
			check(t, err)
			var digits []byte
			for _, hit := range found.Spans {
				digits = append(digits, hit.SpanID[15])
			}
			compare(fmt.Sprintf("the search %s in %T", condition, scope.Source), digits, want)
		}
	}
	for rank, want := range map[int64]string{1: "1", 2: "3", -1: ""} {
		compareSQL(fmt.Sprint("logs WHERE rank = ", rank), want)
		for _, scope := range scopes {
			logs, err := scope.Logs(t.Context(), search.LogQuery{Rank: &rank, Limit: 10})
			check(t, err)
			var digits []byte
			for _, log := range logs.Logs {
				digits = append(digits, log.SpanID[15])
			}
			compare(fmt.Sprintf("the logs of rank %d in %T", rank, scope.Source), digits, want)
		}
	}
}
