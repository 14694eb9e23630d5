package launch

import (
	"bufio"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/steplens/steplens/internal/forward"
	"github.com/steplens/steplens/internal/launch/nvml/nvmltest"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// lineSink is a Sink that writes each record as a line of its name and attributes.
type lineSink struct {
	mu      sync.Mutex
	text    string
	arrived chan struct{}
}

func newLineSink() *lineSink { return &lineSink{arrived: make(chan struct{}, 1)} }

func (l *lineSink) Ingest(_ context.Context, request record.Request) (record.Outcome, error) {
	blocks, outcome, err := new(record.Splitter).Split(request)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, b := range blocks {
		for i := range b.Len() {
			l.text += b.Name.At(i)
			for key, value := range b.Attributes(i) {
				l.text += fmt.Sprintf(" %s=%s", strings.TrimPrefix(key, "steplens."), value.Text())
			}
			l.text += "\n"
		}
	}
	select {
	case l.arrived <- struct{}{}:
	default:
	}
	return outcome, err
}

func shell(script string) Config {
	return Config{
		Command: []string{"sh", "-c", script}, Environ: os.Environ(), Identity: Identity{RunID: "run"}, Sink: newLineSink(),
		Save: func(context.Context) error { return nil }, Log: slog.New(slog.DiscardHandler),
	}
}

func TestStreamsAndStatusPassThrough(t *testing.T) {
	for script, want := range map[string]int{"exit 0": 0, "exit 42": 42, "kill -KILL $$": 137, "exit 130": 130, "kill -INT $$": StatusInterrupted} {
		var stdout, stderr strings.Builder
		config := shell(`cat; test -f "${PYTHONPATH%%:*}/steplens/_hook.py" && echo "$STEPLENS_RUN_ID" >&2; ` + script)
		config.Stdin, config.Stdout, config.Stderr = strings.NewReader("in"), &stdout, &stderr
		if status, err := Run(config); status != want || err != nil || stdout.String() != "in" || stderr.String() != "run\n" {
			t.Errorf("%s: status %d, %v, stdout %q, stderr %q", script, status, err, &stdout, &stderr)
		}
	}
}

func TestACommandThatCannotStartGetsTheShellsStatus(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	for command, want := range map[string]int{"no-such-command": 127, "./no-such-file": 127, "./launch.go": 126} {
		config := shell("")
		config.Command = []string{command}
		if status, err := Run(config); status != want || err == nil || !strings.Contains(err.Error(), command) {
			t.Errorf("%s: status %d, %v", command, status, err)
		}
	}
	if left, _ := os.ReadDir(os.TempDir()); len(left) > 0 {
		t.Errorf("left %v behind", left)
	}
}

// runInBackground returns the job's first line, and a function that waits for its status.
func runInBackground(t *testing.T, config Config) (line string, wait func() int) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { reader.Close() })
	config.Stdout = writer
	done := make(chan int)
	go func() {
		status, _ := Run(config)
		writer.Close()
		done <- status
	}()
	line, _ = bufio.NewReader(reader).ReadString('\n')
	return strings.TrimSpace(line), func() int { return <-done }
}

func TestSignalsReachTheJobWhichDecides(t *testing.T) {
	for signal, want := range map[syscall.Signal]int{syscall.SIGTERM: 7, syscall.SIGUSR1: 8, syscall.SIGUSR2: 128 + int(syscall.SIGUSR2)} {
		_, wait := runInBackground(t, shell(`trap 'exit 7' TERM; trap 'exit 8' USR1; echo ready; while :; do sleep 0.05; done`))
		if err := syscall.Kill(os.Getpid(), signal); err != nil {
			t.Fatal(err)
		}
		if status := wait(); status != want {
			t.Errorf("%v: status %d, want %d", signal, status, want)
		}
	}
}

func TestNothingOfTheJobIsLeftAndNothingElseIsTouched(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux lets a process adopt orphans")
	}
	bystander := exec.Command("cat")
	input, _ := bystander.StdinPipe()
	if err := bystander.Start(); err != nil {
		t.Fatal(err)
	}
	// Detached, orphaned, deaf to SIGTERM and without our variables.
	config := shell(`trap '' TERM; env -i setsid sleep 600 & echo $!`)
	config.grace = 100 * time.Millisecond
	line, wait := runInBackground(t, config)
	pid, _ := strconv.Atoi(line)
	if status := wait(); status != 0 || pid == 0 || syscall.Kill(pid, 0) == nil {
		t.Errorf("status %d, and process %q may still be there", status, line)
	}
	input.Close()
	if bystander.Wait() != nil {
		t.Errorf("a process from before the job was ended: %v", bystander.ProcessState)
	}
}

func TestKillOnHangEndsOnlyAJobThatWasUnderWay(t *testing.T) {
	config := shell("sleep 0.5")
	config.KillOnHang = 100 * time.Millisecond
	if status, err := Run(config); status != 0 || err != nil {
		t.Errorf("a job that never sent a span: status %d, %v", status, err)
	}

	config = shell(`trap '' TERM; echo $OTEL_EXPORTER_OTLP_ENDPOINT $_STEPLENS_KEY; exec sleep 600`)
	config.KillOnHang, config.grace = 100*time.Millisecond, 100*time.Millisecond
	saved := false
	config.Save = func(context.Context) error { saved = true; return nil }
	line, wait := runInBackground(t, config)
	endpoint, key, _ := strings.Cut(line, " ")
	if err := post(t, endpoint, key, record.Request{Signal: record.Traces, Proto: []byte{0x0a, 0}}); err != nil {
		t.Error(err)
	}
	if status := wait(); status != StatusHang || !saved {
		t.Errorf("status %d, evidence saved: %v", status, saved)
	}
}

