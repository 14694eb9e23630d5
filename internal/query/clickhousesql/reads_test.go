package clickhousesql_test

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/query/clickhousesql"
	"github.com/steplens/steplens/internal/query/foldersql"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/testkit/engine"
	"github.com/steplens/steplens/internal/testkit/twostores"
)

// everyRun is the runs of fourRuns, in order.
const everyRun = "A a b c"

// fourRuns each have steps and a log record, on a host that is named like another run.
// Run b is so much the largest that the spans of the others are a small share.
func fourRuns() twostores.Fill {
	var requests []record.Request
	for i, run := range []struct {
		id, host string
		steps    int
	}{{"a", "b", 2}, {"A", "a", 3}, {"b", "a", 1}, {"c", "c", 4}} {
		resource := attrs{"run.id": run.id, "dl.rank": i / 2, "host.name": run.host}
		began := time.Duration(i) * time.Minute
		var spans []recordtest.Span
		for step := range run.steps {
			start := began + time.Duration(step)*time.Second
			spans = append(spans, recordtest.Span{Name: "step", Start: start, End: start + time.Second, Attributes: attrs{"dl.iteration": step}})
		}
		for run.id == "b" && len(spans) < 1000 {
			spans = append(spans, recordtest.Span{Name: "other", Start: began, End: began + 1})
		}
		for j := range spans {
			spans[j].Trace, spans[j].ID = uint64(i+1), uint64(j+1)
		}
		requests = append(requests, recordtest.Spans(resource, spans...), recordtest.Logs(resource, recordtest.Event{Name: "event", At: began + time.Second}))
	}
	return twostores.Requests(requests...)
}

// watched is a snapshot that notes the runs whose records are read through it.
type watched struct {
	record.Source
	all []*runs.Run

	mu   sync.Mutex
	read map[string]bool
}

func (w *watched) Scan(ctx context.Context, query record.Query, visit func(*record.Block) error) error {
	w.mu.Lock()
	for _, run := range w.all {
		if slices.Contains(query.Processes, run.Processes[0].ID) {
			w.read[run.ID] = true
		}
	}
	w.mu.Unlock()
	return w.Source.Scan(ctx, query, visit)
}

func (w *watched) ParquetFiles(ctx context.Context, signal record.Signal, dir string) ([]string, error) {
	for _, run := range w.all {
		w.read[run.ID] = true
	}
	return w.Source.(foldersql.Snapshot).ParquetFiles(ctx, signal, dir)
}

// ask returns a query's rows in order, and the runs that were read for it.
func (w *watched) ask(t *testing.T, db database, query string) (rows []string, read string, err error) {
	t.Helper()
	w.read = map[string]bool{}
	rows, err = ask(t, db, query)
	slices.Sort(rows)
	return rows, strings.Join(slices.Sorted(maps.Keys(w.read)), " "), err
}

// readCase is a query, and the runs that are read for it.
type readCase struct{ read, query string }

