package local

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/local/part"
	"github.com/steplens/steplens/internal/store/local/wal"
)

func TestNoFlippedBitPassesForAnotherManifest(t *testing.T) {
	dir := t.TempDir()
	storeAlone(t, dir, 1)
	text, _ := os.ReadFile(folder(dir).path(manifestName))
	if _, sound := decodeManifest(text); !sound {
		t.Fatalf("this is not sound:\n%s", text)
	}
	for bit := range 8 * (len(text) - len("\n}\n")) {
		text[bit/8] ^= 1 << (bit % 8)
		if _, sound := decodeManifest(text); sound {
			t.Errorf("this passes:\n%s", text)
		}
		text[bit/8] ^= 1 << (bit % 8)
	}
}

func TestEitherCopyOfTheManifestStandsInForTheOther(t *testing.T) {
	for _, name := range manifestNames {
		for how, change := range map[string]func(now, old string) string{
			"missing": func(string, string) string { return "" },
			"damaged": func(now, _ string) string { return strings.Replace(now, `"parts"`, `"qarts"`, 1) },
			"old":     func(_, old string) string { return old },
		} {
			dir := t.TempDir()
			path := folder(dir).path(name)
			storeAlone(t, dir, 1)
			old, _ := os.ReadFile(path)
			storeAlone(t, dir, 2)
			rewrite(t, path, func(now []byte) []byte { return []byte(change(string(now), string(old))) })
			if how == "missing" {
				os.Remove(path)
			}
			if warnings := expectStored(t, dir, labels(0, 1, 2)); how != "old" && !strings.Contains(fmt.Sprint(warnings), path+" is "+how) {
				t.Errorf("%s %s: the warnings are %v", how, name, warnings)
			}
			closeStore(t, openStore(t, dir, scratchDisk, defaultLimits))
			if m, err := folder(dir).readManifest(); err != nil || m.copiesDiffer || expectStored(t, dir, labels(0, 1, 2)) != nil {
				t.Errorf("%s %s: a writer left %+v, %v", how, name, m, err)
			}
		}
	}
}

func TestAMissingLogIsNamed(t *testing.T) {
	dir := t.TempDir()
	storeAlone(t, dir, 1)
	s := openStore(t, dir, scratchDisk, defaultLimits)
	mustAppend(t, s, spans(0, 2))
	crash(s)
	path := files(t, dir, "log/*")[0]
	os.Remove(path)
	if warnings := expectStored(t, dir, labels(0, 1)); !strings.Contains(fmt.Sprint(warnings), path+" is missing") {
		t.Errorf("the warnings are %v", warnings)
	}
}

func TestLogsThatAreDeletedInUseHoldNothingUp(t *testing.T) {
	dir := t.TempDir()
	s := openStore(t, dir, scratchDisk, defaultLimits)
	for n := 1; n <= 2; n++ {
		mustAppend(t, s, spans(0, n))
		os.RemoveAll(folder(dir).path(logsName))
	}
	if err := s.Remove(t.Context(), store.Removal{}); err != nil {
		t.Fatal(err)
	}
	expectStored(t, dir, labels(0, 1, 2))

	// A sealed log is closed, and cannot be brought back.
	s.writer.mu.Lock()
	s.writer.sealed = append(s.writer.sealed, &sealedLog{s.writer.lastNumber.Add(1), logIndex{}})
	s.writer.mu.Unlock()
	mustAppend(t, s, spans(0, 3))
	if err := s.Remove(t.Context(), store.Removal{}); err != nil {
		t.Fatal(err)
	}
	expectStored(t, dir, labels(0, 1, 2, 3))
}

func TestDeletingTheLockMakesNoSecondWriter(t *testing.T) {
	dir := t.TempDir()
	first := openStore(t, dir, scratchDisk, defaultLimits)
	mustAppend(t, first, spans(0, 1))
	os.Remove(folder(dir).path(writerLockName))
	storeAlone(t, dir, 2)
	mustAppend(t, first, spans(0, 3))
	expectStored(t, dir, labels(0, 1, 2, 3))
}

func TestNothingIsAcknowledgedIntoADeletedFolder(t *testing.T) {
	dir := t.TempDir()
	s := openStore(t, dir, scratchDisk, defaultLimits)
	mustAppend(t, s, spans(0, 1))
	os.RemoveAll(dir)
	storeAlone(t, dir, 2)
	if err := tryAppend(t.Context(), s, spans(0, 3)); !errors.Is(err, record.ErrUnavailable) || !strings.Contains(err.Error(), "deleted or moved") {
		t.Errorf("got %v", err)
	}
	_ = s.Close(t.Context())
	expectStored(t, dir, labels(0, 2))
}

func TestAHandOverThatIsCutOrClearedFails(t *testing.T) {
	dir := t.TempDir()
	openStore(t, dir, scratchDisk, defaultLimits)
	second := openStore(t, dir, scratchDisk, defaultLimits)
	blocks, _, _ := new(record.Splitter).Split(spans(0, 1))
	entry := wal.Append(nil, blocks[0])
	if _, err := second.handOver(t.Context(), request{content: append(entry, entry[:20]...), suffix: appendSuffix}); err == nil {
		t.Error("half a request was taken for the whole")
	}
	if _, err := second.readAnswer("cleared"); err == nil || !strings.Contains(err.Error(), "was cleared") {
		t.Errorf("got %v", err)
	}
	expectStored(t, dir, nil)
}

func TestADamagedPartDoesNotKeepTheOthersFromShrinking(t *testing.T) {
	dir := t.TempDir()
	s := openStore(t, dir, scratchDisk, defaultLimits)
	for n := 1; n <= 2; n++ {
		mustAppend(t, s, spans(0, n))
		mustAppend(t, s, spans(1, n))
		if err := s.Remove(t.Context(), store.Removal{}); err != nil {
			t.Fatal(err)
		}
	}
	path := files(t, dir, "parts/*")[0]
	rewrite(t, path, func(b []byte) []byte { return make([]byte, len(b)) })
	blocks, _, _ := new(record.Splitter).Split(spans(0, 1))
	removal := store.Removal{Processes: []record.ProcessID{blocks[0].Process}}
	if err := s.Remove(t.Context(), removal); !errors.Is(err, part.ErrDamaged) || !strings.Contains(err.Error(), path) {
		t.Errorf("got %v", err)
	}
	expectStored(t, dir, labels(1, 2))
	os.Remove(path)
	if err := s.Remove(t.Context(), removal); err != nil {
		t.Errorf("once it is moved away: %v", err)
	}
}
