package local

import (
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/store"
)

func TestEachSpanIsStoredOnceInAnyOrderThroughCrashesAndMerges(t *testing.T) {
	for seed := range uint64(4) {
		dir, rng := t.TempDir(), rand.New(rand.NewPCG(seed, 1))
		s := openStore(t, dir, scratchDisk, tinyLimits)
		want := map[string]bool{}
		for turn := range 150 {
			rank, numbers := rng.IntN(4), make([]int, 1+rng.IntN(12))
			for i := range numbers {
				numbers[i] = 1 + rng.IntN(20+2*turn)
			}
			mustAppend(t, s, spans(rank, numbers...))
			for _, label := range labels(rank, numbers...) {
				want[label] = true
			}
			switch rng.IntN(12) {
			case 0:
				crash(s)
				s = openStore(t, dir, scratchDisk, tinyLimits)
			case 1:
				closeStore(t, s)
				s = openStore(t, dir, scratchDisk, tinyLimits)
			case 2:
				if warnings := expectStored(t, dir, slices.Collect(maps.Keys(want))); warnings != nil {
					t.Fatal(warnings)
				}
			}
		}
		closeStore(t, s)
		expectStored(t, dir, slices.Collect(maps.Keys(want)))
	}
}

func TestConcurrentRetriesCountOnce(t *testing.T) {
	dir := t.TempDir()
	s := openStore(t, dir, scratchDisk, tinyLimits)
	var want []string
	var senders sync.WaitGroup
	for n := 1; n < 100; n += 2 {
		want = append(want, labels(0, n, n+1)...)
		for range 3 {
			senders.Go(func() {
				if err := tryAppend(t.Context(), s, spans(0, n, n+1)); err != nil {
					t.Error(err)
				}
			})
		}
	}
	senders.Wait()
	expectStored(t, dir, want)
	if added := s.Added()[record.Traces]; added != 100 {
		t.Errorf("%d were counted as added", added)
	}
}

func TestMetricsAndLogsSentTwiceCountOnce(t *testing.T) {
	dir := t.TempDir()
	line := recordtest.Event{Name: "retrying"}
	for _, want := range []store.Counts{{0, 2, 2}, {}} {
		s := openStore(t, dir, scratchDisk, defaultLimits)
		mustAppend(t, s, recordtest.Gauge(nil, "loss", 1, 2.5))
		mustAppend(t, s, recordtest.Gauge(nil, "loss", 1, 2.6))
		mustAppend(t, s, recordtest.Logs(nil, line, line))
		closeStore(t, s)
		if s.Added() != want {
			t.Errorf("added %v, want %v", s.Added(), want)
		}
	}
}

func TestAScanOfSomeProcessesSkipsTheOthersPages(t *testing.T) {
	dir := t.TempDir()
	s := openStore(t, dir, scratchDisk, defaultLimits)
	numbers := make([]int, 9000) // More than a page of any column holds.
	for i := range numbers {
		numbers[i] = i + 1
	}
	for rank := range 4 {
		mustAppend(t, s, spans(rank, numbers...))
	}
	closeStore(t, s)

	view := snapshot(t, dir)
	defer view.Close()
	var want []string
	for _, p := range []*record.Process{view.Processes()[1], view.Processes()[3]} {
		want = append(want, labels(int(record.PlainMap(p.Attributes())["dl.rank"].(int64)), numbers...)...)
	}
	slices.Sort(want)
	if got := scanLabels(t, view, []record.ProcessID{view.Processes()[3].ID, view.Processes()[1].ID}); !slices.Equal(got, want) {
		t.Errorf("got %d spans, or the wrong ones", len(got))
	}
	for key, want := range map[string]bool{"label": true, "other": false} {
		if got, err := view.Mentions(t.Context(), view.processIDs(), nil, func(k string) bool { return k == key }); got != want || err != nil {
			t.Errorf("Mentions(%q) = %v, %v", key, got, err)
		}
	}
}

