package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// result is what a receiver took for the first so many spans of a load. What was not measured is zero.
type result struct {
	name  string
	spans int
	// sending ends at the last acknowledgement. The ingest's CPU and memory also count the work after it.
	sending            time.Duration
	ingest             usage
	refusals           int64
	diskBytes          int64
	byJaeger, byViewer lookups
	// slowRank is asked twice, since the first time may pay for what is then kept.
	slowRank               [2]usage
	lastMinutes, liveCheck usage
}

// measure sends a load to a new receiver. It prints a result after each of earlierSteps, and after the whole load.
func (b *bench) measure(ctx context.Context, job string, c contender, l load, earlierSteps ...int) (results []result, err error) {
	dir, err := b.emptyFolder(job + "-" + strings.ToLower(strings.ReplaceAll(c.name, " ", "-")))
	if err != nil {
		return nil, err
	}
	defer b.discard(dir)
	r := &receiver{}
	defer r.stop()
	if err := c.start(ctx, dir, r); err != nil {
		return nil, fmt.Errorf("%s: %w", c.name, err)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	for _, p := range r.processes {
		go func() {
			<-p.ended
			cancel(p.failure())
		}()
	}

	j, sum := newJob(l), result{name: c.name}
	for _, steps := range append(earlierSteps, l.steps) {
		if err := sum.receive(ctx, r, j, steps); err != nil {
			r.stop()
			return nil, fmt.Errorf("%s: %w", c.name, errors.Join(err, r.processes[len(r.processes)-1].failure(), context.Cause(ctx)))
		}
		// What was measured is printed even if a question fails.
		failed := sum.ask(ctx, r, j)
		if steps == l.steps {
			failed = errors.Join(failed, sum.finish(context.WithoutCancel(ctx), r))
		}
		sum.print()
		if failed != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", c.name, failed))
		}
		results = append(results, sum)
	}
	return results, err
}

func (s *result) add(used usage) {
	s.ingest.cpu, s.ingest.peakBytes = s.ingest.cpu+used.cpu, max(s.ingest.peakBytes, used.peakBytes)
}

func (s *result) receive(ctx context.Context, r *receiver, j *job, steps int) error {
	used, err := r.processes.during(func() error {
		start := time.Now()
		refusals, err := send(ctx, j, steps, r)
		s.spans = j.spans(j.step)
		s.sending += time.Since(start)
		s.refusals += refusals
		if err == nil && r.flushURL != "" {
			err = get(ctx, r.flushURL, nil)
		}
		r.processes.settle(r.restTime)
		return err
	})
	s.add(used)
	return err
}

func (s *result) ask(ctx context.Context, r *receiver, j *job) error {
	var lastMinutesErr, liveCheckErr, jaegerErr, viewerErr error
	slowRankErr := s.askSlowRank(ctx, r, j)
	if r.lastMinutes != nil {
		s.lastMinutes, lastMinutesErr = r.lastMinutes(ctx, time.Unix(0, j.states[0].clock).Add(-lastMinutes))
		s.liveCheck, liveCheckErr = r.liveCheck(ctx)
	}
	if r.jaegerURL != "" {
		s.byJaeger, jaegerErr = timeLookups(j.traces, func(id [16]byte) (int, error) { return r.traceFromJaeger(ctx, id) })
	}
	if r.viewerURL != "" {
		// Other traces than Jaeger's route fetched, so that no cache has them.
		others := j.traces[len(j.traces)/20:]
		s.byViewer, viewerErr = timeLookups(others, func(id [16]byte) (int, error) { return r.traceFromViewer(ctx, id) })
	}
	return errors.Join(slowRankErr, lastMinutesErr, liveCheckErr, jaegerErr, viewerErr)
}

func (s *result) askSlowRank(ctx context.Context, r *receiver, j *job) error {
	sent := j.load
	sent.steps, s.slowRank = j.step, [2]usage{}
	for i := 0; i < len(s.slowRank) && r.slowRank != nil; i++ {
		rank, used, err := r.slowRank(ctx, sent)
		if err != nil {
			return err
		}
		if rank != j.slowRank() {
			return fmt.Errorf("rank %d was named, but rank %d is slow", rank, j.slowRank())
		}
		if used.wall > time.Minute { // Asking again would only take as long.
			s.slowRank[1] = used
			break
		}
		s.slowRank[i] = used
	}
	return nil
}

// finish stops the receiver, since it may put off work until then, and measures its disk.
func (s *result) finish(ctx context.Context, r *receiver) (err error) {
	used, _ := r.processes.during(func() error {
		r.processes[len(r.processes)-1].stop()
		return nil
	})
	// Its memory now is also what the questions took.
	s.add(usage{cpu: used.cpu})
	if r.diskBytes != nil {
		s.diskBytes, err = r.diskBytes(ctx)
		s.diskBytes -= r.benchBytes
	}
	return err
}

// emptyFolder returns a new folder for a receiver's data.
func (b *bench) emptyFolder(name string) (string, error) {
	dir := filepath.Join(b.dir, name)
	if _, err := os.Stat(dir); err == nil {
		return "", fmt.Errorf("%s exists; remove it, or give another -keep", dir)
	}
	return dir, os.MkdirAll(dir, 0o700)
}

func (b *bench) discard(dir string) {
	if !b.keep {
		os.RemoveAll(dir)
	}
}
