// Command gateway measures what steplens gateway costs, side by side with a
// direct call and a bare httputil.ReverseProxy. It takes about a minute, on Linux:
//
//	make build && go run ./bench/gateway
//
// This process is the clients, a model server that answers at once, and a
// collector that counts spans. Each proxy is a process of its own. The ways take
// turns, so that a change in the machine's load meets them all.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"text/tabwriter"
	"time"
)

const (
	latencyCalls = 2000

	clients = 32

	openStreams = 2000
	// holdTime outlasts the 10 s after which each open span is reported.
	holdTime = 12 * time.Second
)

func main() {
	binary := flag.String("steplens", "bin/steplens", "the steplens to measure")
	parts := flag.String("parts", "latency,streams,answers,memory", "what to measure")
	rounds := flag.Int("rounds", 5, "how many turns each way gets at throughput")
	bareUpstream := flag.String("bare", "", "only be the bare proxy, before this `URL`")
	flag.Parse()
	log.SetFlags(0)
	if *bareUpstream != "" {
		log.Fatal(serveBare(*bareUpstream))
	}
	if err := run(*binary, strings.Split(*parts, ","), max(*rounds, 1)); err != nil {
		log.Fatal(err)
	}
}

func run(binary string, parts []string, rounds int) error {
	b, err := newBench(binary)
	if err != nil {
		return err
	}
	defer b.stop()
	ways, err := b.start(direct, bare, gateway, gatewayWithUsage)
	if err != nil {
		return err
	}
	for _, part := range parts {
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
		switch part {
		case "latency":
			err = firstTokens(table, ways)
		case "streams":
			err = throughput(table, ways, streamed, rounds)
		case "answers":
			err = throughput(table, ways, unstreamed, rounds)
		case "memory":
			err = memory(table, b)
		default:
			err = fmt.Errorf("no part is named %q", part)
		}
		fmt.Fprintln(table)
		if err != nil {
			return err
		}
		table.Flush()
	}
	calls := b.stop()
	fmt.Printf("The gateways took %d calls, and exported %d spans.\n", calls, b.spans.Load())
	return nil
}

// firstTokens times calls that are made one at a time.
func firstTokens(table *tabwriter.Writer, ways []*way) error {
	const warmUp = 200
	times := make([][]time.Duration, len(ways))
	for call := range warmUp + latencyCalls {
		for turn := range ways {
			i := (call + turn) % len(ways)
			ttft, err := ways[i].call(short, nil)
			if err != nil {
				return err
			}
			if call >= warmUp {
				times[i] = append(times[i], ttft)
			}
		}
	}
	fmt.Fprintln(table, "Time to first token\tmedian\tp99\tadded to the median")
	for i, w := range ways {
		slices.Sort(times[i])
		ms := func(way, percent int) float64 { return times[way][latencyCalls*percent/100].Seconds() * 1e3 }
		fmt.Fprintf(table, "  %s\t%.3f ms\t%.3f ms\t%.3f ms\n", w.kind, ms(i, 50), ms(i, 99), ms(i, 50)-ms(0, 50))
	}
	return nil
}

// work is what a way did in some time. The CPU times are the proxy's, and this process's.
type work struct {
	calls                     float64
	elapsed, proxyCPU, ownCPU time.Duration
}

// add keeps the clients calling until they have made roundCalls.
func (sum *work) add(w *way, l load) error {
	var begun atomic.Int64
	start := time.Now()
	proxyCPU := w.cpuTime()
	ownCPU := cpuTime(os.Getpid())
	err := inParallel(clients, func(int) (err error) {
		for err == nil && begun.Add(1) <= l.roundCalls {
			_, err = w.call(l, nil)
		}
		return err
	})
	sum.calls += float64(l.roundCalls)
	sum.elapsed += time.Since(start)
	sum.proxyCPU += w.cpuTime() - proxyCPU
	sum.ownCPU += cpuTime(os.Getpid()) - ownCPU
	return err
}

// throughput also compares the CPU time of all the processes, which other work on the machine changes less.
func throughput(table *tabwriter.Writer, ways []*way, l load, rounds int) error {
	sums := make([]work, len(ways))
	for round := range 1 + rounds {
		for i, w := range ways {
			if round == 1 { // The first was to warm up.
				sums[i] = work{}
			}
			if err := sums[i].add(w, l); err != nil {
				return err
			}
		}
	}
	fmt.Fprintf(table, "%s, %d clients\tcalls/s\tof the bare proxy's\tby CPU time\tproxy's CPU for a call\n", l.name, clients)
	for i, w := range ways {
		s, bare := sums[i], sums[1]
		fmt.Fprintf(table, "  %s\t%.0f\t%.0f%%\t%.0f%%\t%.0f µs\n",
			w.kind, s.calls/s.elapsed.Seconds(), 100*bare.elapsed.Seconds()/s.elapsed.Seconds(),
			100*(bare.proxyCPU+bare.ownCPU).Seconds()/(s.proxyCPU+s.ownCPU).Seconds(), s.proxyCPU.Seconds()*1e6/s.calls)
	}
	return nil
}

func memory(table *tabwriter.Writer, b *bench) error {
	fmt.Fprintf(table, "%d open streams, %v a token\tpeak resident memory\n", openStreams, tokenPeriod)
	for _, kind := range []kind{bare, gateway} {
		fresh, err := b.start(kind)
		if err != nil {
			return err
		}
		peak, err := holdStreams(fresh[0])
		if err != nil {
			return err
		}
		fmt.Fprintf(table, "  %s\t%d MiB\n", kind, peak>>20)
	}
	return nil
}

// holdStreams returns the most memory that a proxy held, up to the end of all the streams.
func holdStreams(w *way) (int64, error) {
	allOpen.Add(openStreams)
	var enough atomic.Bool
	go func() {
		allOpen.Wait()
		time.Sleep(holdTime)
		enough.Store(true)
	}()
	opening := make(chan struct{}, clients)
	err := inParallel(openStreams, func(int) error {
		opening <- struct{}{}
		open := sync.OnceFunc(func() { <-opening; allOpen.Done() })
		defer open()
		_, err := w.call(endless, func() bool { open(); return !enough.Load() })
		return err
	})
	if err != nil {
		return 0, err
	}
	return w.peakMemory()
}

func inParallel(n int, work func(i int) error) error {
	var working sync.WaitGroup
	errs := make([]error, n)
	for i := range n {
		working.Go(func() { errs[i] = work(i) })
	}
	working.Wait()
	return errors.Join(slices.CompactFunc(errs, func(a, b error) bool { return (a == nil) == (b == nil) })...)
}
