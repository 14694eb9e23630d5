package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"github.com/steplens/steplens/internal/store/local"
	"github.com/steplens/steplens/internal/words"
)

func (b *bench) training() error {
	var ingests, reports []usage
	for _, spans := range []int{b.spans / 10, b.spans} {
		fmt.Printf("%s training spans from %s\n", words.Number(spans), words.Count(b.ranks, "rank"))
		data, err := b.emptyFolder(fmt.Sprint("training-", spans))
		if err != nil {
			return err
		}
		limit, err := b.receive("decode only", spans, func(address string) *exec.Cmd { return b.tool("decodeonly", "-listen", address) })
		if err != nil {
			return err
		}
		ingest, err := b.receive("steplens", spans, func(address string) *exec.Cmd {
			return b.tool("steplens", "serve", "--data", data, "--otlp-http", address, "--otlp-grpc", "off", "--ui", "off")
		})
		if err != nil {
			return err
		}
		size, err := local.Size(data)
		if err != nil {
			return err
		}
		fmt.Printf("  ratio        %.2f times the CPU; %.1f bytes a span on disk\n", float64(ingest.cpu)/float64(limit.cpu), float64(size)/float64(spans))
		report, stored, err := b.timeReport(data)
		if err != nil {
			return err
		}
		if stored != spans {
			return fmt.Errorf("%d spans were stored of %d", stored, spans)
		}
		ingests, reports = append(ingests, ingest), append(reports, report)
	}
	fmt.Printf("ten times the spans took %.1f times the ingest's CPU, and %.1f times the report's time\n",
		float64(ingests[1].cpu)/float64(ingests[0].cpu), float64(reports[1].wall)/float64(reports[0].wall))
	return nil
}

var rate = regexp.MustCompile(`spans_per_second=(\d+)`)

// receive sends the load to a receiver, and returns what that took from its start to its exit, compaction included.
func (b *bench) receive(name string, spans int, receiver func(address string) *exec.Cmd) (usage, error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return usage{}, err
	}
	address := free.Addr().String()
	free.Close()
	server := receiver(address)
	if err := server.Start(); err != nil {
		return usage{}, err
	}
	var output []byte
	if err = awaitListener(address); err == nil {
		load := b.tool("loadgen", "-url", "http://"+address+"/v1/traces", "-spans", strconv.Itoa(spans), "-ranks", strconv.Itoa(b.ranks), "-concurrency", "16")
		load.Stderr = os.Stderr
		output, err = load.Output()
	}
	err = errors.Join(err, server.Process.Signal(syscall.SIGTERM))
	_ = server.Wait() // The yardstick dies of the signal.
	if err != nil {
		return usage{}, fmt.Errorf("%s: %w", name, err)
	}
	used := usageOf(server, 0)
	perSecond, _ := strconv.Atoi(string(rate.FindSubmatch(output)[1])) // The pattern allows only digits.
	fmt.Printf("  %-12s %s spans a second, %.2f µs of CPU a span, %s at peak\n",
		name, words.Number(perSecond), used.cpu.Seconds()*1e6/float64(spans), words.Bytes(used.peakBytes))
	return used, nil
}

func awaitListener(address string) (err error) {
	for range 200 {
		var conn net.Conn
		if conn, err = net.Dial("tcp", address); err == nil {
			return conn.Close()
		}
		time.Sleep(50 * time.Millisecond)
	}
	return err
}
