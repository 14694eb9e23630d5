package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/testkit"
	"github.com/steplens/steplens/internal/testkit/engine"
)

func startEngine(t *testing.T) *engine.Engine {
	t.Helper()
	e := engine.Own(t)
	if err := e.Start(); err != nil {
		t.Fatal(err)
	}
	return e
}

// Senders retry what was not acknowledged, at the other receiver, and never what was.
// So at the end a missing span was lost after its acknowledgement, and an extra one was counted twice.
func TestClickHouseLosesNothingWhenItOrAReceiverIsKilled(t *testing.T) {
	t.Parallel()
	const ranks = 32
	e := startEngine(t)
	receivers := []*testkit.Server{testkit.ServeData(t, e.URL("lab")), testkit.ServeData(t, e.URL("lab"))}
	var (
		senders               sync.WaitGroup
		acknowledged, refused atomic.Int64
		ending                atomic.Bool
	)
	defer senders.Wait()
	ctx, giveUp := context.WithTimeout(t.Context(), 5*time.Minute)
	defer giveUp()
	for rank := range ranks {
		senders.Go(func() {
			for n, try := 0, rank; ctx.Err() == nil; try++ {
				switch code := post(http.DefaultClient, receivers[try%2].HTTP, numberedBatch(rank, n)); code {
				case http.StatusOK:
					acknowledged.Add(1)
					if ending.Load() {
						return
					}
					n++
				case http.StatusServiceUnavailable:
					refused.Add(1)
				case 0:
				default:
					t.Errorf("a receiver answered %d", code)
				}
				time.Sleep(50 * time.Millisecond)
			}
		})
	}
	more := func(what string, counter *atomic.Int64) {
		goal := counter.Load() + 3*ranks
		pollUntil(t, what, func() bool { return counter.Load() > goal })
	}
	for range 2 {
		more("spans are stored", &acknowledged)
		e.Kill()
		more("senders are refused", &refused)
		if err := e.Start(); err != nil {
			t.Fatal(err)
		}
	}
	more("spans are stored again", &acknowledged)
	receivers[0].Kill()
	more("one receiver carries on", &acknowledged)
	ending.Store(true)
	senders.Wait()

	want := acknowledged.Load() * spansPerBatch
	var counts []struct{ Spans, Different int64 }
	decode(t, testkit.Run(t, "sql", "--store", e.URL("lab"), "--format", "json",
		"SELECT count() AS spans, uniqExact(rank, span_id) AS different FROM spans"), &counts)
	if run := receivers[1].Report(t); run.Spans != want || run.Processes != ranks || counts[0].Spans != want || counts[0].Different != want {
		t.Errorf("the run has %d spans of %d processes, and SQL finds %+v; want %d of %d", run.Spans, run.Processes, counts[0], want, ranks)
	}
	if output := receivers[1].Output(); !strings.Contains(output, "senders are told to retry") ||
		!strings.Contains(output, "storing telemetry again") {
		t.Errorf("the outage is not in the log:\n%s", output)
	}
}

// balancer sends requests side by side to its servers in turn, and every third one to two of them.
type balancer struct {
	t       *testing.T
	servers []*testkit.Server
	sent    int
	sending sync.WaitGroup
}

func (b *balancer) Ingest(ctx context.Context, request record.Request) (record.Outcome, error) {
	request.Proto = slices.Clone(request.Proto)
	b.sent++
	for i := range 2 - min(b.sent%3, 1) {
		server := b.servers[(b.sent+i)%len(b.servers)]
		b.sending.Go(func() {
			for ctx.Err() == nil && post(http.DefaultClient, server.HTTP, request) != http.StatusOK {
				time.Sleep(time.Second)
			}
		})
	}
	return record.Outcome{}, nil
}

func (b *balancer) replay(capture string) {
	ctx, cancel := context.WithTimeout(b.t.Context(), time.Minute)
	defer cancel()
	_, err := tracefile.Read(ctx, []string{captureFolder(capture)}, b, tracefile.Options{})
	b.sending.Wait()
	if err != nil || ctx.Err() != nil {
		b.t.Fatal(err, ctx.Err())
	}
}

