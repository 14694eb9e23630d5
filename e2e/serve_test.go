package e2e

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/otlpjson"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/testkit"
)

const spansPerBatch = 200

// numberedBatch is the n-th request of a rank.
func numberedBatch(rank, n int) record.Request {
	spans := make([]recordtest.Span, spansPerBatch)
	for i := range spans {
		id := n*spansPerBatch + i + 1
		spans[i] = recordtest.Span{
			Trace: uint64(n + 1), ID: uint64(id), Name: "work", Start: time.Duration(id), End: time.Duration(id + 1),
		}
	}
	return recordtest.Spans(recordtest.Attributes{"nemo.run.id": "load", "dl.rank": rank}, spans...)
}

// post returns the reply's status, or 0 if there was none.
func post(client *http.Client, url string, request record.Request, header ...string) int {
	r, _ := http.NewRequest(http.MethodPost, url+"/v1/"+request.Signal.String(), bytes.NewReader(request.Proto))
	r.Header.Set("Content-Type", "application/x-protobuf")
	if header != nil {
		r.Header.Set(header[0], header[1])
	}
	return status(client, r)
}

func status(client *http.Client, request *http.Request) int {
	reply, err := client.Do(request)
	if err != nil {
		return 0
	}
	defer reply.Body.Close()
	_, _ = io.Copy(io.Discard, reply.Body)
	return reply.StatusCode
}

func storedSpans(t *testing.T, data string) (spans int) {
	t.Helper()
	var reply struct{ Runs []struct{ Spans int } }
	decode(t, testkit.Run(t, "runs", "--json", "--data", data), &reply)
	for _, run := range reply.Runs {
		spans += run.Spans
	}
	return spans
}

func TestSignalsDrainAndLeaveOnlyParquet(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		server := testkit.Serve(t)
		if got := post(http.DefaultClient, server.HTTP, numberedBatch(0, 0)); got != http.StatusOK {
			t.Fatalf("got %d", got)
		}
		// A client that never finishes its request must not hold the server up.
		stalled, err := net.Dial("tcp", strings.TrimPrefix(server.HTTP, "http://"))
		if err != nil {
			t.Fatal(err)
		}
		defer stalled.Close()
		fmt.Fprint(stalled, "POST /v1/traces HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 9\r\n\r\n{")

		promised := time.AfterFunc(10*time.Second, server.Kill)
		if err := server.Stop(signal); err != nil {
			t.Errorf("after %v: %v\n%s", signal, err, server.Output())
		}
		promised.Stop()
		logs, _ := filepath.Glob(filepath.Join(server.Data, "log", "*"))
		if got := storedSpans(t, server.Data); got != spansPerBatch || len(logs) > 0 {
			t.Errorf("after %v: %d spans, and the logs %q", signal, got, logs)
		}
	}
}

func TestEveryCommandWorksWhileServing(t *testing.T) {
	server := testkit.Serve(t)
	post(http.DefaultClient, server.HTTP, numberedBatch(0, 0))
	capture := testkit.Path("testdata", "captures", "train-healthy", "otlp.jsonl.gz")
	for _, want := range []string{"imported 4,976 spans", "imported 0 spans"} {
		if got := testkit.Run(t, "import", "--data", server.Data, capture); !bytes.HasPrefix(got, []byte(want)) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	if got := storedSpans(t, server.Data); got != 4976+spansPerBatch {
		t.Errorf("%d spans are stored", got)
	}
	if got := bytes.Count(testkit.Run(t, "export", "--data", server.Data, "load"), []byte(`"spanId"`)); got != spansPerBatch {
		t.Errorf("%d spans were exported", got)
	}
}

func TestServeReadsItsPathsAndFollowsThem(t *testing.T) {
	dir := t.TempDir()
	write := func(name string, n int) {
		line, err := otlpjson.FromProto(numberedBatch(0, n))
		file, openErr := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		_, writeErr := file.Write(append(line, '\n'))
		if err := errors.Join(err, openErr, writeErr, file.Close()); err != nil {
			t.Fatal(err)
		}
	}
	write("traces.jsonl", 0)
	server := testkit.Serve(t, dir)
	health, _ := http.NewRequest(http.MethodGet, server.UI+"/healthz", nil)
	if got := storedSpans(t, server.Data); got != spansPerBatch || status(http.DefaultClient, health) != http.StatusOK {
		t.Fatalf("once ready, %d spans are stored", got)
	}

	write("traces.jsonl", 1)
	if err := os.Rename(filepath.Join(dir, "traces.jsonl"), filepath.Join(dir, "traces-rotated.jsonl")); err != nil {
		t.Fatal(err)
	}
	write("traces.jsonl", 2)
	for deadline := time.Now().Add(time.Minute); storedSpans(t, server.Data) != 3*spansPerBatch; time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the new spans never came:\n%s", server.Output())
		}
	}
}

func TestTokenAndTLSCoverEveryListener(t *testing.T) {
	// This server only lends its certificate, and a client that trusts it.
	lender := httptest.NewTLSServer(nil)
	defer lender.Close()
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	both := filepath.Join(t.TempDir(), "both.pem")
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	if err := errors.Join(err, os.WriteFile(both, text, 0o600)); err != nil {
		t.Fatal(err)
	}
	t.Setenv("STEPLENS_TOKEN", "sesame")
	server := testkit.Serve(t, "--tls-cert", both, "--tls-key", both)
	named := func(name string) record.Request { return recordtest.Spans(nil, recordtest.Span{Name: name}) }

	for url, want := range map[string]int{server.GRPC: http.StatusOK, server.HTTP: http.StatusOK, server.UI: http.StatusNotFound} {
		got := [...]int{
			post(lender.Client(), url, named("allowed"), "Authorization", "Bearer sesame"),
			post(lender.Client(), url, named("refused"), "Authorization", "Bearer wrong"),
			post(lender.Client(), url, named("refused")),
		}
		if got != [...]int{want, http.StatusUnauthorized, http.StatusUnauthorized} {
			t.Errorf("%s answers %v with the right, a wrong and no token", url, got)
		}
		if got := post(http.DefaultClient, strings.Replace(url, "https", "http", 1), named("plain"), "Authorization", "Bearer sesame"); got == want {
			t.Errorf("%s answers without TLS", url)
		}
	}
	if got := storedSpans(t, server.Data); got != 1 {
		t.Errorf("%d spans are stored, want the one sent with the token alone", got)
	}
}

func TestTheWriteTokenCannotRead(t *testing.T) {
	t.Setenv("STEPLENS_TOKEN", "reader")
	t.Setenv("STEPLENS_WRITE_TOKEN", "writer")
	server := testkit.Serve(t)
	for token, reads := range map[string]int{"reader": http.StatusOK, "writer": http.StatusUnauthorized} {
		span := recordtest.Spans(nil, recordtest.Span{Name: token})
		if got := post(http.DefaultClient, server.HTTP, span, "Authorization", "Bearer "+token); got != http.StatusOK {
			t.Errorf("writing as %s gives %d", token, got)
		}
		for _, route := range []string{"/", "/data/runs", "/api/services", "/metrics"} {
			request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, server.UI+route, nil)
			request.Header.Set("Authorization", "Bearer "+token)
			reply, err := http.DefaultClient.Do(request)
			if err != nil {
				t.Fatal(err)
			}
			reply.Body.Close()
			if reply.StatusCode != reads {
				t.Errorf("%s as %s gives %d, want %d", route, token, reply.StatusCode, reads)
			}
		}
	}
	if got := storedSpans(t, server.Data); got != 2 {
		t.Errorf("%d spans are stored, want 2", got)
	}
}
