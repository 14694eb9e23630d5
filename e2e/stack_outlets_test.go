package e2e

import (
	"encoding/pem"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/steplens/steplens/internal/testkit"
)

func TestWebhookPostsALiveHangOnceAndNothingOld(t *testing.T) {
	t.Parallel()
	slack, messages := fakeSlack(t)
	data, flags := t.TempDir(), []string{"--webhook", slack.URL + "/secret", captureFolder("train-gc-pauses")}
	testkit.Run(t, "import", "--data", data, captureFolder("rl-long-tail"))
	// Each start of the server must post exactly one finding. A wrong one would be due no later, and so would show as a
	// second message.
	for _, life := range []struct{ capture, want string }{{"train-hang", "Rank 6 (node-b) stopped the job"}, {"why-vllm-kv", "queueing in run"}} {
		server := testkit.ServeData(t, data, flags...)
		job := exporterSink{t: t, server: server}
		if life.capture != "train-hang" {
			_, _ = job.Ingest(t.Context(), oneMoreHeartbeat(t, "train-hang"))
		}
		job.replay(life.capture)
		pollUntil(t, "a finding is posted", func() bool {
			return sumOfSeries(t, server, "steplens_webhook_findings_total") > 0 && sumOfSeries(t, server, "steplens_webhook_waiting") == 0
		})
		if hangs := sumOfSeries(t, server, `steplens_run_finding{kind="hang"`); hangs != 1 {
			t.Errorf("with %s, %d live runs hang, want 1", life.capture, hangs)
		}
		if err := server.Stop(syscall.SIGTERM); err != nil || strings.Contains(server.Output(), "secret") {
			t.Errorf("%v\n%s", err, server.Output())
		}
		if got := <-messages; !strings.Contains(got, life.want) || len(messages) > 0 {
			t.Fatalf("got %d more messages after this, which should have %q:\n%s", len(messages), life.want, got)
		}
	}
}

func TestForwardPassesEverythingOnOnce(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"https", "grpc"} {
		backEnd := testkit.Serve(t, "--token", "sesame")
		flags := []string{"--forward-header", "Authorization=Bearer sesame", captureFolder("file-mixed-signals")}
		if protocol == "grpc" {
			flags = append(flags, "--forward", strings.Replace(backEnd.GRPC, "http", "grpc", 1))
		} else {
			target, _ := url.Parse(backEnd.HTTP)
			front := httptest.NewTLSServer(httputil.NewSingleHostReverseProxy(target))
			authority := filepath.Join(t.TempDir(), "ca.pem")
			defer front.Close()
			certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})
			if err := os.WriteFile(authority, certificate, 0o666); err != nil {
				t.Fatal(err)
			}
			flags = append(flags, "--forward", front.URL, "--forward-ca", authority)
		}
		data := t.TempDir()
		for range 2 {
			server := testkit.ServeData(t, data, flags...)
			exporterSink{t: t, server: server}.replay("train-hang")
			if err := server.Stop(syscall.SIGTERM); err != nil || strings.Contains(server.Output(), "warning") {
				t.Errorf("%v\n%s", err, server.Output())
			}
		}
		want := testkit.Run(t, "runs", "--json", "--data", data)
		got := testkit.Run(t, "runs", "--json", "--data", backEnd.Data)
		if string(got) != string(want) || !strings.Contains(string(got), `"logs"`) || !strings.Contains(string(got), `"metric_points"`) {
			t.Errorf("%s: the back end has\n%s\nwant\n%s", protocol, got, want)
		}
		backEnd.UI = strings.Replace(backEnd.UI, "//", "//:sesame@", 1)
		if repeats := sumOfSeries(t, backEnd, `steplens_records_total{outcome="repeated"`); repeats > 0 {
			t.Errorf("%s: %d records were forwarded twice", protocol, repeats)
		}
	}
}

func TestAHungBackEndHoldsUpNeitherIngestNorExit(t *testing.T) {
	t.Parallel()
	hung := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}))
	defer hung.Close()
	server := testkit.Serve(t, "--forward", hung.URL)
	for n := range 5 {
		_, _ = exporterSink{t: t, server: server}.Ingest(t.Context(), numberedBatch(0, n))
	}
	if waiting := sumOfSeries(t, server, "steplens_forward_waiting_records"); waiting != 5*spansPerBatch {
		t.Errorf("%d records wait", waiting)
	}
	if err := server.Stop(syscall.SIGTERM); err != nil || !strings.Contains(server.Output(), "1,000 spans not forwarded") ||
		storedSpans(t, server.Data) != 5*spansPerBatch {
		t.Errorf("%v\n%s", err, server.Output())
	}
}

func TestForwardingInALoopEnds(t *testing.T) {
	t.Parallel()
	var target atomic.Pointer[url.URL]
	proxy := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target.Load()) }})
	defer proxy.Close()
	server := testkit.Serve(t, "--forward", proxy.URL)
	own, _ := url.Parse(server.HTTP)
	target.Store(own)
	_, _ = exporterSink{t: t, server: server}.Ingest(t.Context(), numberedBatch(0, 0))
	// A record that went round again would be queued before its delivery was counted.
	pollUntil(t, "the queue is empty", func() bool { return sumOfSeries(t, server, "steplens_forward_waiting_records") == 0 })
	if delivered := sumOfSeries(t, server, "steplens_forward_records_total"); delivered != spansPerBatch {
		t.Errorf("%d records were forwarded", delivered)
	}
}

func TestOutletMisuse(t *testing.T) {
	address := unusedAddress(t)
	for args, want := range map[string]string{
		"--forward http://" + strings.Replace(address, "127.0.0.1", "localhost", 1): "this server's own address",
		"--forward 127.0.0.1:1":                                    "grpc://HOST:4317",
		"--forward-header a=secret":                                "need --forward",
		"--forward http://127.0.0.1:1 --forward-header secret":     "NAME=VALUE",
		"--forward https://127.0.0.1:1 --forward-cert missing.pem": "go together",
		"--webhook 127.0.0.1/secret":                               "http or https URL",
	} {
		line := append([]string{"serve", "--data", t.TempDir(), "--otlp-grpc", "off", "--ui", "off", "--otlp-http", address}, strings.Fields(args)...)
		output, err := exec.CommandContext(t.Context(), testkit.Binary(t), line...).CombinedOutput()
		if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 2 ||
			!strings.Contains(string(output), want) || strings.Contains(string(output), "secret") {
			t.Errorf("%s: %v\n%s", args, err, output)
		}
	}
}

func TestJaegerClientsCanFollowARolloutFromSearchToLink(t *testing.T) {
	server := testkit.Serve(t, captureFolder("rl-healthy"))
	var services struct{ Data []string }
	var traces struct{ Data []struct{ TraceID string } }
	_, text := fetchText(t, server.UI+"/api/services")
	decode(t, []byte(text), &services)
	if len(services.Data) == 0 {
		t.Fatalf("got %s", text)
	}
	_, text = fetchText(t, server.UI+"/api/traces?start=0&end=9000000000000000&limit=3&service="+url.QueryEscape(services.Data[0]))
	decode(t, []byte(text), &traces)
	if len(traces.Data) != 3 {
		t.Fatalf("got %.500s", text)
	}
	for _, route := range []string{"/api/traces/", "/api/v3/traces/", "/trace/"} {
		if code, text := fetchText(t, server.UI+route+traces.Data[0].TraceID); code != http.StatusOK {
			t.Errorf("%s gives %d %.500s", route, code, text)
		}
	}
}
