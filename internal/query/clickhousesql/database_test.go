package clickhousesql_test

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/parquet-go/parquet-go"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/query/clickhousesql"
	"github.com/steplens/steplens/internal/query/foldersql"
	"github.com/steplens/steplens/internal/query/views"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/report/terminal"
	"github.com/steplens/steplens/internal/testkit/engine"
	"github.com/steplens/steplens/internal/testkit/twostores"
)

var full = flag.Bool("full", false, "compare the views of every capture")

func TestMain(m *testing.M) { goleak.VerifyTestMain(engine.Stopping(m)) }

type attrs = recordtest.Attributes

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, url string, fills ...twostores.Fill) (*clickhousesql.DB, twostores.Pair) {
	t.Helper()
	pair := twostores.Load(t, url, fills...)
	db, err := clickhousesql.Open(t.Context(), pair.ClickHouse.Records, pair.ClickHouse, dialect.Builtin())
	check(t, err)
	t.Cleanup(db.Close)
	return db, pair
}

type database interface {
	Query(ctx context.Context, query string, header func([]string) error, row func([]any) error) error
}

// folder is the database of a data folder.
type folder struct{ snapshot foldersql.Snapshot }

func (f folder) Query(ctx context.Context, query string, header func([]string) error, row func([]any) error) error {
	return foldersql.Query(ctx, f.snapshot, dialect.Builtin(), query, header, row)
}

// ask returns a query's rows as --format json writes them, one to a line.
func ask(t *testing.T, db database, query string) ([]string, error) {
	t.Helper()
	var out bytes.Buffer
	rows := terminal.NewJSON(&out)
	if err := db.Query(t.Context(), query, rows.Header, rows.Row); err != nil {
		return nil, err
	}
	check(t, rows.Close())
	var objects []json.RawMessage
	check(t, json.Unmarshal(out.Bytes(), &objects))
	lines := make([]string, len(objects))
	for i, object := range objects {
		lines[i] = string(object)
	}
	return lines, nil
}

// oddSpans have a value of every kind, and times and ids of every fault.
func oddSpans(t *testing.T) record.Request {
	request := recordtest.Spans(attrs{"run.id": `it's \ odd`, "host.name": "h"},
		recordtest.Span{Name: "", End: -1},
		recordtest.Span{Trace: 1, ID: math.MaxUint64, Parent: 1, Name: "all", Start: 1999, End: time.Second, Error: "x", Attributes: attrs{
			"text": "a\"\\/<\x00\n\u2028é", "": "", "[": "[1]", "max": int64(math.MaxInt64), "min": int64(math.MinInt64), "yes": true, "no": false,
			"nan": math.NaN(), "inf": math.Inf(1), "-inf": math.Inf(-1), "-0": math.Copysign(0, -1), "whole": 100.0, "third": 1.0 / 3,
			"big": 1e21, "long": 1e20, "small": 1.5e-7, "least": 5e-324, "list": []string{"a", ""}, "none": []string{},
		}})
	var data tracepb.TracesData
	check(t, proto.Unmarshal(request.Proto, &data))
	scope := data.ResourceSpans[0].ScopeSpans[0]
	bytesOf := func(b ...byte) *commonpb.AnyValue {
		return &commonpb.AnyValue{Value: &commonpb.AnyValue_BytesValue{BytesValue: b}}
	}
	nested := &commonpb.KeyValueList{Values: []*commonpb.KeyValue{{Key: "in", Value: bytesOf(1)}}}
	scope.Spans[1].Attributes = append(scope.Spans[1].Attributes, []*commonpb.KeyValue{
		{Key: "bytes", Value: bytesOf(0xff, 0)}, {Key: "no bytes", Value: bytesOf()}, {Key: "empty"}, {Key: "yes", Value: bytesOf(2)},
		{Key: "map", Value: &commonpb.AnyValue{Value: &commonpb.AnyValue_KvlistValue{KvlistValue: nested}}},
	}...)
	scope.Spans = append(scope.Spans, &tracepb.Span{Name: "no times", Status: &tracepb.Status{Code: tracepb.Status_STATUS_CODE_OK}},
		&tracepb.Span{Name: "wrapped", StartTimeUnixNano: math.MaxUint64, EndTimeUnixNano: 5},
		&tracepb.Span{Name: "the last instant", StartTimeUnixNano: math.MaxInt64, Status: &tracepb.Status{Code: 9}})
	encoded, err := proto.Marshal(&data)
	check(t, err)
	return record.Request{Signal: record.Traces, Proto: encoded}
}

