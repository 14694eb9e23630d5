// Package engine starts real ClickHouse servers for tests and benchmarks, on loopback.
package engine

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// Engine is one server. It dies with the program that started it.
type Engine struct {
	// Folder has its data.
	Folder string
	Port   int

	program string
	process *os.Process
	// stdin is its standard input. It exits when that is closed, which happens when this program ends.
	stdin  io.Closer
	exited chan struct{}
}

// startTimeout is generous, for a loaded machine that has yet to read 500 MB of engine from its disk.
const startTimeout = 2 * time.Minute

// New returns an Engine that has a port, and is yet to be started. program is what `make clickhouse` installs.
func New(program, folder string) (*Engine, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	return &Engine{Folder: folder, Port: listener.Addr().(*net.TCPAddr).Port, program: program}, listener.Close()
}

// Configure sets the elements of its configuration file, for its next start.
func (e *Engine) Configure(elements string) error {
	return errors.Join(os.MkdirAll(e.Folder, 0o755), os.WriteFile(e.configPath(), []byte("<clickhouse>"+elements+"</clickhouse>"), 0o644))
}

func (e *Engine) configPath() string { return filepath.Join(e.Folder, "config.xml") }

// Cluster returns the configuration of a cluster with a shard on each engine.
func Cluster(name string, shards ...*Engine) string {
	var xml strings.Builder
	for _, e := range shards {
		fmt.Fprintf(&xml, "<shard><replica><host>127.0.0.1</host><port>%d</port></replica></shard>", e.Port)
	}
	return fmt.Sprintf("<remote_servers><%s>%s</%[1]s></remote_servers>", name, &xml)
}

// Start returns once it listens. After Kill, it comes back with its data and its port.
func (e *Engine) Start() (err error) {
	command := exec.Command(e.program, filepath.Join(e.Folder, "data"), strconv.Itoa(e.Port), "--until-end-of-input")
	if _, err := os.Stat(e.configPath()); err == nil {
		command.Args = append(command.Args, "--config-file="+e.configPath())
	}
	var output strings.Builder
	command.Stdout, command.Stderr = &output, &output
	e.stdin, err = command.StdinPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		return err
	}
	exited := make(chan struct{})
	e.process = command.Process
	e.exited = exited
	go func() {
		_ = command.Wait() // It only ever ends by being killed, or with a message.
		close(exited)
	}()
	for deadline := time.Now().Add(startTimeout); time.Now().Before(deadline); {
		if conn, err := net.Dial("tcp", e.Address()); err == nil {
			return conn.Close()
		}
		select {
		case <-exited:
			return fmt.Errorf("ClickHouse did not start: %s", &output)
		case <-time.After(20 * time.Millisecond):
		}
	}
	e.Kill()
	return fmt.Errorf("ClickHouse did not listen within %v: %s", startTimeout, &output)
}

// Process is the running server's.
func (e *Engine) Process() *os.Process { return e.process }

// Kill ends the server with SIGKILL, and waits until it has exited.
func (e *Engine) Kill() {
	if e.process != nil {
		_ = e.process.Kill() // It may be dead already.
		<-e.exited
	}
}

// Address is its HOST:PORT.
func (e *Engine) Address() string { return fmt.Sprintf("127.0.0.1:%d", e.Port) }

// URL is what --store takes.
func (e *Engine) URL(database string) string { return "clickhouse://" + e.Address() + "/" + database }
