package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"runtime/debug"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/steplens/steplens/internal/receive/otlp"
	"github.com/steplens/steplens/internal/record"
)

type kind string

const (
	direct           kind = "direct"
	bare             kind = "bare proxy"
	gateway          kind = "gateway"
	gatewayWithUsage kind = "gateway --include-usage"
)

// A way is one path to the model server: direct, or through one of the proxies.
type way struct {
	kind    kind
	url     string
	client  *http.Client
	calls   atomic.Int64
	command *exec.Cmd // nil for the direct way
}

type bench struct {
	binary    string
	model     *httptest.Server
	collector net.Listener
	spans     atomic.Int64
	ways      []*way
}

func newBench(binary string) (*bench, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	debug.SetGCPercent(800) // The less that this process works, the more a proxy's cost shows.
	b := &bench{binary: binary, model: httptest.NewServer(http.HandlerFunc(serveModel)), collector: listener}
	otlp.Serve(otlp.Config{Sink: b, GRPC: listener})
	return b, nil
}

// Ingest counts the spans by their name, which is far cheaper than decoding them.
func (b *bench) Ingest(_ context.Context, request record.Request) (record.Outcome, error) {
	if request.Signal == record.Traces {
		b.spans.Add(int64(bytes.Count(request.Proto, []byte("llm_request"))))
	}
	return record.Outcome{}, nil
}

func (b *bench) start(kinds ...kind) ([]*way, error) {
	for _, kind := range kinds {
		w := &way{kind: kind, url: b.model.URL, client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clients}}}
		switch args := []string{"gateway", "--listen", "127.0.0.1:0", "--upstream", b.model.URL}; kind {
		case bare:
			w.command = exec.Command(os.Args[0], "-bare", b.model.URL)
		case gateway:
			w.command = exec.Command(b.binary, args...)
		case gatewayWithUsage:
			w.command = exec.Command(b.binary, append(args, "--include-usage")...)
		}
		if w.command != nil {
			w.command.Env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + b.collector.Addr().String()}
			if err := w.launch(); err != nil {
				return nil, fmt.Errorf("start the %s: %w", kind, err)
			}
		}
		b.ways = append(b.ways, w)
	}
	return b.ways[len(b.ways)-len(kinds):], nil
}

// launch starts a proxy, whose first line ends in its URL.
func (w *way) launch() error {
	stderr, err := w.command.StderrPipe()
	if err == nil {
		err = w.command.Start()
	}
	if err != nil {
		return err
	}
	lines := bufio.NewReader(stderr)
	line, _ := lines.ReadString('\n')
	_, address, ok := strings.Cut(line, "http://")
	if !ok {
		return fmt.Errorf("it printed %q", line)
	}
	w.url = "http://" + strings.TrimSpace(address)
	go io.Copy(os.Stderr, lines) //nolint:errcheck // It ends with the process.
	return nil
}

// stop ends the proxies, and returns the calls that the gateways among them took.
func (b *bench) stop() (calls int64) {
	for _, w := range b.ways {
		w.client.CloseIdleConnections()
		if w.command != nil {
			_ = w.command.Process.Signal(os.Interrupt)
			_ = w.command.Wait() // The signal is the bare proxy's end.
		}
		if w.kind == gateway || w.kind == gatewayWithUsage {
			calls += w.calls.Load()
		}
	}
	b.ways = nil
	return calls
}

func procFile(pid int, name string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return string(text)
}

func (w *way) cpuTime() time.Duration {
	if w.command == nil {
		return 0
	}
	return cpuTime(w.command.Process.Pid)
}

// cpuTime returns a process's user and system time, which Linux counts in hundredths of a second.
func cpuTime(pid int) (total time.Duration) {
	_, stat, _ := strings.Cut(procFile(pid, "stat"), ") ")
	if fields := strings.Fields(stat); len(fields) > 12 {
		for _, field := range fields[11:13] {
			ticks, _ := strconv.Atoi(field)
			total += time.Duration(ticks) * 10 * time.Millisecond
		}
	}
	return total
}

func (w *way) peakMemory() (int64, error) {
	_, line, _ := strings.Cut(procFile(w.command.Process.Pid, "status"), "VmHWM:")
	var kibibytes int64
	if _, err := fmt.Sscan(line, &kibibytes); err != nil {
		return 0, fmt.Errorf("read the peak memory from /proc: %w", err)
	}
	return kibibytes << 10, nil
}

// serveBare is the standard proxy. It gets the gateway's idle connections and its pace of garbage collection, or it would be too easy to beat.
func serveBare(upstream string) error {
	target, err := url.Parse(upstream)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	log.Printf("http://%s", listener.Addr())
	debug.SetGCPercent(300)
	proxy := &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport: &http.Transport{MaxIdleConnsPerHost: 1024},
		ErrorLog:  log.New(io.Discard, "", 0),
	}
	return http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Without this, a reply that comes at once can close the request's body under the transport, and is then cut off.
		_ = http.NewResponseController(w).EnableFullDuplex()
		proxy.ServeHTTP(w, r)
	}))
}
