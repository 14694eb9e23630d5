package launch

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/testkit"
)

// journalScript ends enough spans to fill several files, and is then killed in the middle of another.
const journalScript = `
import os, sys, time
from steplens import _journal, _outbox, _settings

_settings.launcher_folder = lambda: sys.argv[1]
for _ in range(3000):
    span = _outbox.begin("Sampler.act")
    span.attributes = {"padding": "x" * 1000}
    _outbox.send(span)
os.write(_journal.journal._file, b"\x0a\x7f cut short")
print("ready", flush=True)
time.sleep(600)
`

func TestAKilledProcessLosesNoSpanThatHadEnded(t *testing.T) {
	dir, sink := t.TempDir(), newLineSink()
	actor := exec.Command(testkit.Python(t), "-B", "-c", journalScript, dir)
	actor.Dir, actor.Stderr = testkit.Path("python"), os.Stderr
	stdout, _ := actor.StdoutPipe()
	if err := actor.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { kill(actor) })
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		t.Fatal("the actor failed")
	}
	w := newWatcher(dir, openSpanPeriod, &reporter{sink: sink})
	if !w.poll(0).progressed || w.poll(0).progressed {
		t.Error("spans that ended are progress, and nothing else is")
	}
	if left, _ := os.ReadDir(dir); len(left) != 1 {
		t.Errorf("want only the file that is being written, got %v", left)
	}
	kill(actor)
	poll(w, 1)
	if left, _ := os.ReadDir(dir); len(left) > 0 || strings.Count(sink.text, "Sampler.act") != 3000 {
		t.Errorf("got %d spans, and left %v behind", strings.Count(sink.text, "Sampler.act"), left)
	}
}