func TestReceiversThatShareClickHouseActAsOne(t *testing.T) {
	t.Parallel()
	slack, messages := fakeSlack(t)
	url := startEngine(t).URL("lab")
	var servers []*testkit.Server
	for range 3 {
		servers = append(servers, testkit.ServeData(t, url, "--webhook", slack.URL))
	}
	// The first most likely has the webhook's duty, and is sent nothing.
	lb := &balancer{t: t, servers: servers[1:]}
	lb.replay("train-hang")

	want := testkit.Run(t, "report", "--json", captureFolder("train-hang"))
	if got := testkit.Run(t, "report", "--json", "--store", url); string(got) != string(want) {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	id := servers[0].Report(t).ID
	var traces []struct{ ID, Service string }
	decode(t, testkit.Run(t, "sql", "--store", url, "--format", "json", "SELECT trace_id AS id, service FROM spans LIMIT 1"), &traces)
	for route, text := range map[string]string{
		"/data/runs?findings=true": `"hang"`, "/data/heatmap?run=" + id: "{", "/data/timeline?run=" + id: "{",
		"/data/trace?run=" + id + "&id=" + traces[0].ID: "{", "/api/services": traces[0].Service,
		"/api/traces/" + traces[0].ID: traces[0].ID, "/api/v3/traces/" + traces[0].ID: traces[0].ID,
	} {
		pollUntil(t, route+" shows the run", func() bool {
			code, body := fetchText(t, servers[0].UI+route)
			return code == http.StatusOK && strings.Contains(body, text)
		})
	}

	expect := func(text string) {
		t.Helper()
		pollUntil(t, "a finding is posted", func() bool { return len(messages) > 0 })
		if got := <-messages; !strings.Contains(got, text) {
			t.Fatalf("want a message with %q, got:\n%s", text, got)
		}
	}
	expect("Rank 6 (node-b) stopped the job")
	var leader int
	pollUntil(t, "the finding is counted", func() bool {
		leader = slices.IndexFunc(servers, func(s *testkit.Server) bool { return sumOfSeries(t, s, "steplens_webhook_findings_total") > 0 })
		return leader >= 0
	})
	if err := servers[leader].Stop(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	// The hang is still live. If the next server posted it again, that would come first.
	lb.servers = slices.Delete(servers, leader, leader+1)
	lb.replay("serve-trtllm-overload")
	expect("queueing in run")
	for _, s := range lb.servers {
		if err := s.Stop(syscall.SIGTERM); err != nil || len(messages) > 0 {
			t.Errorf("%v, and %d more messages\n%s", err, len(messages), s.Output())
		}
	}
}

func TestCommandsWorkOnClickHouse(t *testing.T) {
	t.Parallel()
	const password = "open-sesame"
	e := engine.Own(t)
	err := e.Configure(fmt.Sprintf(`<users_config>config.xml</users_config><profiles><default/></profiles><users>
		<default><password/></default><lab><password>%s</password><profile>default</profile></lab></users>`, password))
	if err = errors.Join(err, e.Start()); err != nil {
		t.Fatal(err)
	}
	url := strings.Replace(e.URL("lab"), "//", "//lab:"+password+"@", 1)
	there, here, back := []string{"--store", url}, []string{"--data", t.TempDir()}, []string{"--data", t.TempDir()}
	run := func(place []string, args ...string) string {
		return string(testkit.Run(t, slices.Concat(args[:1], place, args[1:])...))
	}

	// A run moves there and back.
	run(here, "import", captureFolder("file-mixed-signals"))
	id, file := testkit.Report(t, here...).ID, filepath.Join(t.TempDir(), "run.jsonl")
	run(here, "export", "--output", file, id)
	run(there, "import", file)
	if again := run(there, "import", file); !strings.HasPrefix(again, "imported 0 spans") {
		t.Errorf("the second import says: %s", again)
	}
	run(there, "export", "--output", file, id)
	run(back, "import", file)
	for _, command := range []string{"runs", "report"} {
		if want := run(here, command, "--json"); run(there, command, "--json") != want || run(back, command, "--json") != want {
			t.Errorf("%s differs from\n%s", command, want)
		}
	}
	run(there, "rm", id)
	if left := run(there, "sql", "--format", "csv", "SELECT count() AS n FROM spans"); left != "n\n0\n" || strings.Contains(run(there, "runs"), id) {
		t.Errorf("after rm there are these spans:\n%s", left)
	}

	fresh := recordtest.Spans(recordtest.Attributes{"service.name": "fresh"},
		recordtest.Span{Trace: 1, ID: 1, Start: time.Since(recordtest.Epoch), End: time.Since(recordtest.Epoch)})
	run(there, "import", file)
	server := testkit.ServeData(t, url, "--retain", "1h")
	pollUntil(t, "a span is stored", func() bool { return post(http.DefaultClient, server.HTTP, fresh) == http.StatusOK })
	pollUntil(t, "only that span is left", func() bool {
		var list struct{ Runs []struct{ ID string } }
		decode(t, []byte(run(there, "runs", "--json")), &list)
		return len(list.Runs) == 1 && list.Runs[0].ID == "fresh"
	})
	if err := server.Stop(syscall.SIGTERM); err != nil || strings.Contains(server.Output(), password) ||
		!strings.Contains(server.Output(), e.URL("lab")) {
		t.Errorf("%v\n%s", err, server.Output())
	}

	// The second command finds the engine gone.
	for _, want := range []string{"refuses the user or the password", "check that ClickHouse is running"} {
		output, err := exec.Command(testkit.Binary(t), "runs", "--store", strings.Replace(url, password, password+"-not", 1)).CombinedOutput()
		e.Kill()
		if err == nil || !strings.Contains(string(output), want) || strings.Contains(string(output), password) {
			t.Errorf("got %v, want %q: %s", err, want, output)
		}
	}
}