// everyJob has rows for steps, rollouts and requests, with all their columns and with the fewest.
func everyJob() record.Request {
	spans := []recordtest.Span{
		{Name: "step", Attributes: attrs{"dl.iteration": 1}},
		{Name: "rollout", Error: "no answer", Attributes: attrs{
			"steplens.rollout.id": "first", "steplens.rollout.step": 3, "steplens.rollout.group": 1, "steplens.rollout.reward": 0.1,
			"steplens.rollout.task": "sums", "steplens.rollout.model_step": 2, "gen_ai.usage.input_tokens": 5,
		}},
		{Name: "tool", Attributes: attrs{"steplens.rollout.id": 2}},
		{Name: "llm_request", Attributes: attrs{
			"gen_ai.request.model": "m", "gen_ai.latency.time_to_first_token": 0.1, "gen_ai.latency.time_in_queue": 0.01,
			"gen_ai.usage.output_tokens": 3, "gen_ai.response.finish_reasons": []string{"stop"},
		}},
		{Name: "llm_request", Error: "refused"},
	}
	for i := range spans {
		s := &spans[i]
		s.Trace = uint64(i + 1)
		s.ID = 1
		s.Start = time.Duration(i)*time.Second + 999
		s.End = s.Start + time.Second/3
	}
	forward := recordtest.Span{Trace: 1, ID: 2, Parent: 1, Name: "forward", Start: time.Millisecond, End: time.Second / 10}
	return recordtest.Spans(attrs{"run.id": "every job", "dl.rank": 0, "service.instance.id": "replica"}, append(spans, forward)...)
}

func TestEveryViewIsTheSameInBothStores(t *testing.T) {
	captures := "file-mixed-signals"
	if *full {
		captures = "*-*"
	}
	db, pair := open(t, engine.ShardedURL(t), twostores.Requests(oddSpans(t), oddSpans(t), everyJob()), twostores.Captures(captures))
	duck := folder{pair.Embedded}

	queries := []string{
		"SELECT run, count(*) AS n FROM spans WHERE run = 'three-signals' OR run LIKE 'it%' GROUP BY run",
		"SELECT count(*) AS n FROM spans WHERE run != 'three-signals'",
		"SELECT s.rank AS r, count(*) AS n FROM spans AS s JOIN steps AS t ON s.run = t.run AND s.start_time = t.start_time GROUP BY s.rank",
	}
	for _, view := range views.All {
		queries = append(queries, "SELECT * FROM "+view.Name)
		if !*full && view.Name != views.Spans.Name {
			continue // The others' rows are those that the query gives.
		}
		var files [2]bytes.Buffer
		for i, source := range []record.Source{pair.Embedded, pair.ClickHouse} {
			check(t, view.WriteParquet(t.Context(), &files[i], views.Input{Source: source, Runs: pair.Runs, Dialect: dialect.Builtin()}))
		}
		if diff := cmp.Diff(parquetRows(t, files[0].Bytes()), parquetRows(t, files[1].Bytes())); diff != "" {
			t.Errorf("%s as Parquet (-embedded +ClickHouse):\n%.3000s", view.Name, diff)
		}
	}
	for _, query := range queries {
		want, err := ask(t, duck, query)
		check(t, err)
		got, err := ask(t, db, query)
		check(t, err)
		slices.Sort(want)
		slices.Sort(got)
		if len(want) == 0 || !slices.Equal(want, got) {
			t.Errorf("%s gives %d rows (-embedded +ClickHouse):\n%.3000s", query, len(want), cmp.Diff(want, got))
		}
	}
}

func parquetRows(t *testing.T, file []byte) (lines []string) {
	rows, err := parquet.Read[any](bytes.NewReader(file), int64(len(file)))
	check(t, err)
	for _, row := range rows {
		lines = append(lines, fmt.Sprint(row))
	}
	slices.Sort(lines)
	return lines
}

