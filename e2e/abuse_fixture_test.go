//go:build linux

package e2e

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/testkit"
)

// The abuse tests run small by default. In full:
//
//	go test ./e2e -run Abuse -abuse.full -v -timeout 30m
var fullAbuse = flag.Bool("abuse.full", false, "run the abuse tests at full size, which takes minutes")

func sized(small, full int) int {
	if *fullAbuse {
		return full
	}
	return small
}

// parallelUnlessFull runs a test in parallel, except at full size, where each test needs the whole machine.
func parallelUnlessFull(t *testing.T) {
	if !*fullAbuse {
		t.Parallel()
	}
}

const (
	// memoryCap is checked against each process's peak resident size, which needs no right to make a cgroup.
	memoryCap = 1 << 30
	// abuseTimeout is for what takes seconds on an idle machine.
	abuseTimeout = 3 * time.Minute
)

var crashed = regexp.MustCompile(`(?m)^(panic: |fatal error: |goroutine \d+ )|panic serving|too many open files`)

// cappedServer is a server that must neither crash nor exceed memoryCap.
type cappedServer struct {
	*testkit.Server
	t       *testing.T
	ending  atomic.Bool
	viewing sync.WaitGroup
	ended   sync.Once
	peak    int64
}

func serveCapped(t *testing.T, data string, args ...string) *cappedServer {
	t.Helper()
	v := &cappedServer{Server: testkit.ServeData(t, data, args...), t: t}
	t.Cleanup(func() { v.end(syscall.SIGKILL) })
	return v
}

var peakLine = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// end stops the server, which must still be running.
func (v *cappedServer) end(signal syscall.Signal) {
	v.ended.Do(func() {
		v.ending.Store(true)
		state, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", v.Process.Pid))
		err := v.Stop(signal)
		v.viewing.Wait()
		peak := peakLine.FindSubmatch(state)
		if peak == nil || err != nil && signal != syscall.SIGKILL || crashed.MatchString(v.Output()) {
			v.t.Errorf("the server crashed (%v):\n%.4000s", err, v.Output())
			return
		}
		kibibytes, _ := strconv.ParseInt(string(peak[1]), 10, 64)
		v.peak = kibibytes << 10
		if v.peak > memoryCap {
			v.t.Errorf("the server took %d MiB", v.peak>>20)
		}
	})
}

func (v *cappedServer) limit(resource int, soft uint64) {
	var limit unix.Rlimit
	err := unix.Prlimit(v.Process.Pid, resource, nil, &limit)
	limit.Cur = min(soft, limit.Max)
	if err := errors.Join(err, unix.Prlimit(v.Process.Pid, resource, &limit, nil)); err != nil {
		v.t.Fatal(err)
	}
}

func viewerRoutes(run string) []string {
	routes := []string{
		"/data/runs?findings=true", "/data/version", "/metrics", "/api/services", "/api/operations?service=job", "/api/traces?service=job&limit=1",
	}
	for _, route := range []string{
		"run?", "heatmap?", "timeline?", "metrics?", "logs?", "search?text=name%3Dstep&", "trace?id=00000000000000000000000000000001&",
	} {
		routes = append(routes, "/data/"+route+"run="+url.QueryEscape(run))
	}
	return routes
}

// view asks for a route, which may have nothing to show or run out of its time, but must not fail.
func (v *cappedServer) view(route string) {
	r, _ := http.NewRequest(http.MethodGet, v.UI+route, nil)
	switch got := ask(patientClient, r); {
	case got.status == http.StatusOK, got.status == http.StatusNotFound, got.status == 0 && v.ending.Load():
	case got.status == http.StatusServiceUnavailable && strings.Contains(got.text, "the query took over"):
		v.t.Logf("%s gives %v", route, got)
	default:
		v.t.Errorf("%s gives %v", route, got)
	}
}

// readerPause leaves a small machine time for the abuse itself.
const readerPause = 20 * time.Millisecond

// keepViewing goes through the viewer's routes until the server ends.
func (v *cappedServer) keepViewing(run string) *cappedServer {
	v.viewing.Go(func() {
		routes := viewerRoutes(run)
		for i := rand.IntN(len(routes)); !v.ending.Load(); i++ {
			v.view(routes[i%len(routes)])
			time.Sleep(readerPause)
		}
	})
	return v
}

// keepReporting runs report after report on a stored run, until the test ends.
func keepReporting(t *testing.T, data, run string) {
	var reporting sync.WaitGroup
	t.Cleanup(reporting.Wait)
	reporting.Go(func() {
		for t.Context().Err() == nil {
			began := time.Now()
			if got := runCapped(t, "report", "--data", data, run); got.err != nil || strings.Contains(got.stderr, "warning") {
				t.Errorf("a report meanwhile gave %v: %s", got.err, got.stderr)
			}
			select {
			case <-t.Context().Done():
			case <-time.After(4 * time.Since(began)):
			}
		}
	})
}

type cappedResult struct {
	stdout []byte
	stderr string
	err    error
	peak   int64
}

