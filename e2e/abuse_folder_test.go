//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/testkit"
)

// tinyDisk returns a folder on a file system of its own, mounted where only this test's processes look.
func tinyDisk(t *testing.T, size string) string {
	dir := t.TempDir()
	holder := exec.Command("unshare", "--map-root-user", "--mount", "sh", "-c",
		`mount -t tmpfs -o size="$1" tmpfs "$0" && echo && exec cat`, dir, size)
	input, _ := holder.StdinPipe()
	output, _ := holder.StdoutPipe()
	err := holder.Start()
	if err == nil {
		t.Cleanup(func() {
			input.Close()
			_ = holder.Wait()
		})
		_, err = bufio.NewReader(output).ReadByte()
	}
	if err != nil {
		t.Skipf("cannot mount a tmpfs in a user namespace here, so a limit on file sizes has to stand in: %v", err)
	}
	return fmt.Sprintf("/proc/%d/root%s", holder.Process.Pid, dir)
}

func (v *cappedServer) wantRetryLater(request record.Request, cause string) {
	v.t.Helper()
	if got := v.send(request, ""); got.status != http.StatusServiceUnavailable || !strings.Contains(got.text, cause) {
		v.t.Errorf("got %v, want 503 and %q", got, cause)
	}
}

// awaitSweep waits until readers have let go of the parts that were removed, whose room is then free.
func awaitSweep(t *testing.T, data string) {
	for began := time.Now(); ; time.Sleep(readerPause) {
		manifest, _ := os.ReadFile(filepath.Join(data, "manifest.json"))
		parts, _ := os.ReadDir(filepath.Join(data, "parts"))
		if len(parts) == len(partFile.FindAll(manifest, -1)) {
			return
		}
		if time.Since(began) > abuseTimeout {
			t.Fatalf("removed parts stay on the disk: %v", parts)
		}
	}
}

