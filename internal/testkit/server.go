package testkit

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/steplens/steplens/internal/report"
)

// Server is a running `steplens serve`.
type Server struct {
	// Data is its data folder, or its store's URL.
	Data string
	// GRPC, HTTP and UI are its URLs, such as http://127.0.0.1:40123.
	GRPC, HTTP, UI string
	Process        *os.Process

	wait   func() error
	mu     sync.Mutex
	output strings.Builder
}

// Serve starts a server on free loopback ports with a new data folder, and
// waits until it is ready. It is killed when the test ends.
func Serve(t testing.TB, args ...string) *Server {
	t.Helper()
	return ServeData(t, t.TempDir(), args...)
}

// ServeData is Serve with a given data folder, or a store's URL.
func ServeData(t testing.TB, data string, args ...string) *Server {
	t.Helper()
	const free = "127.0.0.1:0"
	args = append([]string{"serve", dataFlag(data), data, "--otlp-grpc", free, "--otlp-http", free, "--ui", free}, args...)
	command := exec.Command(Binary(t), args...)
	stderr, err := command.StderrPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	s := &Server{Data: data, Process: command.Process}
	ready, ended := make(chan struct{}), make(chan struct{})
	s.wait = sync.OnceValue(func() error {
		<-ended
		return command.Wait()
	})
	t.Cleanup(s.Kill)
	go func() {
		defer close(ended)
		urls := map[string]*string{"OTLP/gRPC": &s.GRPC, "OTLP/HTTP": &s.HTTP, "UI": &s.UI}
		for lines := bufio.NewScanner(stderr); lines.Scan(); {
			s.mu.Lock()
			s.output.WriteString(lines.Text() + "\n")
			s.mu.Unlock()
			if first, rest, _ := strings.Cut(lines.Text(), " "); urls[first] != nil {
				*urls[first] = strings.TrimSpace(rest)
			} else if first == "ready;" {
				close(ready)
			}
		}
	}()
	select {
	case <-ready:
	case <-ended:
		t.Fatalf("steplens serve ended before it was ready:\n%s", s.Output())
	}
	return s
}

func dataFlag(data string) string {
	if strings.Contains(data, "://") {
		return "--store"
	}
	return "--data"
}

// Output is what the server has written to standard error so far.
func (s *Server) Output() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.output.String()
}

// Stop sends a signal, and waits for the server to end.
func (s *Server) Stop(signal syscall.Signal) error {
	_ = s.Process.Signal(signal) // It may have ended already.
	return s.wait()
}

// Kill ends the server as kill -9 does.
func (s *Server) Kill() { _ = s.Stop(syscall.SIGKILL) }

// Report returns the report on the server's last active run, or on the one that args name.
func (s *Server) Report(t testing.TB, args ...string) *report.Run {
	t.Helper()
	return Report(t, append([]string{dataFlag(s.Data), s.Data}, args...)...)
}

// Report runs `steplens report --json`, which must give one run.
func Report(t testing.TB, args ...string) *report.Run {
	t.Helper()
	output := Run(t, append([]string{"report", "--json"}, args...)...)
	var reply struct{ Runs []*report.Run }
	if err := json.Unmarshal(output, &reply); err != nil || len(reply.Runs) != 1 {
		t.Fatalf("want the report of one run (%v), got:\n%s", err, output)
	}
	return reply.Runs[0]
}