// runCapped runs a command, which may fail, but must not crash, hang or outgrow the cap.
func runCapped(t *testing.T, args ...string) cappedResult {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), abuseTimeout)
	defer cancel()
	var stderr strings.Builder
	command := exec.CommandContext(ctx, testkit.Binary(t), args...)
	command.Stderr = &stderr
	stdout, err := command.Output()
	got := cappedResult{stdout: stdout, stderr: stderr.String(), err: err}
	if command.ProcessState != nil {
		got.peak = command.ProcessState.SysUsage().(*syscall.Rusage).Maxrss << 10
	}
	if status := command.ProcessState.ExitCode(); status != 0 && status != 1 || got.peak > memoryCap || crashed.MatchString(got.stderr) {
		t.Errorf("steplens %q took %d MiB, and gave %v: %.4000s", args, got.peak>>20, err, got.stderr)
	}
	return got
}

type answer struct {
	// status is 0 if none came. Over gRPC it is the call's, plus grpcStatuses.
	status int
	text   string
}

const grpcStatuses = 1000

func (a answer) String() string { return fmt.Sprintf("%d %.300q", a.status, a.text) }

var (
	patientClient = &http.Client{Timeout: abuseTimeout, Transport: &http.Transport{MaxIdleConnsPerHost: 8}}
	grpcClient    = sync.OnceValue(func() *http.Client {
		transport := &http.Transport{Protocols: new(http.Protocols)}
		transport.Protocols.SetUnencryptedHTTP2(true)
		return &http.Client{Timeout: abuseTimeout, Transport: transport}
	})
)

func ask(client *http.Client, r *http.Request) answer {
	reply, err := client.Do(r)
	if err != nil {
		return answer{text: err.Error()}
	}
	defer reply.Body.Close()
	start, _ := io.ReadAll(io.LimitReader(reply.Body, 4<<10))
	if _, err := io.Copy(io.Discard, reply.Body); err != nil {
		return answer{text: err.Error()}
	}
	if code, err := strconv.Atoi(reply.Header.Get("Grpc-Status") + reply.Trailer.Get("Grpc-Status")); err == nil {
		message, _ := url.PathUnescape(reply.Header.Get("Grpc-Message"))
		return answer{grpcStatuses + code, message}
	}
	return answer{reply.StatusCode, string(start)}
}

// send posts a request whose bytes are in the given compression, if any.
func (v *cappedServer) send(request record.Request, encoding string) answer {
	r, _ := http.NewRequest(http.MethodPost, v.HTTP+"/v1/"+request.Signal.String(), bytes.NewReader(request.Proto))
	r.Header = http.Header{"Content-Type": {"application/x-protobuf"}, "Content-Encoding": {encoding}}
	return ask(patientClient, r)
}

const exportSpans = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"

func grpcMessage(compressed byte, body []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{compressed}, uint32(len(body))), body...)
}

func (v *cappedServer) call(compressed []byte, encoding string) answer {
	r, _ := http.NewRequest(http.MethodPost, v.GRPC+exportSpans, bytes.NewReader(grpcMessage(1, compressed)))
	r.Header = http.Header{"Content-Type": {"application/grpc"}, "Grpc-Encoding": {encoding}}
	return ask(grpcClient(), r)
}

// deliver retries as an exporter does, until the request is acknowledged.
func (v *cappedServer) deliver(request record.Request) {
	v.t.Helper()
	for began := time.Now(); ; time.Sleep(readerPause) {
		got := v.send(request, "")
		if got.status == http.StatusOK {
			return
		}
		if got.status != http.StatusServiceUnavailable && got.status != 0 || time.Since(began) > abuseTimeout {
			v.t.Fatalf("a sound request got %v\n%s", got, v.Output())
		}
	}
}

// recently is a time that no retention here removes, counted from recordtest.Epoch.
var recently = time.Since(recordtest.Epoch) - time.Minute

// trainingBatch is the n-th request of a rank: ten steps and their phases, each with an attribute from padding.
func trainingBatch(run string, rank, n int, from time.Duration, padding func() string) record.Request {
	const spansPerStep = spansPerBatch / 10
	spans := make([]recordtest.Span, spansPerBatch)
	for i := range spans {
		id := n*spansPerBatch + i
		start := from + time.Duration(id)*time.Microsecond
		spans[i] = recordtest.Span{
			Trace: uint64(n + 1), ID: uint64(id + 1), Name: "forward", Start: start, End: start + time.Microsecond,
			Attributes: recordtest.Attributes{"padding": padding()},
		}
		if id%spansPerStep == spansPerStep-1 {
			spans[i].Name, spans[i].Attributes["dl.iteration"] = "step", id/spansPerStep
			spans[i].Start -= (spansPerStep - 1) * time.Microsecond
		}
	}
	return recordtest.Spans(recordtest.Attributes{"service.name": "job", "steplens.run.id": run, "dl.rank": rank}, spans...)
}

// plainBatch is the n-th request of the run "kept".
func plainBatch(n int) record.Request {
	return trainingBatch("kept", 0, n, recently, func() string { return "" })
}

// serveWatched starts a server with the first plainBatch stored, and with reports and the viewer in use.
func serveWatched(t *testing.T, data string) *cappedServer {
	t.Helper()
	v := serveCapped(t, data)
	v.deliver(plainBatch(0))
	keepReporting(t, data, "kept")
	return v.keepViewing("kept")
}

func wantSpans(t *testing.T, data string, want int) {
	t.Helper()
	if got := storedSpans(t, data); got != want {
		t.Errorf("%d spans are stored, want %d", got, want)
	}
}
