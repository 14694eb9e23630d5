package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/steplens/steplens/internal/words"
)

// usage is what a process took.
type usage struct {
	wall, cpu time.Duration
	peakBytes int64
}

func usageOf(ended *exec.Cmd, wall time.Duration) usage {
	peak := ended.ProcessState.SysUsage().(*syscall.Rusage).Maxrss
	if runtime.GOOS == "linux" {
		peak <<= 10
	}
	return usage{wall, ended.ProcessState.UserTime() + ended.ProcessState.SystemTime(), peak}
}

// timeReport prints and returns the median of three reports on a folder, each in a new process.
func (b *bench) timeReport(data string) (median usage, spans int, err error) {
	var tries []usage
	var reply struct {
		Runs []struct {
			Spans    int
			Findings []struct{ Kind string }
		}
	}
	for range 3 {
		command, start := b.tool("steplens", "report", "--json", "--data", data), time.Now()
		output, err := command.Output()
		if err != nil {
			return usage{}, 0, fmt.Errorf("report: %w", err)
		}
		tries = append(tries, usageOf(command, time.Since(start)))
		if err := json.Unmarshal(output, &reply); err != nil {
			return usage{}, 0, err
		}
	}
	slices.SortFunc(tries, func(a, b usage) int { return cmp.Compare(a.wall, b.wall) })
	median = tries[1]
	fmt.Printf("  report       %.2f s, %.2f s of CPU, %s at peak; findings %v\n",
		median.wall.Seconds(), median.cpu.Seconds(), words.Bytes(median.peakBytes), reply.Runs[0].Findings)
	return median, reply.Runs[0].Spans, nil
}
