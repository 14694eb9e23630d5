package main

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"time"
)

const (
	// recordedScrapes are a real vLLM's, under a rising load.
	recordedScrapes = "testdata/captures/why-metrics-sweep/gpu-0.prom.gz"
	scrapePeriod    = 5 * time.Second
	scrapedTargets  = 100
)

// scrape has each target give the recorded scrapes at their own pace. The server's CPU includes its summaries and its monitor.
func (b *bench) scrape(ctx context.Context) error {
	scrapes, err := readScrapes()
	if err != nil {
		return err
	}
	dir, err := b.emptyFolder("scrape")
	if err != nil {
		return err
	}
	defer b.discard(dir)
	start := time.Now()
	targets := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, scrapes[min(int(time.Since(start)/scrapePeriod), len(scrapes)-1)]) // The server logs a scrape that fails.
	}))
	defer targets.Close()
	var flags []string
	for n := range scrapedTargets {
		flags = append(flags, fmt.Sprintf("--scrape=gpu-%d=%s/%[1]d/metrics", n, targets.URL))
	}
	r := &receiver{}
	defer r.stop()
	if err := b.serve(ctx, r, "--data="+dir, flags...); err != nil {
		return err
	}
	used, err := r.processes.during(func() error {
		select {
		case <-time.After(time.Duration(len(scrapes)) * scrapePeriod):
		case <-ctx.Done():
		}
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	r.stop()
	size, err := folderBytes(dir)(ctx)
	if err != nil {
		return err
	}
	run, reporting, err := b.report(ctx, "--data="+dir, nil)
	if err != nil {
		return err
	}
	fmt.Printf("\nscrape: %d targets of %d KB every %v, for %.0f s\n", scrapedTargets, len(scrapes[0])/1000, scrapePeriod, used.wall.Seconds())
	fmt.Printf("%.3f of a core, %.0f MiB, %d bytes of disk a scrape; the report has %d requests and took %.2f s\n",
		used.cpu.Seconds()/used.wall.Seconds(), mebibytes(used), size/int64(scrapedTargets*len(scrapes)), run.Serving.Requests, reporting.wall.Seconds())
	return nil
}

// readScrapes returns them without the times of their samples.
func readScrapes() ([]string, error) {
	file, err := os.Open(recordedScrapes)
	if err != nil {
		return nil, fmt.Errorf("run this from the repository's root: %w", err)
	}
	defer file.Close()
	unpacked, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	dated, err := io.ReadAll(unpacked)
	text := regexp.MustCompile(`(?m) \d{13}$`).ReplaceAllString(string(dated), "")
	firstLine, _, _ := strings.Cut(text, "\n")
	return strings.Split(text, firstLine+"\n")[1:], err
}
