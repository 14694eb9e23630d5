package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/testkit"
)

// callGateway makes a request that must succeed, and returns the reply's body. The header is a name and a value.
func callGateway(t *testing.T, url, body string, header [2]string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set(header[0], header[1])
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err != nil || reply.StatusCode != http.StatusOK {
		t.Fatalf("POST %s: %d %s (%v)", url, reply.StatusCode, text, err)
	}
	return string(text)
}

func TestGatewayTracesMessagesOfLlamaCpp(t *testing.T) {
	t.Parallel()
	startLlama := llamaServers(t)
	server := testkit.Serve(t)
	gateway := startGateway(t, exportTo(server.GRPC), "--upstream", startLlama(t).url, startLlama(t).url, "--token", "sesame", "--record-content")
	const request = `{"model":"tiny","max_tokens":8,"stream":%v,"messages":[{"role":"user","content":"a private question"}]}`
	key := [2]string{"X-Api-Key", "sesame"}
	messages := gateway.url + "/rollouts/r/v1/messages"
	for _, stream := range []bool{false, true, true} {
		callGateway(t, messages, fmt.Sprintf(request, stream), key)
	}
	counted := callGateway(t, messages+"/count_tokens", fmt.Sprintf(request, false), key)
	gateway.await(`POST "/v1/messages/count_tokens" is passed on, but not traced`)
	gateway.finish()

	run := server.Report(t)
	s := run.Serving
	got := fmt.Sprintf(`%d requests on %d, %d errors, %d ttft, %d at length, %d out, {"input_tokens":%d}`,
		s.Requests, len(s.Replicas), s.Errors, s.TTFT.Count, s.FinishReasons["length"], s.OutputTokens, s.InputTokens/3)
	if want := "3 requests on 1, 0 errors, 2 ttft, 3 at length, 24 out, " + counted; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if exported := testkit.Run(t, "export", "--data", server.Data, run.ID); !bytes.Contains(exported, []byte("a private question")) ||
		bytes.Contains(exported, []byte("sesame")) {
		t.Errorf("want the prompt, and not the token:\n%s", exported)
	}
}

func TestGatewayCountsCallsThatWereNotSampled(t *testing.T) {
	t.Parallel()
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		parent := r.Header.Get("Traceparent")
		fmt.Fprint(w, parent[strings.LastIndex(parent, "-"):])
	}))
	defer upstream.Close()
	for sampler, want := range map[string]string{
		"": "2 requests, flags -00-01", "always_on": "2 requests, flags -01-01", "parentbased_always_on": "1 requests, flags -00-01",
	} {
		server := testkit.Serve(t)
		gateway := startGateway(t, append(exportTo(server.GRPC), "OTEL_TRACES_SAMPLER="+sampler), "--upstream", upstream.URL)
		var passed string
		for _, flags := range []string{"00", "01"} {
			passed += callGateway(t, gateway.url+"/v1/completions", "{}",
				[2]string{"Traceparent", "00-0af7651916cd43dd8448eb211c8031" + flags + "-b7ad6b7169203331-" + flags})
		}
		gateway.finish()
		if got := fmt.Sprintf("%d requests, flags %s", server.Report(t).Serving.Requests, passed); got != want {
			t.Errorf("with the sampler %q: got %s, want %s", sampler, got, want)
		}
	}
}
