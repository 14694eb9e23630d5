package local

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store"
)

// stopWriter holds a folder's lock and answers nothing, as a stopped process does.
func stopWriter(t *testing.T, dir string) (end func()) {
	t.Helper()
	held, err := folder(dir).lockForWriter()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(held.release)
	return held.release
}

func processOf(rank int) []record.ProcessID {
	blocks, _, _ := new(record.Splitter).Split(spans(rank, 1))
	return []record.ProcessID{blocks[0].Process}
}

func TestAStoppedWriterCostsOthersNothing(t *testing.T) {
	dir := t.TempDir()
	first := openStore(t, dir, scratchDisk, defaultLimits)
	mustAppend(t, first, spans(0, 1, 2))
	mustAppend(t, first, spans(1, 1))
	closeStore(t, first)
	end := stopWriter(t, dir)

	second, stamp := openStore(t, dir, scratchDisk, defaultLimits), Stamp(dir)
	for _, request := range []record.Request{spans(0, 2, 3), spans(0, 3, 4), spans(1, 2), spans(2, 1)} {
		mustAppend(t, second, request)
	}
	if !second.stopped.isKnown(folder(dir).lastActivity()) || Stamp(dir) == stamp {
		t.Error("the next write would wait again, or readers would not look")
	}
	kept := append(labels(0, 1, 2, 3, 4), labels(2, 1)...)
	expectStored(t, dir, append(labels(1, 1, 2), kept...))

	if err := second.Remove(t.Context(), store.Removal{Processes: processOf(1)}); err != nil {
		t.Fatal(err)
	}
	if warnings := expectStored(t, dir, kept); len(warnings) > 0 {
		t.Errorf("after a plain removal, the warnings are %v", warnings)
	}
	if err := second.Remove(t.Context(), store.Removal{Before: 1}); err == nil || !strings.Contains(err.Error(), "is stopped") {
		t.Errorf("a removal by age gives %v", err)
	}

	if err := second.Remove(t.Context(), store.Removal{Processes: processOf(2)}); err != nil {
		t.Fatal(err)
	}
	mustAppend(t, second, spans(2, 1))
	if warnings := expectStored(t, dir, kept); !slices.Equal(warnings, []error{errRemovalWaits}) {
		t.Errorf("after storing a removed process again, the warnings are %v", warnings)
	}

	// The next writer carries out the removals before it stores anything.
	closeStore(t, second)
	end()
	third := openStore(t, dir, scratchDisk, defaultLimits)
	mustAppend(t, third, spans(1, 1))
	closeStore(t, third)
	if left := files(t, dir, "inbox/*"); left != nil {
		t.Errorf("left %q", left)
	}
	expectStored(t, dir, append(labels(1, 1), kept...))
}

func TestABusyWriterIsWaitedFor(t *testing.T) {
	dir := t.TempDir()
	first := openStore(t, dir, disk{sync: func(file *os.File) error {
		if strings.HasSuffix(file.Name(), ".log") {
			time.Sleep(silenceLimit + silenceLimit/2)
		}
		return nil
	}}, defaultLimits)
	second := openStore(t, dir, scratchDisk, defaultLimits)
	mustAppend(t, second, spans(0, 1, 1, 2))
	// Only the writer can tell a repeat.
	if added := second.Added()[record.Traces]; added != 2 {
		t.Errorf("it added %d spans", added)
	}
	crash(first)
}

func TestADamagedPendingRequestLeavesTheOthers(t *testing.T) {
	dir := t.TempDir()
	storeAlone(t, dir, 1)
	end, sender := stopWriter(t, dir), openStore(t, dir, scratchDisk, defaultLimits)
	for n := 2; n <= 4; n++ {
		mustAppend(t, sender, spans(0, n))
	}
	rewrite(t, files(t, dir, "inbox/*")[1], func(b []byte) []byte { return b[:len(b)-1] })
	if warnings := expectStored(t, dir, labels(0, 1, 2, 4)); len(warnings) != 1 {
		t.Errorf("got the warnings %v", warnings)
	}
	end()
	mustAppend(t, sender, spans(0, 5))
	if warnings := expectStored(t, dir, labels(0, 1, 2, 4, 5)); len(warnings) != 0 {
		t.Errorf("got the warnings %v", warnings)
	}
}

func TestAWriterThatStepsAsideLetsAnotherLead(t *testing.T) {
	dir := t.TempDir()
	first, second := openStore(t, dir, scratchDisk, defaultLimits), openStore(t, dir, scratchDisk, defaultLimits)
	mustAppend(t, first, spans(0, 1))
	first.StepAside(func() {
		mustAppend(t, second, spans(0, 2))
		if second.writer == nil {
			t.Error("the lock was not given up")
		}
	})
	mustAppend(t, first, spans(0, 2, 3))
	expectStored(t, dir, labels(0, 1, 2, 3))
}

func TestFilesThatWereWrittenForAllToReadAreClosed(t *testing.T) {
	dir := t.TempDir()
	storeAlone(t, dir, 1)
	theirs := folder(dir).path(logsName, "theirs.sh")
	if err := os.WriteFile(theirs, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	paths := append(files(t, dir, "*"), files(t, dir, "*/*")...)
	for _, path := range append(paths, dir) {
		if err := os.Chmod(path, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	openStore(t, dir, scratchDisk, defaultLimits)
	for _, path := range append(paths, dir) {
		info, err := os.Stat(path)
		if err != nil || (info.Mode().Perm()&0o077 == 0) == (path == dir || path == theirs) {
			t.Errorf("%s: %v, %v", path, info.Mode(), err)
		}
	}
}