var readsInBoth = []readCase{
	{"a", "SELECT * FROM steps WHERE run = 'a'"},
	{"a", "SELECT step FROM steps WHERE 'a' = run ORDER BY step LIMIT 1"},
	{"a c", "SELECT run, count(*) AS steps FROM steps WHERE step > 0 AND (rank IS NOT NULL AND run IN ('a', 'c', 'none')) GROUP BY run ORDER BY steps"},
	{"a", "SELECT step FROM steps WHERE run IN ('a') AND (step = 0 OR step BETWEEN 1 AND 2) AND NOT step = 7 AND host LIKE 'b%'"},
	{"", "SELECT count(*) AS n FROM steps WHERE run = 'none'"},
	{"a", "SELECT steps.step FROM steps WHERE steps.run = 'a'"},
	{"a", "SELECT s.run AS run FROM steps s WHERE s.run = 'a'"},
	{"a", "WITH mine AS (SELECT * FROM steps WHERE run = 'a') SELECT x.step FROM mine x, mine y"},
	{"a c", "SELECT step FROM steps WHERE run = 'a' UNION ALL SELECT step FROM steps WHERE run = 'c'"},
	{"a c", "SELECT step FROM steps WHERE run = 'c' AND step IN (SELECT step FROM steps WHERE run = 'a')"},
	{"a c", "SELECT x.step FROM steps x JOIN steps y ON x.step = y.step WHERE x.run = 'a' AND y.run = 'c'"},
	{"A a", "SELECT s.step FROM logs l LEFT JOIN steps s ON l.rank = s.rank WHERE l.run = 'a' AND s.run = 'A'"},
	{"A a", "SELECT s.step FROM logs l FULL JOIN steps s USING (rank) WHERE l.run = 'a' AND s.run = 'A'"},
	{"a", "SELECT step, event FROM steps JOIN logs USING (run, rank) WHERE run = 'a'"},
	{"a", "SELECT step, event FROM steps FULL JOIN logs USING (run) WHERE run = 'a'"},
	{"a", "SELECT step, event FROM steps s RIGHT JOIN logs l USING (run) WHERE s.run = 'a'"},
	{"a", "SELECT step, n FROM steps, (SELECT 1 AS n) AS one WHERE run = 'a'"},

	{everyRun, "SELECT run FROM steps"},
	{everyRun, "SELECT run FROM steps WHERE run = 'a' OR step = 0"},
	{everyRun, "SELECT run FROM steps WHERE step = 0 OR step = 1 AND run = 'a'"},
	{everyRun, "SELECT run FROM steps WHERE run = 'a' AND step = 1 OR step = 0"},
	{everyRun, "SELECT run FROM steps WHERE NOT run = 'a'"},
	{everyRun, "SELECT run FROM steps WHERE NOT (run = 'a' AND step = 0)"},
	{everyRun, "SELECT run FROM steps WHERE run != 'a'"},
	{everyRun, "SELECT run FROM steps WHERE run >= 'a'"},
	{everyRun, "SELECT run FROM steps WHERE run NOT IN ('a', 'b')"},
	{everyRun, "SELECT run FROM steps WHERE (run = 'a') = false"},
	{everyRun, "SELECT run FROM steps WHERE true BETWEEN false AND (run = 'a')"},
	{everyRun, "SELECT run FROM steps WHERE CASE WHEN step = 0 AND run = 'a' AND true THEN false ELSE true END"},
	{everyRun, "SELECT run FROM steps WHERE lower(run) = 'a'"},
	{everyRun, "SELECT run FROM steps WHERE run = '' || 'a'"},
	{everyRun, "SELECT run FROM steps WHERE run IN ('a', host)"},
	{everyRun, "SELECT run FROM steps WHERE run IN (SELECT 'c')"},
	{everyRun, "SELECT run FROM steps WHERE host = 'a'"},
	{everyRun, "SELECT run FROM steps WHERE EXISTS (SELECT 1 FROM logs WHERE step = 0 AND run = 'a')"},
	{everyRun, "SELECT step, (SELECT count(*) FROM steps) AS n FROM steps WHERE run = 'a'"},
	{everyRun, "SELECT step FROM steps WHERE run = 'a' UNION ALL SELECT step FROM steps"},
	{everyRun, "SELECT step FROM steps UNION ALL SELECT rank FROM logs WHERE run = 'a'"},
	{everyRun, "SELECT n FROM (SELECT run, count(*) OVER () AS n FROM steps) AS t WHERE run = 'a'"},
	{everyRun, "SELECT y.run FROM steps x JOIN steps y ON x.step = y.step WHERE x.run = 'a'"},
	{everyRun, "SELECT l.run FROM steps s JOIN logs l USING (rank) WHERE s.run = 'a'"},
	{everyRun, "SELECT s.run FROM steps s LEFT JOIN logs l ON s.run = l.run AND s.run = 'a'"},
	{everyRun, "SELECT logs.run FROM steps AS logs JOIN logs AS steps USING (rank) WHERE steps.run = 'a'"},
	{everyRun, "SELECT step FROM steps s JOIN (SELECT 'a' AS run) AS t ON true WHERE t.run = 'a'"},
	{everyRun, "WITH steps AS (SELECT host AS run FROM logs) SELECT * FROM steps WHERE run = 'a'"},
	{everyRun, "WITH logs AS (SELECT 'a' AS run) SELECT step FROM logs JOIN steps USING (run) WHERE logs.run = 'a'"},
	{everyRun, "SELECT count(*) AS n FROM steps s ASOF JOIN logs l ON s.rank = l.rank AND s.start_time >= l.time WHERE s.run = 'A' AND l.run = 'a'"},
}

