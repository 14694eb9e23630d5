package e2e

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"slices"
	"strconv"
	"testing"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/internal/testkit"
	"github.com/steplens/steplens/telemetry"
)

func TestLibraryWorksWithRealNemoLens(t *testing.T) {
	t.Parallel()
	python, server := testkit.Python(t), testkit.Serve(t)
	tel, err := telemetry.Setup(t.Context(), telemetry.WithEnabled(true), telemetry.WithRank(0, 1),
		telemetry.WithRunID("mixed"), telemetry.WithSpanGroups("job"), telemetry.WithEndpoint(server.GRPC))
	if err != nil {
		t.Fatal(err)
	}
	defer tel.Shutdown(t.Context()) //nolint:errcheck // checked below, unless the test stops early

	ctx, before := steplens.Start(t.Context(), steplens.Job, "go.before")
	ctx, err = steplens.WithBaggage(ctx, "greeting", "grüezi,you")
	if err != nil {
		t.Fatal(err)
	}
	rates := []string{"0", "0.0001", "0.1", "0.3", "0.9999", "1"}
	peer := exec.CommandContext(ctx, python, append([]string{testkit.Path("e2e", "testdata", "nemo_lens_peer.py")}, rates...)...)
	peer.Env = steplens.InjectEnv(t.Context(), []string{
		"NEMO_LENS_ENABLED=1", "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf", "OTEL_EXPORTER_OTLP_ENDPOINT=" + server.HTTP,
	})
	peer.Stdin, peer.Stderr = bytes.NewReader(steplens.MarshalContext(ctx)), t.Output()
	output, err := peer.Output()
	var reply struct {
		Context string
		Sampled map[string][]int
	}
	if err != nil || json.Unmarshal(output, &reply) != nil {
		t.Fatalf("Python: %v\n%s", err, output)
	}
	back := steplens.UnmarshalContext(t.Context(), []byte(reply.Context))
	_, after := steplens.Start(back, steplens.Job, "go.after")
	after.End(nil)
	before.End(nil)
	if err := tel.Shutdown(t.Context()); err != nil {
		t.Fatal(err)
	}

	t.Run("one trace", func(t *testing.T) {
		if got := steplens.Baggage(back, "reply"); got != "grüezi,you!" {
			t.Errorf("the baggage came back as %q", got)
		}
		var chains []struct{ Run, First, Second, Third string }
		rows := testkit.Run(t, "sql", "--data", server.Data, "--format", "json", `
			SELECT a.run, a.name AS first, b.name AS second, c.name AS third FROM spans a
			JOIN spans b ON b.parent_span_id = a.span_id AND b.trace_id = a.trace_id AND b.run = a.run
			JOIN spans c ON c.parent_span_id = b.span_id AND c.trace_id = b.trace_id AND c.run = b.run`)
		if err := json.Unmarshal(rows, &chains); err != nil || len(chains) != 1 ||
			chains[0] != (struct{ Run, First, Second, Third string }{"mixed", "go.before", "python", "go.after"}) {
			t.Errorf("the server has %s (%v)", rows, err)
		}
	})
	t.Run("the same ranks are sampled", func(t *testing.T) {
		for _, text := range rates {
			rate, _ := strconv.ParseFloat(text, 64)
			var ours []int
			for rank := range 4096 {
				result := telemetry.RankSampler(rank, rate).ShouldSample(sdktrace.SamplingParameters{ParentContext: t.Context()})
				if result.Decision == sdktrace.RecordAndSample {
					ours = append(ours, rank)
				}
			}
			if theirs, asked := reply.Sampled[text]; !asked || !slices.Equal(ours, theirs) {
				t.Errorf("at the rate %s we choose %d ranks and nemo-lens %d, or other ones", text, len(ours), len(theirs))
			}
		}
	})
}
