package e2e

import (
	"bytes"
	"fmt"
	"maps"
	"net/http/httptest"
	"syscall"
	"testing"

	"github.com/steplens/steplens/internal/gateway/trtllmtest"
	"github.com/steplens/steplens/internal/testkit"
)

// These drive the gateway with the official OpenAI client, and read the report.

func TestGatewayBeforeLlamaCpp(t *testing.T) {
	t.Parallel()
	startLlama := llamaServers(t)

	t.Run("every API", func(t *testing.T) {
		server := testkit.Serve(t)
		llama := startLlama(t)
		gateway := startGateway(t, exportTo(server.GRPC), "--upstream", llama.url, "--include-usage")
		openAIClient(t, "apis", gateway.url, llama.url)
		llama.await("cancel task")
		_ = llama.stop(syscall.SIGKILL)
		openAIClient(t, "dead", gateway.url)
		gateway.finish()

		run := server.Report(t)
		s := run.Serving
		// Of five streams, the one that was left has no token count.
		got := fmt.Sprintf("%s: %d requests, %d errors, %d ttft, %d tpot, %d tokens",
			run.ID, s.Requests, s.Errors, s.TTFT.Count, s.TPOT.Count, s.OutputTokens)
		if want := "steplens-gateway: 11 requests, 2 errors, 5 ttft, 4 tpot, 112 tokens"; got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
		if s.FinishReasons["length"] != 5 || s.FinishReasons["cancelled"] != 1 {
			t.Errorf("finish reasons: %v", s.FinishReasons)
		}
		if exported := testkit.Run(t, "export", "--data", server.Data, run.ID); bytes.Contains(exported, []byte("private")) {
			t.Errorf("a prompt or a key was recorded:\n%s", exported)
		}
	})

	t.Run("agents on two replicas", func(t *testing.T) {
		server := testkit.Serve(t)
		env := append(exportTo(server.HTTP), "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf", "STEPLENS_RUN_ID=agents")
		gateway := startGateway(t, env, "--upstream", startLlama(t).url, startLlama(t).url, "--include-usage", "--record-content")
		openAIClient(t, "agents", gateway.url)
		gateway.finish()

		run := server.Report(t, "agents")
		r := run.Rollouts
		if want := map[string]int{"completed": 1, "aborted": 1, "running": 1}; !maps.Equal(r.Status, want) || r.Steps != 1 || *r.MeanReward != 0.5 {
			t.Errorf("statuses %v in %d steps, with a mean reward of %v", r.Status, r.Steps, *r.MeanReward)
		}
		// The figures are those of the rollouts that ended. Each waited twice for a tool, 0.2 s or more.
		if a := r.Agents; a.Turns.Sum != 6 || a.ModelSeconds.Sum <= 0 || a.InferredToolSeconds.Sum < 0.7 || a.InferredTools["search"] == nil {
			t.Errorf("turns %v, model %v s, tools %v s: %v", a.Turns.Sum, a.ModelSeconds.Sum, a.InferredToolSeconds.Sum, a.InferredTools)
		}
		for _, rollout := range r.Latest {
			if len(rollout.Workers) != 1 || rollout.Turns != 3 {
				t.Errorf("rollout %s made %d turns on %v", rollout.ID, rollout.Turns, rollout.Workers)
			}
		}
		if run.Serving.Requests != 9 || len(run.Serving.Replicas) != 2 || len(r.Latest) == 0 {
			t.Errorf("%d requests on %d replicas, %d rollouts listed", run.Serving.Requests, len(run.Serving.Replicas), len(r.Latest))
		}
		if !bytes.Contains(testkit.Run(t, "export", "--data", server.Data, "agents"), []byte("a private question")) {
			t.Error("the prompts were not recorded")
		}
	})

	t.Run("the example's RL loop", func(t *testing.T) {
		server := testkit.Serve(t)
		gateway := startGateway(t, exportTo(server.GRPC), "--upstream", startLlama(t).url, "--include-usage")
		runScript(t, "examples/agents/loop.py", "--gateway", gateway.url)
		gateway.finish()
		if r := server.Report(t).Rollouts; r.Status["completed"] != 72 || r.Steps != 3 || r.Agents.Turns.Sum != 216 {
			t.Errorf("statuses %v in %d steps, with %v turns", r.Status, r.Steps, r.Agents.Turns.Sum)
		}
	})
}

func TestGatewayBeforePrefillAndDecode(t *testing.T) {
	t.Parallel()
	server := testkit.Serve(t)
	prefill := httptest.NewServer(trtllmtest.Worker{Key: "key"})
	decode := httptest.NewServer(trtllmtest.Worker{Key: "key"})
	defer prefill.Close()
	defer decode.Close()
	gateway := startGateway(t, append(exportTo(server.GRPC), "STEPLENS_WORKER_KEY=key"), "--prefill", prefill.URL, "--decode", decode.URL,
		"--include-usage")
	openAIClient(t, "two_legs", gateway.url)
	gateway.finish()
	if s := server.Report(t).Serving; s.Requests != 4 || s.Errors != 0 || s.OutputTokens != 8 || s.TTFT.Count != 2 || s.E2E.Count != 4 {
		t.Errorf("%+v", s)
	}
}
