package views_test

import (
	"bytes"
	"math"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/parquet-go/parquet-go"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/query/views"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/runs"
)

func inputOf(t *testing.T, run string, requests ...record.Request) views.Input {
	t.Helper()
	in := views.Input{Source: recordtest.Load(requests...), Dialect: dialect.Builtin()}
	found, err := runs.Find(t.Context(), in.Source, in.Dialect, run)
	check(t, err)
	in.Runs = append(in.Runs, found)
	return in
}

func TestParquetHasOneRunWithItsColumnsInOrder(t *testing.T) {
	in := inputOf(t, "wanted",
		recordtest.Spans(recordtest.Attributes{"run.id": "wanted", "dl.rank": 0},
			recordtest.Span{Name: "whole", Start: 1500, End: 1500 + 2.5e9, Attributes: recordtest.Attributes{"n": 7}},
			recordtest.Span{Name: "backwards", End: -1}),
		recordtest.Spans(recordtest.Attributes{"run.id": "other"}, recordtest.Span{Name: "elsewhere"}))
	var written bytes.Buffer
	check(t, views.Spans.WriteParquet(t.Context(), &written, in))

	type span struct {
		Run        string    `parquet:"run,optional"`
		Name       string    `parquet:"name,optional"`
		Rank       *int64    `parquet:"rank,optional"`
		Start      time.Time `parquet:"start_time,optional,timestamp(microsecond:local)"`
		Seconds    *float64  `parquet:"duration_seconds,optional"`
		Attributes string    `parquet:"attributes,optional"`
	}
	file := bytes.NewReader(written.Bytes())
	got, err := parquet.Read[span](file, file.Size())
	check(t, err)
	want := []span{
		{"wanted", "whole", new(int64(0)), recordtest.Epoch.Add(time.Microsecond), new(2.5), `{"n":7}`},
		{"wanted", "backwards", new(int64(0)), recordtest.Epoch, nil, `{}`},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	opened, err := parquet.OpenFile(file, file.Size())
	check(t, err)
	for i, field := range opened.Schema().Fields() {
		if want := views.Spans.Columns[i].Name; field.Name() != want {
			t.Errorf("column %d is %s, want %s", i, field.Name(), want)
		}
	}
}

func TestACountThatWrappedOrWasNotRecordedIsUnknown(t *testing.T) {
	const notRecorded = uint32(metricspb.DataPointFlags_DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK)
	points := []*metricspb.HistogramDataPoint{{Count: math.MaxInt64}, {Count: math.MaxInt64 + 1}, {Flags: notRecorded}}
	var data metricspb.MetricsData
	check(t, proto.Unmarshal(recordtest.Gauge(recordtest.Attributes{"run.id": "job"}, "latency", 0, 0).Proto, &data))
	data.ResourceMetrics[0].ScopeMetrics[0].Metrics[0].Data = &metricspb.Metric_Histogram{Histogram: &metricspb.Histogram{DataPoints: points}}
	encoded, err := proto.Marshal(&data)
	check(t, err)

	const countColumn = 10
	var counts []any
	metrics, _ := views.Find("metrics")
	check(t, metrics.Each(t.Context(), inputOf(t, "job", record.Request{Signal: record.Metrics, Proto: encoded}), func(row []any) error {
		counts = append(counts, row[countColumn])
		return nil
	}))
	if diff := cmp.Diff([]any{int64(math.MaxInt64), nil, nil}, counts); diff != "" {
		t.Error(diff)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