var readsInDuckDB = []readCase{
	{"a", `FROM Steps AS S WHERE s."RUN" = 'a'`},
	{"a", "SELECT host AS run FROM steps WHERE run = 'a'"},
	{"a", "SELECT step FROM steps, range(2) WHERE run = 'a'"},
	{"a", "SELECT {'run': 'a'} AS s FROM steps s, (SELECT {'run': 'a'} AS s) WHERE s.run = 'a'"},
	{"a c", "SELECT * FROM spans WHERE run IN ('a', 'c')"},
	{"a", "SELECT name, step FROM spans JOIN steps USING (run, start_time) WHERE run = 'a'"},
	{"", "SELECT column_name FROM (DESCRIBE spans)"},
	{"", "SELECT name FROM (SHOW TABLES)"},

	{everyRun, "SELECT count(*) FROM spans WHERE run = 'b'"},
	{everyRun, "SELECT count FROM (SUMMARIZE steps)"},
	{everyRun, "SELECT run FROM steps WHERE run COLLATE NOCASE = 'a'"},
	{everyRun, "SELECT run FROM steps WHERE run = 'a' COLLATE NOCASE"},
	{everyRun, "SELECT run FROM steps WHERE run IN ('c', 'a' COLLATE NOCASE)"},
	{everyRun, "SELECT step FROM (SELECT 'a' COLLATE NOCASE AS run) JOIN steps USING (run) WHERE run = 'a'"},
	{everyRun, "SELECT step FROM steps RIGHT JOIN (SELECT 'a' COLLATE NOCASE AS run) USING (run) WHERE run = 'a'"},
	{everyRun, "SELECT step FROM steps NATURAL RIGHT JOIN (SELECT 'a' COLLATE NOCASE AS run) WHERE run = 'a'"},
	{everyRun, "SELECT step FROM steps, logs x JOIN logs y USING (run) WHERE run = 'a'"},
	{everyRun, "SELECT id FROM steps AS s(id, rank, run) WHERE run = 'a'"},
	{everyRun, "SELECT count(*) FROM logs l ANTI JOIN steps s ON l.host = s.run WHERE run = 'a'"},
	{everyRun, "SELECT count(*) FROM steps s POSITIONAL JOIN range(3) WHERE s.run = 'c' AND range IS NOT NULL"},
	{everyRun, "SELECT count(*) < 9 FROM steps WHERE run = 'a' USING SAMPLE 2"},
	{everyRun, "SELECT count(*) < 9 FROM steps TABLESAMPLE 2 WHERE run = 'a'"},
	{everyRun, "SELECT (SELECT count(*) FROM logs WHERE s.run = 'a') FROM steps s WHERE s.run = 'a'"},
	{everyRun, `SELECT (SELECT count(*) FROM logs "É" WHERE "é".run = 'a') FROM steps "é" WHERE run = 'a'`},
}

