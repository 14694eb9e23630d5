package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// process is a child whose CPU and memory are measured.
type process struct {
	command        *exec.Cmd
	stdout, stderr bytes.Buffer
	// ended is closed at its exit. Only then may its output be read.
	ended chan struct{}
}

// startProcess starts a child, which is killed if ctx ends.
func startProcess(ctx context.Context, path string, args ...string) (*process, error) {
	p := &process{command: exec.CommandContext(ctx, path, args...), ended: make(chan struct{})}
	// No setting may send the load elsewhere, and Jaeger would trace its own queries.
	p.command.Env = append(slices.DeleteFunc(os.Environ(), func(setting string) bool {
		return strings.HasPrefix(setting, "STEPLENS_") || strings.HasPrefix(setting, "OTEL_")
	}), "OTEL_TRACES_SAMPLER=always_off")
	p.command.Stdout, p.command.Stderr = &p.stdout, &p.stderr
	if err := p.command.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.command.Wait() // ProcessState says how it ended.
		close(p.ended)
	}()
	return p, nil
}

func (p *process) hasEnded() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// failure describes a process that has ended.
func (p *process) failure() error {
	said := p.stderr.Bytes()
	return fmt.Errorf("%s: %s\n%s", p.command.Path, p.command.ProcessState, said[max(len(said)-2000, 0):])
}

// wait returns once it has ended, with an error unless that was well.
func (p *process) wait() error {
	<-p.ended
	if !p.command.ProcessState.Success() {
		return p.failure()
	}
	return nil
}

func (p *process) stop() {
	_ = p.command.Process.Signal(syscall.SIGTERM) // It may have ended.
	select {
	case <-p.ended:
	case <-time.After(30 * time.Second):
		_ = p.command.Process.Kill()
		<-p.ended
	}
}

// sample returns the CPU used so far and the memory in use now. The kernel's
// own peak will not do: a child's starts from its parent's, and has no phases.
func (p *process) sample() (cpu time.Duration, residentBytes int64) {
	if proc, err := procfs.NewProc(p.command.Process.Pid); err == nil && !p.hasEnded() {
		if stat, err := proc.Stat(); err == nil {
			return time.Duration(stat.CPUTime() * float64(time.Second)), int64(stat.ResidentMemory())
		}
	}
	<-p.ended
	return p.command.ProcessState.UserTime() + p.command.ProcessState.SystemTime(), 0
}

type processes []*process

func (list processes) sample() (cpu time.Duration, residentBytes int64) {
	for _, p := range list {
		c, r := p.sample()
		cpu, residentBytes = cpu+c, residentBytes+r
	}
	return cpu, residentBytes
}

// usage is what some processes took for some work.
type usage struct {
	wall, cpu time.Duration
	peakBytes int64
}

// samplePeriod is far shorter than Go or ClickHouse takes to give memory back.
const samplePeriod = 25 * time.Millisecond

// during returns what the processes used while work ran.
func (list processes) during(work func() error) (used usage, err error) {
	before, _ := list.sample()
	start, done := time.Now(), make(chan error)
	go func() { done <- work() }()
	for {
		_, resident := list.sample()
		used.peakBytes = max(used.peakBytes, resident)
		select {
		case <-time.After(samplePeriod):
		case err = <-done:
			after, _ := list.sample()
			used.wall, used.cpu = time.Since(start), after-before
			return used, err
		}
	}
}

// settle waits for the work that outlasts the last answer, such as merging, but not for ever. The processes may rest for so long between two pieces of it.
func (list processes) settle(rest time.Duration) {
	const window, longest = 500 * time.Millisecond, 2 * time.Minute
	for quiet, deadline := time.Duration(0), time.Now().Add(longest); quiet <= rest && time.Now().Before(deadline); quiet += window {
		before, _ := list.sample()
		time.Sleep(window)
		if after, _ := list.sample(); after-before >= window/5 {
			quiet = -window
		}
	}
}
