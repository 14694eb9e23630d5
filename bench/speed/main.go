// Command speed measures ingest, storage and queries with real binaries on
// Linux, and prints ratios from one run. Everything listens on loopback only.
//
//	go run ./bench/speed -jaeger PATH -victoriatraces PATH
//	go run ./bench/speed -only growth,clickhouse -spans 100000000
//
// The jobs are:
//
//	peers       the same spans to steplens, to each peer, and to a receiver that only decodes
//	growth      the embedded store, at a tenth of the spans and at all of them
//	clickhouse  the same on ClickHouse, whose CPU and memory count
//	ranks       many ranks, each with its own connection and small batches
//	grpc        OTLP/gRPC
//	hang        how soon the webhook is told when the load of growth stands still
//	launcher    the memory of steplens run
//	dumps       the report on flight-recorder dumps, beside torchfrtrace
//	rollouts    the report on a simulated RL run
//	serving     the report on a simulated model server
//	scrape      a hundred targets, each with a real vLLM's metrics
//	sql         a query on one run, in stores of 200 and of 2,000 runs
//
// One rank of the training load is slow, and each receiver must name it. In the tables, "trace" is the
// time to fetch a trace by its id through Jaeger's route, and "viewer" the same through the viewer's.
// "last 10m" is the CPU of a report with --since, and "live check" that of the monitor's look for a hang.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

type bench struct {
	spans, peerSpans, ranks, maxRanks, inFlight, rollouts, requests, launcherSteps, dumpRanks int

	steplensPath, decodeOnlyPath, jaegerPath, victoriaTracesPath, clickHousePath, frTracePath string

	longest time.Duration

	dir  string
	keep bool
	// grown is the embedded store's result for all the spans, once it is measured.
	grown result
}

func main() {
	var b bench
	flag.IntVar(&b.spans, "spans", 10_000_000, "training spans for growth and clickhouse")
	flag.DurationVar(&b.longest, "longest", 0, "in those, end each of the two sendings after this long, and measure what was sent")
	flag.IntVar(&b.peerSpans, "peer-spans", 3_000_000, "training spans for peers")
	flag.IntVar(&b.ranks, "ranks", 1024, "ranks that send them")
	flag.IntVar(&b.maxRanks, "max-ranks", 16384, "ranks for the job of that name")
	flag.IntVar(&b.inFlight, "in-flight", 1024, "how many of those send at one moment, since their timers differ; 0 for all")
	flag.IntVar(&b.rollouts, "rollouts", 1_000_000, "rollouts to report on")
	flag.IntVar(&b.requests, "requests", 5_000_000, "requests to report on")
	flag.IntVar(&b.launcherSteps, "launcher-steps", 100_000, "steps of the job under the launcher")
	flag.IntVar(&b.dumpRanks, "dump-ranks", 4096, "ranks for the job dumps")
	flag.StringVar(&b.frTracePath, "torchfrtrace", "", "the program of that name, such as .tools/python/bin/torchfrtrace")
	asJob := flag.String("as-job", "", "be that job, and leave a `FILE` at its end")
	flag.StringVar(&b.steplensPath, "steplens", "", "use this binary, and build none")
	flag.StringVar(&b.jaegerPath, "jaeger", found("jaeger"), "the binary of Jaeger's cmd/jaeger")
	flag.StringVar(&b.victoriaTracesPath, "victoriatraces", "", "the binary of VictoriaTraces")
	flag.StringVar(&b.clickHousePath, "clickhouse", found(".tools/clickhouse/clickhouse"), "the engine that the tests use")
	flag.StringVar(&b.dir, "keep", "", "keep the data folders in `DIR`")
	only := flag.String("only", "peers,growth,ranks,grpc,rollouts,serving", "the jobs, in their order; clickhouse is one too")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if *asJob != "" {
		err = runAsJob(ctx, b.launcherSteps, *asJob)
	} else {
		err = b.run(ctx, strings.Split(*only, ","))
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "speed:", err)
		os.Exit(1)
	}
}

// found returns the path of a program, or "".
func found(program string) string {
	path, _ := exec.LookPath(program) // It need not be there.
	return path
}

func (b *bench) run(ctx context.Context, names []string) error {
	jobs := map[string]func(context.Context) error{
		"peers": b.peers, "growth": b.embeddedGrowth, "clickhouse": b.clickHouseGrowth, "ranks": b.manyRanks,
		"hang": b.hang, "launcher": b.launcher, "scrape": b.scrape, "dumps": b.dumps,
		"grpc": b.overGRPC, "rollouts": b.simulatedRollouts, "serving": b.simulatedServing, "sql": b.sqlOnOneRun,
	}
	for _, name := range names {
		if jobs[name] == nil {
			return fmt.Errorf("-only %s: there is no such job; see go doc ./bench/speed", name)
		}
	}
	if min(b.spans/10, b.peerSpans, b.ranks, b.maxRanks) < 1 {
		return errors.New("spans and ranks must be positive")
	}
	scratch, err := os.MkdirTemp("", "steplens-speed-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	b.keep, b.dir = b.dir != "", cmp.Or(b.dir, scratch)
	if err := b.build(ctx, scratch); err != nil {
		return err
	}

	var failed []string
	for _, name := range names {
		if err := jobs[name](ctx); err != nil {
			fmt.Fprintln(os.Stderr, "speed:", err)
			failed = append(failed, name)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	if failed != nil {
		return fmt.Errorf("not all was measured in %s", strings.Join(failed, ", "))
	}
	return nil
}

func (b *bench) build(ctx context.Context, dir string) error {
	const module = "github.com/steplens/steplens/"
	args := []string{"build", "-o", dir, module + "bench/decodeonly"}
	b.decodeOnlyPath = filepath.Join(dir, "decodeonly")
	if b.steplensPath == "" {
		b.steplensPath, args = filepath.Join(dir, "steplens"), append(args, module+"cmd/steplens")
	}
	if output, err := exec.CommandContext(ctx, "go", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("build: %w\n%s", err, output)
	}
	return nil
}
