package tracefile_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record"
)

type following struct {
	sink
	t        *testing.T
	follower *tracefile.Follower
}

func follow(t *testing.T, path string) *following {
	f := &following{t: t}
	f.follower = tracefile.NewFollower([]string{path}, &f.sink, f.options())
	return f
}

// poll checks the spans so far, and that none was read a second time.
func (f *following) poll(want string) {
	f.t.Helper()
	summary, err := f.follower.Poll(f.t.Context())
	if err != nil || f.spans() != want || f.repeats > 0 {
		f.t.Fatalf("spans %q, want %q; %+v, error %v", f.spans(), want, summary, err)
	}
}

func appendTo(t *testing.T, path, content string) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_APPEND|os.O_WRONLY|os.O_CREATE, 0o600)
	must(t, err)
	_, err = file.WriteString(content)
	must(t, errors.Join(err, file.Close()))
}

func TestFollowEveryLayoutAsItGrows(t *testing.T) {
	for name, content := range layouts {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			f := follow(t, dir)
			for step := 1; content != ""; step += 1 + step/2 {
				n := min(step, 150, len(content))
				appendTo(t, filepath.Join(dir, "in"), content[:n])
				content = content[n:]
				_, err := f.follower.Poll(t.Context())
				must(t, err)
			}
			if f.spans() != "a b" || len(f.warnings) > 0 {
				t.Errorf("spans %q, warnings %v", f.spans(), f.warnings)
			}
		})
	}
}

func TestFollowRotationAndRewriting(t *testing.T) {
	for _, watch := range []string{"traces.jsonl", "."} {
		t.Run(watch, func(t *testing.T) {
			dir := t.TempDir()
			path, old := write(t, filepath.Join(dir, "traces.jsonl"), otlp("a")), filepath.Join(dir, "traces-1.jsonl")
			f := follow(t, filepath.Join(dir, watch))
			f.poll("a")
			if summary, _ := f.follower.Poll(t.Context()); summary.Files != 0 {
				t.Errorf("an idle poll read %+v", summary)
			}
			appendTo(t, path, otlp("b"))
			must(t, os.Rename(path, old))
			f.poll("a b")
			appendTo(t, old, otlp("c"))
			write(t, path, otlp("d")+otlp("e"))
			f.poll("a b c d e")
			write(t, path, otlp("f")) // truncated
			f.poll("a b c d e f")
			write(t, path, otlp("g")+otlp("h")) // rewritten, and longer
			f.poll("a b c d e f g h")
			must(t, os.Rename(write(t, filepath.Join(t.TempDir(), "new"), otlp("i")+otlp("j")), path))
			f.poll("a b c d e f g h i j")
			if len(f.warnings)+len(f.skipped) > 0 {
				t.Errorf("warnings %v, skipped %v", f.warnings, f.skipped)
			}
		})
	}
}

func TestFollowWarnsOnceAndReadsOn(t *testing.T) {
	dir := t.TempDir()
	path := write(t, filepath.Join(dir, "traces"), otlp("a")+otlp("x")[:99]+"\n"+otlp("b"))
	log := write(t, filepath.Join(dir, "log"), "starting\n")
	f := follow(t, dir)
	f.poll("a b")
	appendTo(t, log, "still starting\n")
	appendTo(t, path, otlp("c"))
	f.poll("a b c")
	appendTo(t, log, console("d"))
	f.poll("a b c d")
	if len(f.warnings) != 1 || !strings.Contains(f.warnings[0].Error(), "line 2") || len(f.skipped) != 1 {
		t.Errorf("warnings %v, skipped %v", f.warnings, f.skipped)
	}
}

func TestFollowRetriesWithoutLoss(t *testing.T) {
	for _, name := range []string{"json lines", "torchrun", "gzip", "frames", "protobuf"} {
		t.Run(name, func(t *testing.T) {
			path := write(t, filepath.Join(t.TempDir(), "in"), layouts[name])
			f := follow(t, path)
			f.refuse = func(r record.Request) (record.Outcome, error) {
				if strings.Contains(string(r.Proto), "\x2a\x01b") {
					return record.Outcome{}, record.ErrUnavailable
				}
				return record.Outcome{}, nil
			}
			if _, err := f.follower.Poll(t.Context()); !errors.Is(err, record.ErrUnavailable) {
				t.Fatalf("error %v", err)
			}
			f.refuse = nil
			if _, err := f.follower.Poll(t.Context()); err != nil || f.spans() != "a b" || len(f.warnings) > 0 {
				t.Errorf("spans %q, warnings %v, error %v", f.spans(), f.warnings, err)
			}
		})
	}
}

func TestFollowMissingPath(t *testing.T) {
	if _, err := follow(t, filepath.Join(t.TempDir(), "absent")).follower.Poll(t.Context()); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("error %v", err)
	}
}
