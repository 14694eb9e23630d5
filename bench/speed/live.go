package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/clickhouse"
	"github.com/steplens/steplens/internal/store/local"
	"github.com/steplens/steplens/internal/support/words"
)

// lastMinutes is the end of the load that a report is narrowed to.
const lastMinutes = 10 * time.Minute

// liveChecks is how many looks for a hang are timed. Their mean counts.
const liveChecks = 5

// liveCheck measures what a monitor does at each round, for a run that has grown. It is done here, since a server's CPU is also its receiver's.
func liveCheck(ctx context.Context, s store.Store, engine processes) (usage, error) {
	check := func() error {
		snapshot, err := s.Snapshot(ctx)
		if err != nil {
			return err
		}
		defer snapshot.Close()
		all, err := runs.All(ctx, snapshot, dialect.Builtin())
		if err == nil {
			_, err = report.CheckAlarm(ctx, snapshot, all[0], dialect.Builtin())
		}
		return err
	}
	// This program is another build than the server, and so makes summaries of its own.
	err := check()
	before := ownCPU()
	used, _ := engine.during(func() error {
		for range liveChecks {
			err = errors.Join(err, check())
		}
		return nil
	})
	return usage{cpu: (used.cpu + ownCPU() - before) / liveChecks}, err
}

func ownCPU() time.Duration {
	var used syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &used) // Its arguments are valid.
	return time.Duration(used.Utime.Nano() + used.Stime.Nano())
}

// stallReport is how long the hook waits before it reports the spans of a job that stands still, and between two reports.
const stallReport = 10 * time.Second

// hang has the load stand still once it is all sent, and times the webhook from that moment.
func (b *bench) hang(ctx context.Context) error {
	dir, err := b.emptyFolder("hang")
	if err != nil {
		return err
	}
	defer b.discard(dir)
	posted := make(chan struct{})
	tell := sync.OnceFunc(func() { close(posted) })
	webhook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); strings.Contains(string(body), "hang in run") { // A part of one would do.
			tell()
		}
	}))
	defer webhook.Close()
	r := &receiver{}
	defer r.stop()
	if err := b.serve(ctx, r, "--data="+dir, "--webhook="+webhook.URL); err != nil {
		return err
	}
	j := newJob(newLoad(b.spans, b.ranks))
	fmt.Printf("\nhang: after %s of %s\n", words.Count(j.spans(j.steps), "span"), words.Count(j.ranks, "rank"))
	if _, err := send(ctx, j, j.steps, r); err != nil {
		return err
	}
	began, logs := time.Now(), httpConnection{transport: &http.Transport{}, url: strings.Replace(r.httpURL, "traces", "logs", 1)}
	defer logs.Close()
	for idle := stallReport; idle < patience; idle += stallReport {
		select {
		case <-posted:
			fmt.Printf("posted %.1f s after the job stood still, of which %.0f s passed before its ranks said so\n", time.Since(began).Seconds(), stallReport.Seconds())
			return nil
		case <-time.After(time.Until(began.Add(idle))):
		}
		if err := deliver(ctx, logs, j.stalled(idle), new(atomic.Int64)); err != nil {
			return err
		}
	}
	return errors.New("the hang was not posted")
}

// stalled returns a request in which every rank reports its open spans: the slow one in its slow phase, and the others in the wait.
func (j *job) stalled(idle time.Duration) (request []byte) {
	const logAttributes = 6<<3 | sized
	for rank := range j.states {
		r, phase := &j.states[rank], phases[waitPhase].name
		if rank == j.slowRank() {
			phase = phases[slowPhase].name
		}
		var records []byte
		for _, name := range []string{"step", phase} {
			event := binary.LittleEndian.AppendUint64([]byte{1<<3 | fixed64}, uint64(r.clock+int64(idle)))
			event = appendInt(appendText(event, logAttributes, "steplens.span.name", name), logAttributes, "steplens.span.start_unix_nano", int(r.clock))
			event = appendInt(appendInt(event, logAttributes, "steplens.idle_seconds", int(idle.Seconds())), logAttributes, "dl.iteration", j.step)
			records = appendBytes(records, 2, appendBytes(event, 12, []byte("steplens.span.open")))
		}
		request = appendBytes(request, 1, appendBytes(appendBytes(nil, 1, r.resource), 2, records))
	}
	return request
}

// launcherRanks is the size of the job that runs under the launcher: one machine's.
const launcherRanks = 8

// launcher measures the memory of steplens run, for a job of so many steps and for one of three times as many.
func (b *bench) launcher(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	fmt.Printf("\nlauncher: %s\n", words.Count(launcherRanks, "rank"))
	for _, steps := range []int{b.launcherSteps, 3 * b.launcherSteps} {
		dir, err := b.emptyFolder(fmt.Sprint("launcher-", steps))
		if err != nil {
			return err
		}
		defer b.discard(dir)
		ended := filepath.Join(dir, "ended")
		p, err := startProcess(ctx, b.steplensPath, "run", "--data="+dir, "--", self, "-as-job", ended, "-launcher-steps", fmt.Sprint(steps))
		if err != nil {
			return err
		}
		beside, _ := processes{p}.during(func() error {
			for _, err := os.Stat(ended); err != nil && !p.hasEnded(); _, err = os.Stat(ended) {
				time.Sleep(samplePeriod)
			}
			return nil
		})
		after, _ := processes{p}.during(func() error {
			<-p.ended
			return nil
		})
		if !p.command.ProcessState.Success() || !strings.Contains(p.stderr.String(), words.Count(steps, "step")) {
			return p.failure()
		}
		fmt.Printf("%s: %s at peak beside the job, and %s for the last report\n", words.Count(steps, "step"), words.Bytes(beside.peakBytes), words.Bytes(after.peakBytes))
	}
	return nil
}

// runAsJob sends the launcher's load to the launcher that started this process, and then leaves a file.
func runAsJob(ctx context.Context, steps int, ended string) error {
	j := newJob(newLoad(steps*launcherRanks*spansPerStep, launcherRanks))
	j.connections, j.scope = launcherRanks, runs.HookScope
	_, err := send(ctx, j, steps, &receiver{httpURL: os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT") + "/v1/traces", header: os.Getenv("OTEL_EXPORTER_OTLP_HEADERS")})
	return errors.Join(err, os.WriteFile(ended, nil, 0o600))
}

// cheapestOfThree measures something brief three times, since the system counts CPU in ticks and neighbours add to it.
func cheapestOfThree(measure func() (usage, error)) (cheapest usage, err error) {
	for i := 0; i < 3 && err == nil; i++ {
		var used usage
		used, err = measure()
		if i == 0 || used.cpu < cheapest.cpu {
			cheapest = used
		}
	}
	return cheapest, err
}

// storeOf returns the store that --data or --store names.
func storeOf(flag string) (store.Store, error) {
	if dir, isFolder := strings.CutPrefix(flag, "--data="); isFolder {
		return local.At(dir), nil
	}
	return clickhouse.At(strings.TrimPrefix(flag, "--store="), func(string) string { return "" })
}
