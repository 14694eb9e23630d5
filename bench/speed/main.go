// Command speed measures ingest, storage and reports with the real binary, and
// prints ratios to a receiver that only decodes, from the same run.
//
//	go run ./bench/speed
package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

func main() {
	var b bench
	flag.IntVar(&b.spans, "spans", 10_000_000, "training spans; a tenth as many are measured too")
	flag.IntVar(&b.ranks, "ranks", 1024, "ranks that send them")
	flag.IntVar(&b.rollouts, "rollouts", 1_000_000, "rollouts to report on")
	flag.IntVar(&b.requests, "requests", 5_000_000, "requests to report on")
	flag.StringVar(&b.dir, "keep", "", "keep the data folders in `DIR`")
	only := flag.String("only", "training,rollouts,serving", "the jobs to measure")
	fill := flag.String("fill", "", "only fill the folder that -keep names with this simulated job")
	flag.Parse()

	var err error
	if *fill != "" {
		err = b.fill(*fill)
	} else {
		err = b.run(strings.Split(*only, ","))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "speed:", err)
		os.Exit(1)
	}
}

type bench struct {
	spans, ranks, rollouts, requests int
	dir, tools                       string
}

func (b *bench) run(jobs []string) (err error) {
	if b.tools, err = os.MkdirTemp("", "steplens-speed-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.tools)
	b.dir = cmp.Or(b.dir, b.tools)
	const module = "github.com/steplens/steplens/"
	if output, err := exec.Command("go", "build", "-o", b.tools, module+"cmd/steplens", module+"bench/loadgen", module+"bench/decodeonly").CombinedOutput(); err != nil {
		return fmt.Errorf("build: %w\n%s", err, output)
	}
	for _, job := range jobs {
		switch job {
		case "training":
			err = b.training()
		case "rollouts", "serving":
			err = b.simulated(job)
		default:
			err = fmt.Errorf("-only %s: want training, rollouts or serving", job)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) tool(name string, args ...string) *exec.Cmd {
	return exec.Command(filepath.Join(b.tools, name), args...)
}

// emptyFolder returns a data folder that no earlier run has filled.
func (b *bench) emptyFolder(name string) (string, error) {
	dir := filepath.Join(b.dir, name)
	if _, err := os.Stat(dir); err == nil {
		return "", fmt.Errorf("%s exists; remove it, or give another -keep", dir)
	}
	return dir, nil
}
