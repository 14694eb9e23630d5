// Package summarizer keeps a store's summaries up to date while a server runs, so that a report finds little left to do.
//
// Servers that share a store share this work without talking to each other: each takes the processes that send
// to it, and skips what another has done. One of them also takes the processes that send to none,
// such as what was stored before the server started.
package summarizer

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/report"
	"github.com/steplens/steplens/internal/server/live"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/summary"
)

const (
	// Period is the pause between two passes.
	Period = 5 * time.Second
	// QuietTime is how long after its last record a process gets its last pass. By then no more records are expected.
	QuietTime = 15 * time.Second
	// reviewTime is how often every process gets a pass, in case its summaries have been lost.
	reviewTime = time.Hour
)

// Summarizer makes the passes. It is safe for concurrent use.
type Summarizer struct {
	store store.Store
	data  *live.Data
	log   *slog.Logger
	// leads says that this server takes the processes that it does not hear.
	leads atomic.Bool

	mu sync.Mutex
	// heard has the processes that have sent to this server since their last pass.
	heard map[record.ProcessID]bool

	// progress, stamp and led are as of the last pass, and waiting says that some process needs another.
	progress map[record.ProcessID]progress
	stamp    string
	led      bool
	waiting  bool
	// reviewed is when progress was last forgotten.
	reviewed time.Time
}

// progress is how far a process is summarised.
type progress struct {
	// records is how many it had, and grew is when that was first seen.
	records int64
	grew    time.Time
	// own says that it is this server's, and finished that it has had its last pass.
	own, finished bool
}

// New returns a Summarizer, which does nothing until Run is called.
func New(s store.Store, data *live.Data, log *slog.Logger) *Summarizer {
	return &Summarizer{store: s, data: data, log: log, heard: map[record.ProcessID]bool{}}
}

// Hear notes that a process has sent this server something new.
func (s *Summarizer) Hear(process record.ProcessID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heard[process] = true
}

// Run makes passes until ctx ends.
func (s *Summarizer) Run(ctx context.Context) {
	var leading sync.WaitGroup
	defer leading.Wait()
	leading.Go(func() {
		s.store.Alone(ctx, "summaries", func(ctx context.Context) {
			s.leads.Store(true)
			<-ctx.Done()
			s.leads.Store(false)
		})
	})
	warnings := rate.Sometimes{Interval: time.Hour}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(Period):
		}
		if err := s.pass(ctx, time.Now()); err != nil && ctx.Err() == nil {
			warnings.Do(func() { s.log.Warn("cannot store summaries; nothing is lost, but reports take longer", "error", err) })
		}
	}
}

func (s *Summarizer) pass(ctx context.Context, now time.Time) (err error) {
	// A bug in this background work must not stop the server from receiving.
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("%v", fault)
		}
	}()
	if now.Sub(s.reviewed) >= reviewTime {
		s.progress = nil
		s.waiting = true
		s.reviewed = now
	}
	stamp, err := s.store.Stamp(ctx)
	// Taking the lead brings new work, as new records do.
	leads := s.leads.Load()
	if err != nil || stamp == s.stamp && leads == s.led && !s.waiting {
		return err
	}
	// What is heard after this is in a later view, if not in this one.
	s.mu.Lock()
	heard := s.heard
	s.heard = map[record.ProcessID]bool{}
	s.mu.Unlock()
	view, err := s.data.Borrow(ctx)
	if err != nil {
		return err
	}
	defer view.Release()
	s.stamp = view.Stamp
	s.led = leads
	due := s.advance(view.Source.Processes(), heard, now)
	if len(due) == 0 {
		return nil
	}
	return report.Prepare(ctx, view.Source, s.data.Dialect, due)
}

// advance returns the processes that are due a pass, and records it as done. If the pass fails, readers make what is missing.
func (s *Summarizer) advance(processes []*record.Process, heard map[record.ProcessID]bool, now time.Time) map[record.ProcessID]bool {
	before, due := s.progress, map[record.ProcessID]bool{}
	s.progress = make(map[record.ProcessID]progress, len(before))
	s.waiting = false
	for _, process := range processes {
		p, records := before[process.ID], process.Life().Count
		if records < summary.MinRecords {
			continue // Nothing would be saved of it.
		}
		if p.records != records {
			p = progress{records: records, grew: now}
		}
		p.own = p.own || heard[process.ID]
		quiet := !p.finished && now.Sub(p.grew) >= QuietTime
		if heard[process.ID] || quiet && (p.own || s.leads.Load()) {
			due[process.ID], p.finished = true, quiet
		}
		s.progress[process.ID], s.waiting = p, s.waiting || now.Sub(p.grew) < QuietTime
	}
	return due
}