// storeAlone stores one span as a part of its own.
func storeAlone(t *testing.T, dir string, n int) {
	s := openStore(t, dir, scratchDisk, defaultLimits)
	mustAppend(t, s, spans(0, n))
	closeStore(t, s)
}

func TestSmallPartsAreMergedButOutliveTheirReaders(t *testing.T) {
	dir := t.TempDir()
	for n := 1; n < mergeCount; n++ {
		storeAlone(t, dir, n)
	}
	reader := snapshot(t, dir)
	storeAlone(t, dir, mergeCount)
	if got := files(t, dir, "parts/*"); len(got) != mergeCount {
		t.Errorf("want the merged part and those being read, got %q", got)
	}
	if got := scanLabels(t, reader, reader.processIDs()); len(got) != mergeCount-1 {
		t.Errorf("the reader now sees %q", got)
	}
	reader.Close()
	closeStore(t, openStore(t, dir, scratchDisk, defaultLimits))
	if got := files(t, dir, "*/*"); len(got) != 1 {
		t.Errorf("want one file, got %q", got)
	}
	expectStored(t, dir, labels(0, 1, 2, 3, 4, 5, 6, 7, 8))
}

func TestAQuietLogBecomesAPart(t *testing.T) {
	dir := t.TempDir()
	s := openStore(t, dir, scratchDisk, limits{logBytes: 1 << 20, partBytes: 1 << 20, logAge: 10 * time.Millisecond})
	mustAppend(t, s, spans(0, 1))
	<-s.writer.flushedOne
	if got := files(t, dir, "parts/*"); len(got) != 1 {
		t.Errorf("the parts are %q", got)
	}
}

func TestASecondProcessHandsItsWritesOverAndThenTakesOver(t *testing.T) {
	dir := t.TempDir()
	first, second := openStore(t, dir, scratchDisk, defaultLimits), openStore(t, dir, scratchDisk, defaultLimits)
	mustAppend(t, first, spans(0, 1, 2))
	mustAppend(t, second, spans(0, 2, 3))
	expectStored(t, dir, labels(0, 1, 2, 3))

	crash(first)
	mustAppend(t, second, spans(0, 3, 4))
	mustAppend(t, second, spans(0, 5))
	expectStored(t, dir, labels(0, 1, 2, 3, 4, 5))
	if added, left := second.Added()[record.Traces], files(t, dir, "inbox/*"); added != 3 || left != nil {
		t.Errorf("it added %d spans, and left %q", added, left)
	}
}

func TestFoldersThatCannotBeUsedAreRefusedUntouched(t *testing.T) {
	for want, manifest := range map[string]string{
		"has data format 7, and this steplens knows only format 1": `{"format": 7, "parts": "of a new shape"}`,
		"is damaged, or not steplens's":                            `{"format": 1, "parts": [{"file": "../../elsewhere"}]}`,
		"is missing although the folder has data":                  "",
	} {
		dir := t.TempDir()
		storeAlone(t, dir, 1)
		for _, name := range manifestNames {
			path := folder(dir).path(name)
			rewrite(t, path, func([]byte) []byte { return []byte(manifest) })
			if manifest == "" {
				os.Remove(path)
			}
		}
		_, readErr := OpenSnapshot(dir)
		_, writeErr := Open(dir, store.Options{})
		for _, err := range []error{readErr, writeErr} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
		if len(files(t, dir, "parts/*")) != 1 {
			t.Errorf("%s: the part is gone", want)
		}
	}
}

func TestALogOfTinyEntriesEndsEarly(t *testing.T) {
	dir := t.TempDir()
	s := openStore(t, dir, scratchDisk, defaultLimits)
	blocks, _, _ := new(record.Splitter).Split(spans(0, 1))
	if err := s.Append(t.Context(), slices.Repeat(blocks, maxLogEntries), true); err != nil {
		t.Fatal(err)
	}
	first := files(t, dir, "log/*")[0]
	mustAppend(t, s, spans(0, 2))
	if logs := files(t, dir, "log/*"); slices.Max(logs) == first {
		t.Errorf("the logs are %q", logs)
	}
	expectStored(t, dir, labels(0, 1, 2))
}