var readsInClickHouse = []readCase{
	{"a", "SELECT step, n FROM steps ARRAY JOIN [1, 2] AS n WHERE `run` = 'a'"},
	{"a", "SELECT step FROM steps ALL INNER JOIN numbers(2) AS n ON step = toInt64(number) WHERE run = 'a'"},

	{everyRun, "SELECT host AS run, step FROM steps WHERE run = 'a'"},
	{everyRun, "SELECT step FROM steps WHERE run = 'a' ORDER BY host AS run"},
	{everyRun, "WITH 'a' AS run SELECT * FROM (SELECT step FROM steps WHERE run = 'a')"},
	{everyRun, "SELECT step FROM steps ARRAY JOIN ['a'] AS run WHERE run = 'a'"},
	{everyRun, "SELECT step, CAST(tuple('a'), 'Tuple(run String)') AS s FROM steps AS s WHERE s.run = 'a'"},
	{everyRun, "SELECT step, 'a' AS `s.run` FROM steps AS s WHERE s.run = 'a'"},
	{everyRun, "SELECT step FROM values('n UInt8, s Tuple(run String)', (1, tuple('a'))) AS v CROSS JOIN steps AS s WHERE s.run = 'a'"},
	{everyRun, "SELECT t.run FROM steps AS s JOIN s AS t USING (step) WHERE s.run = 'a'"},
	{everyRun, "SELECT count() FROM steps AS x JOIN steps USING (step) WHERE steps.run = 'a' AND x.run IN ('a', 'c')"},
	{everyRun, "WITH t(run) AS (SELECT host FROM steps WHERE run = 'a') SELECT * FROM t"},
	{everyRun, "SELECT * FROM (SELECT host FROM steps WHERE run = 'a') AS t(run)"},
	{everyRun, "SELECT step FROM logs JOIN steps ON logs.rank = steps.rank WHERE run = 'a'"},
	{everyRun, "SELECT count() FROM logs l LEFT JOIN steps s ON l.host = s.run WHERE l.run = 'a' AND s.run = ''"},
	{everyRun, "SELECT count() FROM logs l LEFT ANTI JOIN steps s ON l.host = s.run WHERE l.run = 'a' AND s.run = 'c'"},
	{everyRun, "SELECT count() FROM logs l ANY LEFT JOIN steps s USING (rank) WHERE l.run = 'a' AND s.run = 'c'"},
	{everyRun, "SELECT count() FROM steps s PASTE JOIN numbers(3) AS n WHERE s.run = 'c'"},
	{everyRun, "SELECT run FROM steps WHERE run = 'a' ? true : step = 0"},
}

func TestAViewIsMadeOnlyForTheRunsThatAQueryCanRead(t *testing.T) {
	pair := twostores.Load(t, engine.URL(t), fourRuns())
	t.Run("DuckDB", func(t *testing.T) {
		source := &watched{Source: pair.Embedded, all: pair.Runs}
		testReads(t, source, folder{source}, slices.Concat(readsInBoth, readsInDuckDB))

		// A bare run is taken to be the first table's, which would be wrong if DuckDB fell back on an alias or an outer query.
		const query = "SELECT (SELECT 'a' AS run FROM steps, logs WHERE run = 'a' LIMIT 1) FROM (SELECT 'a' AS run)"
		if got, err := ask(t, folder{pair.Embedded}, query); err == nil || !strings.Contains(err.Error(), "Ambiguous") {
			t.Errorf("%s gives %s, %v", query, got, err)
		}
	})
	t.Run("ClickHouse", func(t *testing.T) {
		source := &watched{Source: pair.ClickHouse, all: pair.Runs}
		db, err := clickhousesql.Open(t.Context(), pair.ClickHouse.Records, source, dialect.Builtin())
		check(t, err)
		defer db.Close()
		testReads(t, source, db, slices.Concat(readsInBoth, readsInClickHouse))

		// The server reads the spans itself, of the processes that it is sent.
		const query = "SELECT count() AS spans, (SELECT count() FROM steplens_processes) AS sent FROM spans WHERE run IN ('a', 'c')"
		if got, err := ask(t, db, query); err != nil || got[0] != `{"spans": 6, "sent": 2}` {
			t.Errorf("%s gives %s, %v", query, got, err)
		}
	})
}

func testReads(t *testing.T, source *watched, db database, cases []readCase) {
	for _, c := range cases {
		// A use of each view without a filter has them made for all runs, though nothing reads it.
		want, read, err := source.ask(t, db, "WITH unused AS (SELECT 1 FROM steps, logs, spans) SELECT * FROM ("+c.query+")")
		if err != nil || len(want) == 0 || read != everyRun {
			t.Errorf("%s\nwith whole views gives %s from the runs %q, %v", c.query, want, read, err)
			continue
		}
		if got, read, err := source.ask(t, db, c.query); err != nil || !slices.Equal(got, want) || read != c.read {
			t.Errorf("%s\ngives %s from the runs %q, %v\n want %s from the runs %q", c.query, got, read, err, want, c.read)
		}
	}
}
