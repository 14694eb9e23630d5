// Command viewer measures how long each view of a stored run takes to draw in
// Chromium, and how smoothly a long trace scrolls.
//
//	go run ./bench/viewer -data DIR
//
// DIR holds a training run, such as bench/speed -keep leaves. Its last active run is measured.
package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/steplens/steplens/internal/testkit/browser"
)

func main() {
	data := flag.String("data", "", "the data `DIR` to serve")
	binary := flag.String("binary", "", "the steplens to measure, in place of a fresh build")
	rounds := flag.Int("rounds", 3, "loads of each view")
	spans := flag.Int("trace", 50_000, "spans in the trace that is scrolled")
	flag.Parse()
	if err := run(*data, *binary, *rounds, *spans); err != nil {
		fmt.Fprintln(os.Stderr, "viewer:", err)
		os.Exit(1)
	}
}

func run(data, binary string, rounds, spans int) error {
	if data == "" || rounds < 1 {
		return errors.New("give a data folder with -data, and at least one round")
	}
	scratch, err := os.MkdirTemp("", "steplens-viewer-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	if binary == "" {
		binary = filepath.Join(scratch, "steplens")
		if output, err := exec.Command("go", "build", "-o", binary, "github.com/steplens/steplens/cmd/steplens").CombinedOutput(); err != nil {
			return fmt.Errorf("build: %w\n%s", err, output)
		}
	}
	b, err := browser.Start()
	if err != nil {
		return err
	}
	defer b.Close()
	if err := measureViews(b, binary, data, rounds); err != nil {
		return err
	}
	return measureScrolling(b, binary, filepath.Join(scratch, "data"), spans)
}

type server struct {
	*exec.Cmd
	otlp, ui string
}

// serve returns once the server is ready.
func serve(binary, data string) (*server, error) {
	s := &server{Cmd: exec.Command(binary, "serve", "--data", data, "--otlp-grpc", "off", "--otlp-http", "127.0.0.1:0", "--ui", "127.0.0.1:0")}
	stderr, err := s.StderrPipe()
	if err == nil {
		err = s.Start()
	}
	if err != nil {
		return nil, err
	}
	var last string
	for lines := bufio.NewScanner(stderr); lines.Scan(); last = lines.Text() {
		switch first, rest, _ := strings.Cut(lines.Text(), " "); first {
		case "OTLP/HTTP":
			s.otlp = strings.TrimSpace(rest)
		case "UI":
			s.ui = strings.TrimSpace(rest)
		case "ready;":
			go func() { _, _ = io.Copy(io.Discard, stderr) }()
			return s, nil
		}
	}
	return nil, fmt.Errorf("serve: %w: %s", s.Wait(), last)
}

func (s *server) stop() {
	_ = s.Process.Signal(os.Interrupt) // It may have ended already.
	_ = s.Wait()
}

// load is one load of a page, from the request for it to the frame in which all of it stood.
type load struct {
	Milliseconds, Bytes float64
	Failure             string
}

func open(b *browser.Browser, page string) (load, error) {
	if err := b.Open(page); err != nil {
		return load{}, fmt.Errorf("open %s: %w", page, err)
	}
	l, err := browser.Eval[load](b, `({
		Milliseconds: performance.now(), Failure: document.querySelector(".failure")?.textContent ?? "",
		Bytes: performance.getEntriesByType("resource").reduce((sum, entry) => sum + entry.encodedBodySize, 0),
	})`)
	if err == nil && l.Failure != "" {
		err = fmt.Errorf("%s: %s", page, l.Failure)
	}
	return l, err
}

func measureViews(b *browser.Browser, binary, data string, rounds int) error {
	listing, err := exec.Command(binary, "runs", "--data", data, "--json").Output()
	var list struct {
		Runs []struct {
			ID               string
			Spans, Processes int
		}
	}
	if err != nil || json.Unmarshal(listing, &list) != nil || len(list.Runs) == 0 {
		return fmt.Errorf("%s holds no run", data)
	}
	run := list.Runs[0]
	fmt.Printf("run %s: %d spans from %d processes\n\n", run.ID, run.Spans, run.Processes)
	s, err := serve(binary, data)
	if err != nil {
		return err
	}
	defer s.stop()
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "view\tmedian\tslowest\tJSON, compressed")
	measure := func(name, page string, rounds int) error {
		var times []time.Duration
		var last load
		for range rounds {
			last, err = open(b, s.ui+page)
			if err != nil {
				return err
			}
			times = append(times, time.Duration(last.Milliseconds)*time.Millisecond)
		}
		slices.Sort(times)
		fmt.Fprintf(table, "%s\t%v\t%v\t%.0f kB\n", name, times[len(times)/2], times[len(times)-1], last.Bytes/1000)
		return nil
	}

	id := url.QueryEscape(run.ID)
	if err := measure("findings, first ever: the run is analysed", "/#/findings?run="+id, 1); err != nil {
		return err
	}
	for _, view := range [][2]string{
		{"runs", "/#/"},
		{"findings", "/#/findings?run=" + id},
		{"training", "/#/training?run=" + id},
		{"training, zoomed in", "/#/training?steps=1..60&ranks=0..63&step=30&run=" + id},
		{"training, end of run", "/#/training?step=end&run=" + id},
		{"metrics", "/#/metrics?run=" + id},
		{"logs", "/#/logs?run=" + id},
		{"compare", "/#/compare?before=" + id + "&after=" + id},
		{"search by attribute", "/#/search?text=dl.iteration%3D30&run=" + id},
		{"search by duration", "/#/search?text=duration%3E0&run=" + id},
	} {
		if err := measure(view[0], view[1], rounds); err != nil {
			return err
		}
	}
	link, err := browser.Eval[string](b, `new URLSearchParams(document.querySelector("td a").hash.split("?")[1]).get("id")`)
	if err != nil {
		return err
	}
	return measure("trace, by its id alone", "/#/trace?id="+link, rounds)
}
