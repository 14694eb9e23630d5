package local

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/local/part"
)

func TestNothingIsAcknowledgedBeforeItIsSynced(t *testing.T) {
	dir := t.TempDir()
	var synced atomic.Int64
	s := openStore(t, dir, disk{sync: func(file *os.File) error {
		if info, _ := file.Stat(); strings.HasSuffix(file.Name(), ".log") {
			synced.Store(info.Size())
		}
		return nil
	}}, defaultLimits)

	// The second write is a repeat of one that was never synced.
	blocks, _, _ := new(record.Splitter).Split(spans(0, 1))
	for _, durable := range []bool{false, true} {
		if err := s.Append(t.Context(), blocks, durable); err != nil {
			t.Fatal(err)
		}
		info, err := os.Stat(files(t, dir, "log/*")[0])
		if err != nil || (synced.Load() == info.Size()) != durable {
			t.Errorf("durable %v: %d of %d bytes are synced (%v)", durable, synced.Load(), info.Size(), err)
		}
	}
}

func TestAFullDiskIsARefusalThatARetryMends(t *testing.T) {
	dir := t.TempDir()
	var full atomic.Bool
	s := openStore(t, dir, disk{sync: func(*os.File) error {
		if full.Load() {
			return syscall.ENOSPC
		}
		return nil
	}}, defaultLimits)
	mustAppend(t, s, spans(0, 1, 2))

	full.Store(true)
	if err := tryAppend(t.Context(), s, spans(0, 2, 3)); !errors.Is(err, record.ErrUnavailable) ||
		!strings.Contains(err.Error(), "the disk is full") {
		t.Fatalf("got %v", err)
	}
	expectStored(t, dir, labels(0, 1, 2))

	full.Store(false)
	mustAppend(t, s, spans(0, 2, 3))
	expectStored(t, dir, labels(0, 1, 2, 3))
}

// Any sync may fail: of the log, a part, the manifest or a folder.
func TestSyncsThatFailAtRandomLoseAndRepeatNothing(t *testing.T) {
	dir := t.TempDir()
	closeStore(t, openStore(t, dir, scratchDisk, tinyLimits))
	var mu sync.Mutex
	rng := rand.New(rand.NewPCG(1, 1))
	flaky := disk{sync: func(*os.File) error {
		mu.Lock()
		defer mu.Unlock()
		if rng.IntN(8) == 0 {
			return syscall.EIO
		}
		return nil
	}}
	var want []string
	for n := 1; n < 600; {
		s, err := open(dir, store.Options{}, flaky, tinyLimits)
		for tries := 0; err == nil && tries < 60; tries++ {
			if tryAppend(t.Context(), s, spans(0, n, n+1, n+2)) == nil {
				want = append(want, labels(0, n, n+1, n+2)...)
				n += 3
			}
		}
		if err == nil {
			_ = s.Close(t.Context())
		}
		if warnings := expectStored(t, dir, want); warnings != nil {
			t.Fatal(warnings)
		}
	}
}

func TestAStalledDiskIsARefusalAndTheRetryCountsOnce(t *testing.T) {
	dir := t.TempDir()
	ctx, giveUp := context.WithCancel(t.Context())
	resume := make(chan struct{})
	s := openStore(t, dir, disk{sync: func(file *os.File) error {
		if strings.HasSuffix(file.Name(), ".log") {
			giveUp()
			<-resume
		}
		return nil
	}}, defaultLimits)
	if err := tryAppend(ctx, s, spans(0, 1)); !errors.Is(err, record.ErrUnavailable) {
		t.Errorf("got %v", err)
	}
	close(resume)
	mustAppend(t, s, spans(0, 1))
	expectStored(t, dir, labels(0, 1))
}

func TestADamagedLogIsSetAsideAndTheRestKept(t *testing.T) {
	dir := t.TempDir()
	s := openStore(t, dir, scratchDisk, defaultLimits)
	for n := 1; n <= 3; n++ {
		mustAppend(t, s, spans(0, n))
	}
	crash(s)
	rewrite(t, files(t, dir, "log/*")[0], func(log []byte) []byte {
		log[len(log)/2] ^= 1
		return log
	})
	if warnings := expectStored(t, dir, labels(0, 1, 3)); len(warnings) != 1 {
		t.Errorf("the warnings are %v", warnings)
	}
	closeStore(t, openStore(t, dir, scratchDisk, defaultLimits))
	expectStored(t, dir, labels(0, 1, 3))
	if got := files(t, dir, "log/*"); len(got) != 1 || !strings.HasSuffix(got[0], ".damaged") {
		t.Errorf("the logs are %q", got)
	}
}

func TestALostPartIsNamedAndTheRestStillWork(t *testing.T) {
	for name, lose := range map[string]func(path string){
		"missing":   func(path string) { os.Remove(path) },
		"truncated": func(path string) { rewrite(t, path, func(b []byte) []byte { return b[:len(b)/2] }) },
	} {
		dir := t.TempDir()
		storeAlone(t, dir, 1)
		storeAlone(t, dir, 2)
		path := files(t, dir, "parts/*")[0]
		lose(path)
		storeAlone(t, dir, 3)
		if warnings := expectStored(t, dir, labels(0, 2, 3)); !strings.Contains(fmt.Sprint(warnings), path) {
			t.Errorf("%s: the warnings are %v", name, warnings)
		}
	}
}

func TestAFlippedBitAnywhereInAPartIsNamed(t *testing.T) {
	dir := t.TempDir()
	storeAlone(t, dir, 1)
	path := files(t, dir, "parts/*")[0]
	read := func() error {
		s, err := OpenSnapshot(dir)
		if err != nil {
			return err
		}
		defer s.Close()
		err = s.Scan(t.Context(), record.Query{Processes: s.processIDs(), Columns: record.AllColumns}, func(*record.Block) error { return nil })
		return errors.Join(append(s.Warnings(), err)...)
	}
	if err := read(); err != nil {
		t.Fatal(err)
	}
	whole, _ := os.ReadFile(path)
	for at := 0; at < len(whole); at += 13 {
		flip := func(b []byte) []byte {
			b[at] ^= 1 << (at % 8)
			return b
		}
		rewrite(t, path, flip)
		if err := read(); !errors.Is(err, part.ErrDamaged) || !strings.Contains(err.Error(), path) {
			t.Errorf("byte %d: got %v", at, err)
		}
		rewrite(t, path, flip)
	}
}
