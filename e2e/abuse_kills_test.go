//go:build linux

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store/local"
	"github.com/steplens/steplens/internal/testkit"
)

const killedRanks = 3

// killedFolder is a folder whose servers are killed, and what their senders were told.
type killedFolder struct {
	t    *testing.T
	data string
	rng  *rand.Rand
	// acknowledged counts each rank's batches.
	acknowledged [killedRanks]int
	// landed counts the kills by what they interrupted.
	landed map[string]int
	peak   int64
}

// The padding fills logs soon.
var longPadding = strings.Repeat("x", 1500)

func (k *killedFolder) nextBatch(rank int) record.Request {
	return trainingBatch("kept", rank, k.acknowledged[rank], recently, func() string { return longPadding })
}

// Senders retry whatever was not acknowledged, and never what was. So at the
// end, a missing span was lost after its acknowledgement, and an extra one was
// stored twice. Every other server has old records to remove from among them.
func TestAbuseKillsLoseNothingAcknowledged(t *testing.T) {
	parallelUnlessFull(t)
	k := &killedFolder{t: t, data: t.TempDir(), rng: rand.New(rand.NewPCG(1, 1)), landed: map[string]int{}}
	first := serveCapped(t, k.data)
	first.deliver(k.nextBatch(0))
	first.end(syscall.SIGKILL)
	keepReporting(t, k.data, "kept")

	cycles := 0
	for minCycles := sized(16, 200); !t.Failed() && (cycles < minCycles || k.landed["compaction"] == 0 || k.landed["retention"] == 0); cycles++ {
		if cycles == 10*minCycles {
			t.Fatalf("the kills landed only in %v", k.landed)
		}
		if k.rng.IntN(5) == 0 {
			k.killWhileStarting()
		}
		k.cycle(cycles)
	}

	last := serveCapped(t, k.data, "--retain", "1d")
	want := 0
	for rank := range killedRanks {
		last.deliver(k.nextBatch(rank))
		want += (k.acknowledged[rank] + 1) * spansPerBatch
	}
	for began := time.Now(); k.stored("expired") > 0; time.Sleep(readerPause) {
		if time.Since(began) > abuseTimeout {
			t.Fatalf("retention never finished:\n%s", last.Output())
		}
	}
	var counts []struct{ Spans, Different int }
	decode(t, testkit.Run(t, "sql", "--data", k.data, "--format", "json",
		"SELECT count(*) AS spans, count(DISTINCT (rank, span_id)) AS different FROM spans"), &counts)
	if counts[0].Spans != want || counts[0].Different != want {
		t.Errorf("stored %+v, want %d of each", counts[0], want)
	}
	t.Logf("%d cycles, %d spans, a peak of %d MiB; the kills landed in %v", cycles, want, k.peak>>20, k.landed)
}

func (k *killedFolder) killWhileStarting() {
	command := exec.Command(testkit.Binary(k.t), "serve", "--data", k.data, "--otlp-grpc", "off", "--otlp-http", "off", "--ui", "off")
	if err := command.Start(); err != nil {
		k.t.Fatal(err)
	}
	time.Sleep(time.Duration(k.rng.Int64N(int64(80 * time.Millisecond))))
	_ = command.Process.Kill()
	if _ = command.Wait(); command.ProcessState.Exited() {
		k.t.Errorf("a server ended by itself: %v", command.ProcessState)
	}
	k.landed["an extra start"]++
}

func (k *killedFolder) cycle(n int) {
	retaining, expired, before := n%2 == 1, k.stored("expired"), k.unpublishedParts()
	var args []string
	if retaining {
		args = []string{"--retain", "1d"}
	}
	v := serveCapped(k.t, k.data, args...).keepViewing("kept")
	var (
		senders sync.WaitGroup
		batches atomic.Int64
	)
	send := func(request record.Request) bool {
		got := v.send(request, "")
		if got.status != http.StatusOK && got.status != http.StatusServiceUnavailable && !v.ending.Load() {
			k.t.Errorf("a live server answers %v", got)
		}
		batches.Add(1)
		return got.status == http.StatusOK
	}
	for rank := range killedRanks {
		senders.Go(func() {
			for !v.ending.Load() {
				if send(k.nextBatch(rank)) {
					k.acknowledged[rank]++
				}
			}
		})
	}
	if !retaining {
		send(trainingBatch("expired", n, 0, recently-48*time.Hour, func() string { return "" }))
	}

	// Some kills wait for a full log, and half come early if a part is being written.
	enough, aimed := int64(k.rng.IntN(30)), k.rng.IntN(2) == 0
	if n%20 == 14 {
		enough += 160
	}
	writing := func() bool {
		return slices.ContainsFunc(k.unpublishedParts(), func(name string) bool { return !slices.Contains(before, name) })
	}
	for batches.Load() < enough && !k.t.Failed() && (!aimed || !writing()) {
		time.Sleep(time.Millisecond)
	}
	time.Sleep(time.Duration(k.rng.Int64N(int64(3 * time.Millisecond))))
	v.end(syscall.SIGKILL)
	senders.Wait()

	k.peak = max(k.peak, v.peak)
	removing := expired > 0 && strings.Contains(v.Output(), "--retain: removing") && k.stored("expired") > 0
	switch {
	case writing() && removing:
		k.landed["retention"]++
	case writing():
		k.landed["compaction"]++
	default:
		k.landed["neither"]++
	}
	minSpans := 0
	for _, batches := range k.acknowledged {
		minSpans += batches * spansPerBatch
	}
	if got := k.stored("kept"); got < minSpans || got > minSpans+killedRanks*spansPerBatch || warnsOfDamage(v.Output()) {
		k.t.Errorf("after kill %d, %d spans are stored of %d acknowledged:\n%s", n, got, minSpans, v.Output())
	}
}

// warnsOfDamage passes over the refusals that a busy machine causes.
func warnsOfDamage(output string) bool {
	return slices.ContainsFunc(strings.Split(output, "\n"), func(line string) bool {
		return strings.Contains(line, "warning") && !strings.Contains(line, "the disk is not keeping up")
	})
}

var partFile = regexp.MustCompile(`\d+-\w+\.parquet`)

// unpublishedParts are newer than all that the manifest lists, and so were being written.
func (k *killedFolder) unpublishedParts() []string {
	paths, _ := filepath.Glob(filepath.Join(k.data, "parts", "*"))
	manifest, err := os.ReadFile(filepath.Join(k.data, "manifest.json"))
	if err != nil {
		k.t.Fatal(err)
	}
	newest := slices.Max(append(partFile.FindAllString(string(manifest), -1), ""))
	return slices.DeleteFunc(paths, func(path string) bool { return filepath.Base(path) <= newest })
}

func (k *killedFolder) stored(run string) (spans int) {
	snapshot, err := local.OpenSnapshot(k.data)
	if err == nil {
		defer snapshot.Close()
		err = errors.Join(snapshot.Warnings()...)
	}
	if err != nil {
		k.t.Fatal(fmt.Errorf("a kill left damage: %w", err))
	}
	for _, p := range snapshot.Processes() {
		if bytes.Contains(p.Resource, []byte(run)) {
			spans += int(p.Activity[record.Traces].Count)
		}
	}
	return spans
}
