package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/steplens/steplens/internal/receive/ingest"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/support/words"
)

const (
	// sqlRuns is the runs of the larger store. The smaller has the first tenth of them.
	sqlRuns, sqlRanks = 2000, 8
	// sqlTries is how often each query is run on each store. The median counts.
	sqlTries = 9
)

// sqlStore is a store, and the flag that names it.
type sqlStore struct {
	store.Store
	flag string
}

func newSQLStore(flag string) (sqlStore, error) {
	s, err := storeOf(flag)
	return sqlStore{s, flag}, err
}

// sqlOnOneRun measures how much more a query on one run costs in a store that has ten times the runs.
func (b *bench) sqlOnOneRun(ctx context.Context) error {
	dir, err := b.emptyFolder("sql")
	if err != nil {
		return err
	}
	defer b.discard(dir)
	l := newLoad(b.spans/sqlRuns, sqlRanks)
	fmt.Printf("\nsql: one run of %s and %s, among %s and among %s\n",
		words.Count(l.ranks, "rank"), words.Count(l.steps, "step"), words.Number(sqlRuns/10), words.Count(sqlRuns, "run"))

	var stores [2]sqlStore
	for i, name := range [...]string{"few", "many"} {
		stores[i], err = newSQLStore("--data=" + filepath.Join(dir, name))
		if err != nil {
			return err
		}
		defer stores[i].Close()
	}
	if err := b.compareSQL(ctx, "folder", l, stores, nil); err != nil || b.clickHousePath == "" {
		return err
	}

	a, err := freeAddresses()
	if err != nil {
		return err
	}
	engine, engineDir := &receiver{}, filepath.Join(dir, "clickhouse")
	defer engine.stop()
	if err := os.Mkdir(engineDir, 0o700); err != nil {
		return err
	}
	_, port, _ := strings.Cut(a.spare, ":")
	if err := engine.launch(ctx, []string{a.spare}, b.clickHousePath, engineDir, port); err != nil {
		return err
	}
	for i, name := range [...]string{"few", "many"} {
		stores[i], err = newSQLStore("--store=clickhouse://" + a.spare + "/" + name)
		if err != nil {
			return err
		}
		defer stores[i].Close()
	}
	return b.compareSQL(ctx, "ClickHouse", l, stores, engine.processes)
}

// compareSQL fills a small and a large store, and asks them in turn, so that a busy moment falls on both.
func (b *bench) compareSQL(ctx context.Context, name string, l load, stores [2]sqlStore, engine processes) error {
	if err := errors.Join(storeRuns(ctx, stores[0], l, sqlRuns/10), storeRuns(ctx, stores[1], l, sqlRuns)); err != nil {
		return err
	}
	engine.settle(0)
	for _, view := range []struct {
		name string
		rows int
	}{{"steps", l.ranks * l.steps}, {"spans", l.spans(l.steps)}} {
		query := fmt.Sprintf("SELECT count(duration_seconds) AS n FROM %s WHERE run = '%s'", view.name, sqlRunID(sqlRuns/20))
		var cpu, wall [2][]float64
		for range sqlTries {
			for i, s := range stores {
				used, err := b.countRows(ctx, s.flag, query, view.rows, engine)
				if err != nil {
					return err
				}
				cpu[i], wall[i] = append(cpu[i], milliseconds(used.cpu)), append(wall[i], milliseconds(used.wall))
			}
		}
		fmt.Printf("%-10s  %s  CPU %s;  time %s\n", name, view.name, medianGrowth(cpu), medianGrowth(wall))
	}
	return nil
}

func medianGrowth(tries [2][]float64) string {
	few, many := slices.Sorted(slices.Values(tries[0]))[sqlTries/2], slices.Sorted(slices.Values(tries[1]))[sqlTries/2]
	return fmt.Sprintf("%s ms and %s ms, %s times", figure(few), figure(many), figure(many/few))
}

// sqlRunID gives the first run the id that every load has.
func sqlRunID(run int) string { return fmt.Sprintf("run-%012d", run+1) }

// storeRuns writes runs of a load, each with its own id, that followed each other.
func storeRuns(ctx context.Context, s store.Store, l load, count int) error {
	writer, err := s.OpenWriter(ctx, store.Options{})
	if err != nil {
		return err
	}
	sink, length := ingest.FromFiles(writer), l.end.Sub(l.start)
	l.start = l.start.Add(-time.Duration(count) * length)
	for run := 0; run < count && err == nil; run++ {
		j := newJob(l)
		j.random = rand.New(rand.NewPCG(1, uint64(run)))
		for rank := range j.states {
			j.states[rank].resource = bytes.Replace(j.states[rank].resource, []byte(sqlRunID(0)), []byte(sqlRunID(run)), 1)
		}
		err = j.runTo(l.steps, func(_ int, request []byte) error {
			_, err := sink.Ingest(ctx, record.Request{Signal: record.Traces, Proto: request})
			return err
		})
		l.start = l.start.Add(length)
	}
	return errors.Join(err, writer.Close(ctx))
}

// countRows runs, in a new process, a query that must give one number as n. The engine's usage counts.
func (b *bench) countRows(ctx context.Context, storeFlag, query string, want int, engine processes) (usage, error) {
	before, _ := engine.sample()
	start := time.Now()
	p, err := startProcess(ctx, b.steplensPath, "sql", "--format=csv", storeFlag, query)
	if err != nil {
		return usage{}, err
	}
	<-p.ended
	if !p.command.ProcessState.Success() {
		return usage{}, p.failure()
	}
	wall := time.Since(start)
	if got := p.stdout.String(); got != fmt.Sprintf("n\n%d\n", want) {
		return usage{}, fmt.Errorf("%s gives %q, and not %d", query, got, want)
	}
	after, _ := append(processes{p}, engine...).sample()
	return usage{wall: wall, cpu: after - before}, nil
}