func TestAbuseAFullDisk(t *testing.T) {
	parallelUnlessFull(t)
	disk := tinyDisk(t, "3m")
	data := filepath.Join(disk, "data")
	v := serveWatched(t, data)

	// First steplens fills it itself, with text that does not compress.
	bulk := func(n int) record.Request {
		return trainingBatch("bulk", 0, n, recently, func() string { return rand.Text() + rand.Text() + rand.Text() + rand.Text() })
	}
	stored := 0
	for got := v.send(bulk(0), ""); !strings.Contains(got.text, "the disk is full"); got = v.send(bulk(stored), "") {
		if got.status == http.StatusOK {
			stored++
		} else if got.status != http.StatusServiceUnavailable {
			t.Fatalf("got %v", got)
		}
	}
	if got := storedSpans(t, data); stored == 0 || got < (1+stored)*spansPerBatch {
		t.Errorf("%d spans are stored, after %d batches", got, 1+stored)
	}
	testkit.Run(t, "rm", "--data", data, "bulk")
	v.deliver(plainBatch(1))

	// Then something else takes the last byte, and the server is killed meanwhile.
	filler := filepath.Join(disk, "filler")
	awaitSweep(t, data)
	if err := os.WriteFile(filler, make([]byte, 4<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk gave %v", err)
	}
	v.wantRetryLater(bulk(0), "the disk is full")
	v.end(syscall.SIGKILL)
	v = serveCapped(t, data).keepViewing("kept")
	v.wantRetryLater(bulk(0), "the disk is full")
	wantSpans(t, data, 2*spansPerBatch)
	capture := testkit.Path("testdata", "captures", "train-healthy", "otlp.jsonl.gz")
	if got := runCapped(t, "import", "--data", data, capture); !strings.Contains(got.stderr, "the disk is full") {
		t.Errorf("an import gave %v: %s", got.err, got.stderr)
	}
	os.Remove(filler)
	v.deliver(plainBatch(2))
	v.end(syscall.SIGTERM)
	wantSpans(t, data, 3*spansPerBatch)
}

// Unlike a full disk, this cannot be seen coming, and cuts a write short.
func TestAbuseALimitOnFileSizes(t *testing.T) {
	parallelUnlessFull(t)
	data := t.TempDir()
	v := serveWatched(t, data)
	v.limit(unix.RLIMIT_FSIZE, uint64(len(plainBatch(0).Proto)))
	v.wantRetryLater(plainBatch(1), "file too large")
	wantSpans(t, data, spansPerBatch)
	v.limit(unix.RLIMIT_FSIZE, unix.RLIM_INFINITY)
	v.deliver(plainBatch(1))
	wantSpans(t, data, 2*spansPerBatch)
}

func TestAbuseTwoServersOnOneFolder(t *testing.T) {
	parallelUnlessFull(t)
	data := t.TempDir()
	first := serveWatched(t, data)
	got := runCapped(t, "serve", "--data", data, "--otlp-grpc", "off", "--otlp-http", "off", "--ui", "off")
	if got.err == nil || !strings.Contains(got.stderr, "another steplens serve has") {
		t.Errorf("a second server gave %v: %s", got.err, got.stderr)
	}

	// Someone takes the locks for stale. There is still one writer, to which the other hands what it gets.
	if err := errors.Join(os.Remove(filepath.Join(data, "server.lock")), os.Remove(filepath.Join(data, "writer.lock"))); err != nil {
		t.Fatal(err)
	}
	second := serveCapped(t, data).keepViewing("kept")
	for n := 1; n <= 2; n++ {
		second.deliver(plainBatch(n))
		first.deliver(plainBatch(n))
	}
	first.end(syscall.SIGKILL)
	second.deliver(plainBatch(3))
	second.end(syscall.SIGTERM)
	wantSpans(t, data, 4*spansPerBatch)
}

func TestAbuseDamagedAndMissingFiles(t *testing.T) {
	parallelUnlessFull(t)
	// The folder has a batch in a part, and two in a log.
	sound := t.TempDir()
	v := serveCapped(t, sound)
	v.deliver(plainBatch(0))
	v.end(syscall.SIGTERM)
	v = serveCapped(t, sound)
	v.deliver(plainBatch(1))
	v.deliver(plainBatch(2))
	v.end(syscall.SIGKILL)

	for _, c := range []struct {
		file string
		// lost counts the batches that damage costs, and that deletion does.
		lost  [2]int
		named bool
	}{
		{"manifest.json", [2]int{}, true},
		{"manifest.copy.json", [2]int{}, true},
		{"parts/*", [2]int{1, 1}, true},
		{"log/*", [2]int{1, 2}, true},
		{"logs.json", [2]int{}, false},
		{"*.lock", [2]int{}, false},
		{"inbox", [2]int{}, false},
	} {
		for deleted, how := range []string{"damaged", "missing"} {
			t.Run(how+" "+strings.TrimSuffix(c.file, "/*"), func(t *testing.T) {
				data := t.TempDir()
				err := os.CopyFS(data, os.DirFS(sound))
				paths, _ := filepath.Glob(filepath.Join(data, c.file))
				for _, path := range paths {
					err = errors.Join(err, damageFile(path, deleted == 1))
				}
				if err != nil || paths == nil {
					t.Fatalf("damaging %q: %v", paths, err)
				}
				got := runCapped(t, "report", "--data", data, "kept")
				if got.err != nil || strings.Contains(got.stderr, paths[0]) != c.named {
					t.Errorf("report gave %v: %s", got.err, got.stderr)
				}
				v := serveCapped(t, data)
				v.deliver(plainBatch(3))
				v.view("/data/run?run=kept")
				v.end(syscall.SIGTERM)
				if c.named && !strings.Contains(v.Output(), paths[0]) {
					t.Errorf("serve does not name it:\n%s", v.Output())
				}
				wantSpans(t, data, (4-c.lost[deleted])*spansPerBatch)
			})
		}
	}
}

// damageFile deletes a file, or overwrites some of it, or leaves garbled requests in a folder.
func damageFile(path string, deleted bool) error {
	garbage := bytes.Repeat([]byte{0xa5}, 16)
	content, err := os.ReadFile(path)
	switch {
	case deleted:
		return os.Remove(path)
	case errors.Is(err, syscall.EISDIR):
		return errors.Join(os.WriteFile(filepath.Join(path, "a.append"), garbage, 0o600),
			os.WriteFile(filepath.Join(path, "b.remove"), garbage, 0o600))
	}
	return errors.Join(err, os.WriteFile(path, append(content[:max(0, len(content)-len(garbage))], garbage...), 0o600))
}
