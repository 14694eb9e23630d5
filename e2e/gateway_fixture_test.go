package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/steplens/steplens/internal/testkit"
)

// daemon is a process that runs beside a test, and is killed when that ends.
type daemon struct {
	t       *testing.T
	url     string
	process *os.Process

	// changed guards the rest.
	changed *sync.Cond
	output  strings.Builder
	ended   bool
	exit    error
}

// startDaemon waits until the command prints its URL after the given words.
func startDaemon(t *testing.T, command *exec.Cmd, before string) *daemon {
	t.Helper()
	d := &daemon{t: t, changed: sync.NewCond(new(sync.Mutex))}
	command.Stdout, command.Stderr = d, d
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	d.process = command.Process
	go func() {
		err := command.Wait()
		d.change(func() { d.ended, d.exit = true, err })
	}()
	t.Cleanup(func() { _ = d.stop(syscall.SIGKILL) })
	d.url = d.await(before + ` +(https?://\S+)\n`)[1]
	return d
}

func (d *daemon) change(f func()) {
	d.changed.L.Lock()
	defer d.changed.L.Unlock()
	f()
	d.changed.Broadcast()
}

func (d *daemon) Write(p []byte) (int, error) {
	d.change(func() { d.output.Write(p) })
	return len(p), nil
}

// await returns the groups of the pattern once the output matches it.
func (d *daemon) await(pattern string) []string {
	d.t.Helper()
	d.changed.L.Lock()
	defer d.changed.L.Unlock()
	for matcher := regexp.MustCompile(pattern); ; d.changed.Wait() {
		if groups := matcher.FindStringSubmatch(d.output.String()); groups != nil {
			return groups
		} else if d.ended {
			d.t.Fatalf("it ended (%v) without printing %s:\n%s", d.exit, pattern, &d.output)
		}
	}
}

func (d *daemon) stop(signal syscall.Signal) error {
	_ = d.process.Signal(signal) // It may have ended already.
	d.changed.L.Lock()
	defer d.changed.L.Unlock()
	for !d.ended {
		d.changed.Wait()
	}
	return d.exit
}

// finish stops a gateway, which then exports what is left.
func (d *daemon) finish() {
	d.t.Helper()
	if err := d.stop(syscall.SIGTERM); err != nil {
		d.t.Fatalf("%v:\n%s", err, &d.output)
	}
}

// startGateway starts a gateway that has only the given variables.
func startGateway(t *testing.T, env []string, args ...string) *daemon {
	t.Helper()
	command := exec.Command(testkit.Binary(t), append([]string{"gateway", "--listen", "127.0.0.1:0"}, args...)...)
	command.Env = env
	return startDaemon(t, command, "gateway")
}

func exportTo(endpoint string) []string { return []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + endpoint} }

func openAIClient(t *testing.T, args ...string) {
	t.Helper()
	runScript(t, "e2e/testdata/gateway/client.py", args...)
}

// runScript runs a Python script of the repository, which must succeed.
func runScript(t *testing.T, name string, args ...string) {
	t.Helper()
	command := exec.CommandContext(t.Context(), testkit.Python(t), append([]string{testkit.Path(name)}, args...)...)
	command.Env = append(os.Environ(), "no_proxy=*")
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%s %s: %v\n%s", name, args, err, output)
	}
}

// llamaServers returns a function that starts llama.cpp's server on a tiny model.
func llamaServers(t *testing.T) func(*testing.T) *daemon {
	t.Helper()
	binary := testkit.Tool(t, "STEPLENS_TEST_LLAMA", "llama", "bin", "llama-server")
	model := filepath.Join(t.TempDir(), "tiny.gguf")
	runScript(t, "examples/agents/tiny_model.py", model)
	return func(t *testing.T) *daemon {
		// Without its prompt cache, the server gives the same answer each time.
		return startDaemon(t, exec.Command(binary, "--model", model, "--host", "127.0.0.1", "--port", "0", "--threads", "1", "--parallel",
			"1", "--threads-http", "32",
			"--embeddings", "--pooling", "mean", "--no-cache-prompt", "--cache-ram", "0", "--metrics"), "server is listening on")
	}
}