func twoRuns() twostores.Fill {
	return twostores.Requests(
		recordtest.Spans(attrs{"run.id": "a"}, recordtest.Span{Name: "one", End: time.Second, Attributes: attrs{"dl.loss": 2.5}}),
		recordtest.Spans(attrs{"run.id": "b"}, recordtest.Span{Name: "two"}, recordtest.Span{Name: "three"}))
}

func TestOneServer(t *testing.T) {
	db, pair := open(t, engine.URL(t), twoRuns())
	t.Run("Queries", func(t *testing.T) { testQueries(t, db) })
	t.Run("Types", func(t *testing.T) { testTypes(t, db) })
	t.Run("AQueryChangesNothingAndReadsOnlyTheViews", func(t *testing.T) { testGuard(t, db, pair) })
}

func testQueries(t *testing.T, db *clickhousesql.DB) {
	for query, want := range map[string]string{
		"select name from spans order by name desc limit 2; -- the last":                                `{"name": "two"} {"name": "three"}`,
		"WITH r AS (SELECT * FROM spans WHERE run = 'b') SELECT count() FROM r":                         `{"count()": 2}`,
		"SELECT JSONExtractFloat(attributes, 'dl.loss') AS loss, attributes FROM spans WHERE run = 'a'": `{"loss": 2.5, "attributes": {"dl.loss":2.5}}`,
		"SELECT count() AS records FROM logs ORDER BY records":                                          `{"records": 0}`,
		"SELECT 'file(' AS `url(`, format('{}?', number) AS f FROM numbers(1)":                          `{"url(": "file(", "f": "0?"}`,
		"SELECT name FROM spans WHERE false":                                                            ``,
		"SELECT 1, 1":                                                                                   `{"1": 1, "1_1": 1}`,
		"SELECT run, count() AS n FROM spans GROUP BY run WITH TOTALS ORDER BY run":                     `{"run": "a", "n": 1} {"run": "b", "n": 2} {"run": "", "n": 3}`,
		"show tables": `{"name": "spans"} {"name": "steps"} {"name": "rollouts"} {"name": "requests"} {"name": "metrics"} {"name": "logs"}`,
		"DESC (SELECT run, step, start_time FROM steps)": `{"name": "run", "type": "String"} {"name": "step", "type": "Nullable(Int64)"} ` +
			`{"name": "start_time", "type": "Nullable(DateTime64(6, 'UTC'))"}`,
	} {
		if got, err := ask(t, db, query); err != nil || strings.Join(got, " ") != want {
			t.Errorf("%s\ngives %s, %v\n want %s", query, got, err, want)
		}
	}
	for _, view := range views.All {
		got, err := ask(t, db, "DESCRIBE "+view.Name)
		if !slices.EqualFunc(got, view.Columns, func(line string, c views.Column) bool { return strings.HasPrefix(line, `{"name": "`+c.Name+`"`) }) {
			t.Errorf("DESCRIBE %s gives %s, %v", view.Name, got, err)
		}
	}
}

func testTypes(t *testing.T, db *clickhousesql.DB) {
	cases := [][2]string{
		{"NULL", `null`}, {"toNullable(true)", `true`}, {"toLowCardinality(nullIf('a', 'a'))", `null`},
		{"toFloat32(0.1)", `0.1`}, {"-1 / 0", `"-Infinity"`}, {"toUInt64(-1)", `18446744073709551615`},
		{"toInt128('-170141183460469231731687303715884105728')", `-170141183460469231731687303715884105728`}, {"toDecimal64('1.25', 3)", `1.25`},
		{"toDate('2026-01-02')", `"2026-01-02"`}, {"toDateTime('2026-01-02 09:00:00', 'Asia/Tokyo')", `"2026-01-02T00:00:00Z"`},
		{"INTERVAL 90 SECOND", `90`}, {`'\xff'`, `"ff"`}, {"toFixedString('ab', 2)", `"ab"`}, {"CAST('a', 'Enum(\\'a\\' = 1)')", `"a"`},
		{"toUUID('61f0c404-5cb3-11e7-907b-a6006ad3dba0')", `"61f0c404-5cb3-11e7-907b-a6006ad3dba0"`}, {"toIPv4('127.0.0.1')", `"127.0.0.1"`},
		{"[1, NULL]", `[1,null]`}, {"[1, 2]", `[1,2]`}, {"[]", `[]`}, {"(1, 'a', [nan])", `[1,"a",["NaN"]]`},
		{"CAST((1, 2), 'Tuple(a Int8, b Int8)')", `{"a":1,"b":2}`}, {"map(1, [2])", `{"1":[2]}`},
		{"CAST(7, 'Dynamic')", `7`}, {`CAST('{"a": {"b": 1}}', 'JSON')`, `{"a":{"b":1}}`},
	}
	for _, c := range cases {
		if got, err := ask(t, db, "SELECT "+c[0]+" AS v"); err != nil || got[0] != `{"v": `+c[1]+`}` {
			t.Errorf("%s gives %s, %v; want %s", c[0], got, err, c[1])
		}
	}
}

