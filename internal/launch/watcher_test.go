package launch

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/testkit"
)

// rankScript drives the hook's own recorder and watchdog, without PyTorch.
const rankScript = `
import ctypes, sys, time
from steplens import _otlp, _recorder, _state, _watchdog

recorder = _recorder.Recorder(lambda: True)
recorder.state = state = _state.State(sys.argv[1])
recorder.set_training_thread()
resource = _otlp.resource({"dl.rank": 3})
state.publish("resource", resource)
state.publish("gpu", b"fake-1")
state.words[_state.ITERATION], state.words[_state.COLLECTIVES] = 7, 9
recorder.set_root(recorder.new_root("step", recorder.now()))
recorder.open("forward")
_watchdog.Watchdog(recorder, {"dl.rank": 3}, None).start(dict)
while not state.words[_state.STACK_THREAD]:
    time.sleep(0.01)

def hold_the_gil():
    libc = ctypes.PyDLL(None)
    libc.write(1, b"ready\n", 6), libc.sleep(600)

hold_the_gil()
`

func startRank(t *testing.T) (*exec.Cmd, *watcher, *lineSink) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux can signal one thread")
	}
	dir, sink := t.TempDir(), newLineSink()
	rank := exec.Command(testkit.Python(t), "-B", "-c", rankScript, dir)
	rank.Dir, rank.Stderr = testkit.Path("python"), os.Stderr
	stdout, _ := rank.StdoutPipe()
	if err := rank.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { kill(rank) })
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err == io.EOF {
		t.Fatal("the rank failed")
	}
	return rank, newWatcher(dir, openSpanPeriod, &reporter{sink: sink}), sink
}

func kill(rank *exec.Cmd) {
	_ = rank.Process.Kill()
	_ = rank.Wait()
}

// poll lets that many seconds pass for the watcher.
func poll(w *watcher, seconds int) (last jobStatus) {
	for range seconds {
		last = w.poll(time.Second)
	}
	return last
}

func wantLines(t *testing.T, sink *lineSink, pattern string) {
	t.Helper()
	if !regexp.MustCompile("^" + pattern + "$").MatchString(sink.text) {
		t.Errorf("got:\n%s\nwant:\n%s", sink.text, pattern)
	}
	sink.text = ""
}

func TestARankThatHoldsTheGILIsReportedWithItsLine(t *testing.T) {
	rank, w, sink := startRank(t)
	if s := poll(w, 10); !s.underWay || s.progressed || !slices.Equal(w.ranksByGPU()["fake-1"], []int64{3}) {
		t.Errorf("got %+v and the GPUs %v", s, w.ranksByGPU())
	}
	wantLines(t, sink, "")
	poll(w, 1)
	for w.poll(0).stallUnreported {
		time.Sleep(time.Millisecond)
	}
	const shared = ` span.start_unix_nano=\d+ idle_seconds=10 dl.iteration=7 collective.count=9 process.frozen=true`
	wantLines(t, sink, `steplens.span.open span.name=step`+shared+`\nsteplens.span.open span.name=forward`+shared+
		` code.stacktrace=  File "<string>", line 22, in <module>\n  File "<string>", line 20, in hold_the_gil\n\n`)
	poll(w, 10)
	if strings.Count(sink.text, "in hold_the_gil") != 1 {
		t.Errorf("want one more report after another period, got:\n%s", sink.text)
	}
	if _, alive := lockHolder(w.processes[strconv.Itoa(rank.Process.Pid)].file); !alive {
		t.Error("asking for the stack woke the rank")
	}
}

func TestAKilledRankIsReportedAsFarAsItsParentTells(t *testing.T) {
	const open = `(steplens.span.open span.name=(step|forward) .* dl.iteration=7 collective.count=9\n){2}`
	for status, pattern := range map[string]string{
		"-9":      open + "steplens.process.exit signal=SIGKILL dl.iteration=7\n",
		"3":       open + "steplens.process.exit process.exit.code=3 dl.iteration=7\n",
		"stopped": "steplens.process.stop stop.reason=peer\n" + open + "steplens.process.exit process.vanished=true dl.iteration=7\n",
		"":        open + "steplens.process.exit process.vanished=true dl.iteration=7\n",
	} {
		rank, w, sink := startRank(t)
		kill(rank)
		if s := poll(w, 1); s.hooked {
			t.Error("the rank seems to live")
		}
		wantLines(t, sink, "")
		if err := os.WriteFile(filepath.Join(w.dir, strconv.Itoa(rank.Process.Pid)+".status"), []byte(status), 0o600); err != nil {
			t.Fatal(err)
		}
		poll(w, 100)
		wantLines(t, sink, pattern)
		if left, _ := os.ReadDir(w.dir); len(left) > 0 {
			t.Errorf("left %v behind", left)
		}
	}
}