func post(t *testing.T, endpoint, key string, request record.Request) error {
	server, _ := forward.NewServer(endpoint, key)
	defer server.Close()
	return server.Send(t.Context(), request)
}

func TestThePortTakesOnlyWhatTheJobSends(t *testing.T) {
	named := func(name string) record.Request { return recordtest.Spans(nil, recordtest.Span{Name: name}) }
	// The test runs itself as a process of the job that sends no key.
	if endpoint := os.Getenv("_STEPLENS_ENDPOINT"); os.Getenv("SEND_WITHOUT_KEY") != "" {
		if err := post(t, endpoint, "", named("descendant")); err != nil {
			t.Fatal(err)
		}
		return
	}
	config := shell(`SEND_WITHOUT_KEY=1 "$0" -test.run "$1" >&2; echo $OTEL_EXPORTER_OTLP_ENDPOINT $_STEPLENS_KEY; read -r _`)
	input, done, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer input.Close()
	config.Command, config.Stdin = append(config.Command, os.Args[0], t.Name()), input
	line, wait := runInBackground(t, config)
	endpoint, key, _ := strings.Cut(line, " ")
	for given, taken := range map[string]bool{key: true, "": false, "guess": false} {
		if err := post(t, endpoint, given, named(fmt.Sprint("outsider taken=", taken))); (err == nil) != taken {
			t.Errorf("with the key %q: %v", given, err)
		}
	}
	done.Close()
	wait()
	want := "outsider taken=true\n"
	if runtime.GOOS == "linux" {
		want = "descendant\n" + want
	}
	if got := config.Sink.(*lineSink).text; got != want {
		t.Errorf("the sink got %q", got)
	}
}

func TestTheErrorsOfTheJobsOwnSDKAreMasked(t *testing.T) {
	const leak = "https://me:hunter2@example.com"
	raised := recordtest.Event{Name: "exception", Attributes: recordtest.Attributes{"exception.message": leak, "exception.stacktrace": leak}}
	for want, request := range map[int]record.Request{
		3: recordtest.Spans(nil, recordtest.Span{Name: "step", Error: leak, Events: []recordtest.Event{raised}}),
		1: recordtest.Spans(nil, recordtest.Span{Name: "step", Error: leak}),
		2: recordtest.Logs(nil, raised),
	} {
		got := string(maskErrors(request).Proto)
		if strings.Contains(got, "hunter2") || strings.Count(got, "https://[REDACTED]@example.com") != want {
			t.Errorf("got %q", got)
		}
	}
}

func TestGPUsAreReadEachSecondFromTheStartOfTraining(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, stopped := time.Now(), make(chan struct{})
		time.AfterFunc(76500*time.Millisecond, func() { close(stopped) })
		ranks := func() map[string][]int64 {
			if time.Since(start) < 5100*time.Millisecond {
				return nil
			}
			return map[string][]int64{"fake-1": {0}}
		}
		var got []int
		atEachReading(stopped, ranks, func(map[string][]int64) { got = append(got, int(time.Since(start).Seconds())) })
		want := []int{0, 5}
		for i := range earlyReadings {
			want = append(want, 6+i)
		}
		want = append(want, 70, 75)
		if !slices.Equal(got, want) {
			t.Errorf("read after %v seconds, want %v", got, want)
		}
	})
}

func TestGPUsAreSampledWithTheirRanks(t *testing.T) {
	sink := newLineSink()
	ranks := func() map[string][]int64 { return map[string][]int64{"fake-1": {5, 6}, "fake-9": {7}} }
	stop := sampleGPUs(nvmltest.Build(t, 0), &reporter{sink: sink}, launcherResource(Identity{RunID: "run"}, "node"), ranks)
	<-sink.arrived
	stop()
	for _, want := range []string{
		"steplens.gpu.clock hw.id=GPU-fake-0 hw.type=gpu hw.model=Fake 100 gpu.index=0\n",
		"steplens.gpu.throttled hw.id=GPU-fake-1 hw.type=gpu hw.model=Fake 100 gpu.index=1 gpu.throttle_reasons=power cap,temperature dl.rank=5\n",
		"steplens.gpu.clock hw.id=GPU-fake-1 hw.type=gpu hw.model=Fake 100 gpu.index=1 dl.rank=6\n",
		"hw.gpu.memory.usage hw.id=MIG-fake-9 hw.type=gpu hw.model=Fake 100 gpu.index=2 dl.rank=7\n",
	} {
		if !strings.Contains(sink.text, want) {
			t.Errorf("no %q in:\n%s", want, sink.text)
		}
	}
	if strings.Contains(sink.text, "fake-2") || strings.Contains(sink.text, "hw.power") {
		t.Errorf("what is unknown was sent:\n%s", sink.text)
	}
}