func testGuard(t *testing.T, db *clickhousesql.DB, pair twostores.Pair) {
	private := filepath.Join(t.TempDir(), "private.csv")
	out := filepath.Join(t.TempDir(), "out.csv")
	check(t, os.WriteFile(private, []byte("secret\n"), 0o600))
	own := pair.ClickHouse.Records.Conn
	fill := strings.NewReplacer("PRIVATE", private, "OUT.", out, "DB", own.Database, "HOST", own.Hosts[0]).Replace
	for query, want := range map[string]string{
		"TRUNCATE TABLE records":                                       "give one SELECT",
		"INSERT INTO FUNCTION file('OUT.') SELECT 1":                   "give one SELECT",
		"SET readonly = 0":                                             "give one SELECT",
		"EXPLAIN SELECT 1":                                             "give one SELECT",
		"SELECT 1; DROP TABLE records":                                 "Multi-statements",
		"SELECT 1) PARALLEL WITH DROP TABLE records --":                "Syntax error",
		"SELECT 1 PARALLEL WITH DROP TABLE records":                    "Syntax error",
		"SELECT 1 INTO OUTFILE 'OUT.'":                                 "OUTFILE is not allowed",
		"SELECT 1 format CSV":                                          "FORMAT is not allowed",
		"SELECT * FROM (SELECT 1 settings readonly = 0)":               "SETTINGS is not allowed",
		`SELECT "file" /* */ ('PRIVATE')`:                              "file() is not allowed",
		"SELECT * APPLY file FROM (SELECT 'PRIVATE')":                  "file() is not allowed",
		"SELECT arrayMap(file, ['PRIVATE'])":                           "file() is not allowed",
		"DESCRIBE file('PRIVATE')":                                     "file() is not allowed",
		"SELECT * FROM 'PRIVATE'":                                      "Unknown table",
		"SELECT 1 IN (SELECT * FROM url('http://HOST', LineAsString))": "url() is not allowed",
		"SELECT * FROM remote('HOST', 'DB.records')":                   "remote() is not allowed",
		"SELECT * FROM merge('records')":                               "merge() is not allowed",
		"SELECT * FROM records":                                        "the table records is not allowed",
		"SELECT * FROM spans, notes":                                   "the table notes is not allowed",
		"WITH notes AS (SELECT * FROM notes) SELECT * FROM notes":      "the table notes is not allowed",
		"SELECT * FROM `DB` . notes":                                   "the database DB is not allowed",
		"SELECT 0 IN system.one":                                       "the database system is not allowed",
		"SELECT names FROM spans":                                      "Maybe you meant",
	} {
		got, err := ask(t, db, fill(query))
		if err == nil || !strings.Contains(err.Error(), fill(want)) || strings.Contains(err.Error(), "steplens_processes") {
			t.Errorf("%s gives %s, %v; want an error with %q", query, got, err, want)
		}
	}
	if _, err := os.Stat(out); err == nil {
		t.Error("a file was written")
	}
	if got, err := ask(t, db, "SELECT count() AS n, getSetting('readonly') AS readonly FROM spans"); err != nil || got[0] != `{"n": 3, "readonly": 1}` {
		t.Errorf("afterwards there is %s, %v", got, err)
	}
}
