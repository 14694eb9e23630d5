package steplens_test

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/internal/instrument/spantest"
)

// Dashboards depend on these names and kinds.
func TestMetricNames(t *testing.T) {
	collect := spantest.RecordMetrics(t)
	for _, set := range []any{steplens.TrainingMetrics, steplens.RLMetrics, steplens.GymMetrics, steplens.InferenceMetrics} {
		for _, field := range reflect.ValueOf(set).Fields() {
			record := field.MethodByName("Record")
			record.Call([]reflect.Value{reflect.ValueOf(t.Context()), reflect.Zero(record.Type().In(1))})
		}
	}
	got := map[string][]string{}
	metrics := collect()
	for _, name := range slices.Sorted(maps.Keys(metrics)) {
		kind, _, _ := strings.Cut(reflect.TypeOf(metrics[name].Data).Name(), "[")
		got[kind] = append(got[kind], name)
	}
	want := map[string][]string{
		"Sum": {"dl.skipped_steps"},
		"Gauge": strings.Fields(`dl.gpu.memory_bytes dl.gpu.utilization dl.grad_norm dl.learning_rate dl.loss
			dl.throughput_tflops dl.throughput_tokens_per_sec gym.servers.active gym.verify.success_rate
			rl.entropy rl.grad_norm rl.kl_divergence rl.learning_rate rl.policy_loss rl.response_length.mean
			rl.reward.mean rl.throughput.tokens_per_sec rl.value_loss`),
		"Histogram": strings.Fields(`dl.step.duration_ms gen_ai.client.token.usage gen_ai.server.request.duration
			gen_ai.server.time_per_output_token gen_ai.server.time_to_first_token gym.rollout.duration_ms
			gym.server.request_duration_ms gym.verify.duration_ms rl.generation.duration_ms rl.rollout.duration_ms`),
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("metrics (-want +got):\n%s", diff)
	}
}

func TestMetricValuesAndUnits(t *testing.T) {
	ctx := t.Context()
	steplens.TrainingMetrics.SkippedSteps.Record(ctx, 100) // before there is a provider
	collect := spantest.RecordMetrics(t)
	for _, n := range []int{1, 2} {
		steplens.TrainingMetrics.SkippedSteps.Record(ctx, n, attribute.String("secret", "x"))
		steplens.TrainingMetrics.Loss.Record(ctx, float64(n))
	}
	steplens.RLMetrics.RolloutDuration.Record(ctx, 90*time.Second)
	steplens.InferenceMetrics.RequestDuration.Record(ctx, 1500*time.Millisecond)

	metrics := collect()
	skipped := metrics["dl.skipped_steps"].Data.(metricdata.Sum[float64]).DataPoints[0]
	spantest.Equal(t, skipped.Attributes.ToSlice(), spantest.Values{"secret": "[REDACTED]"})
	if loss := metrics["dl.loss"].Data.(metricdata.Gauge[float64]).DataPoints[0]; skipped.Value != 3 || loss.Value != 2 {
		t.Errorf("skipped %v, want 3; loss %v, want 2", skipped.Value, loss.Value)
	}
	for name, want := range map[string]struct {
		sum  float64
		unit string
	}{"rl.rollout.duration_ms": {90000, "ms"}, "gen_ai.server.request.duration": {1.5, "s"}} {
		point := metrics[name].Data.(metricdata.Histogram[float64]).DataPoints[0]
		if point.Sum != want.sum || metrics[name].Unit != want.unit || point.BucketCounts[len(point.Bounds)] != 0 {
			t.Errorf("%s: %v %s in buckets %v, want %v", name, point.Sum, metrics[name].Unit, point.BucketCounts, want)
		}
	}
}
