package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"

	"github.com/steplens/steplens/internal/testkit"
)

const firstEvent, lastEvents = `data: {"choices":[{"text":"a"}]}` + "\n\n", `data: {"choices":[{"finish_reason":"stop"}]}` + "\n\ndata: [DONE]\n\n"

// heldStreams is a model server that sends a token, and ends one answer each time that release is sent to.
func heldStreams(t *testing.T) (url string, release chan struct{}) {
	release = make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, firstEvent)
		w.(http.Flusher).Flush()
		select {
		case <-release:
			fmt.Fprint(w, lastEvents)
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(server.Close)
	return server.URL, release
}

// openStream begins a stream, and sends ended nil if it comes whole, or else what is wrong.
func openStream(t *testing.T, gateway *daemon, ended chan<- error) {
	reply, err := http.Post(gateway.url+"/v1/completions", "application/json", strings.NewReader(`{"stream":true}`)) //nolint:bodyclose // below
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		defer reply.Body.Close()
		body, err := io.ReadAll(reply.Body)
		if err == nil && string(body) != firstEvent+lastEvents {
			err = fmt.Errorf("got %q", body)
		}
		ended <- err
	}()
}

func TestGatewayStopsDuringStreams(t *testing.T) {
	t.Parallel()
	server := testkit.Serve(t)
	upstream, release := heldStreams(t)
	gateway := startGateway(t, exportTo(server.GRPC), "--upstream", upstream, "--drain", "1h")
	ended := make(chan error, 2)
	openStream(t, gateway, ended)
	openStream(t, gateway, ended)

	_ = gateway.process.Signal(syscall.SIGTERM)
	gateway.await("waiting up to .* for 2 calls")
	release <- struct{}{}
	if err := <-ended; err != nil {
		t.Errorf("a stream that ended in time: %v", err)
	}
	gateway.finish() // the second signal
	if err := <-ended; !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a stream that was cut off: %v", err)
	}
	if s := server.Report(t).Serving; s.Requests != 2 || s.Errors != 1 || s.Causes[0].Cause != "shutdown" {
		t.Errorf("%+v", s)
	}
}

func TestGatewayOutlivesItsCollector(t *testing.T) {
	t.Parallel()
	// It accepts connections and never answers, which is worse than refusing them.
	collector, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer collector.Close()
	upstream, release := heldStreams(t)
	close(release)
	gateway := startGateway(t, append(exportTo("http://"+collector.Addr().String()), "OTEL_BSP_MAX_QUEUE_SIZE=16"), "--upstream", upstream)
	ended := make(chan error, 1)
	for range 100 {
		openStream(t, gateway, ended)
		if <-ended != nil {
			t.Fatal("a stream did not come whole")
		}
	}
	gateway.finish()
	gateway.await("100 spans could not be exported")
}
