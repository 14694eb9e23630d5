package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"

	"github.com/steplens/steplens/internal/server/summarizer"
)

// receiver is something that takes spans, on loopback. What it cannot do is left empty.
type receiver struct {
	// processes end with the one that takes the spans.
	processes            processes
	httpURL, grpcAddress string
	// header, unless it is empty, is NAME=VALUE for each request by HTTP.
	header string
	// jaegerURL is the root of Jaeger's query routes, and viewerURL that of the viewer.
	jaegerURL, viewerURL string
	// flushURL makes what was acknowledged visible.
	flushURL string
	slowRank func(context.Context, load) (int, usage, error)
	// lastMinutes reports from an instant on.
	lastMinutes func(context.Context, time.Time) (usage, error)
	liveCheck   func(context.Context) (usage, error)
	// benchBytes of its disk are summaries that this program made.
	benchBytes int64
	// restTime is how long it may pause before it does more work on what it has received.
	restTime time.Duration
	// diskBytes is called once the last of the processes has ended.
	diskBytes func(context.Context) (int64, error)
}

// contender starts a receiver that keeps its data in dir.
type contender struct {
	name  string
	start func(ctx context.Context, dir string, r *receiver) error
}

// addresses are free ports of the loopback interface.
type addresses struct{ http, grpc, query, spare string }

func freeAddresses() (a addresses, err error) {
	for _, address := range []*string{&a.http, &a.grpc, &a.query, &a.spare} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return a, err
		}
		defer listener.Close()
		*address = listener.Addr().String()
	}
	return a, nil
}

// launch adds a process to the receiver, and waits until it listens on the addresses.
func (r *receiver) launch(ctx context.Context, listensOn []string, path string, args ...string) error {
	p, err := startProcess(ctx, path, args...)
	if err != nil {
		return err
	}
	r.processes = append(r.processes, p)
	for deadline := time.Now().Add(patience); len(listensOn) > 0; time.Sleep(samplePeriod) {
		switch conn, err := net.Dial("tcp", listensOn[0]); {
		case err == nil:
			conn.Close()
			listensOn = listensOn[1:]
		case p.hasEnded():
			return p.failure()
		case time.Now().After(deadline):
			return err
		}
	}
	return nil
}

func (r *receiver) stop() {
	for _, p := range slices.Backward(r.processes) {
		p.stop()
	}
}

func (b *bench) decodeOnly() contender {
	return contender{"decoding only", func(ctx context.Context, _ string, r *receiver) error {
		a, err := freeAddresses()
		if err != nil {
			return err
		}
		r.httpURL, r.grpcAddress = "http://"+a.http+"/v1/traces", a.grpc
		return r.launch(ctx, []string{a.http, a.grpc}, b.decodeOnlyPath, "-http", a.http, "-grpc", a.grpc)
	}}
}

func (b *bench) embedded() contender {
	return contender{"steplens", func(ctx context.Context, dir string, r *receiver) error {
		r.diskBytes = folderBytes(dir)
		return b.serve(ctx, r, "--data="+dir)
	}}
}

func (b *bench) onClickHouse() contender {
	return contender{"on ClickHouse", func(ctx context.Context, dir string, r *receiver) error {
		a, err := freeAddresses()
		if err != nil {
			return err
		}
		_, port, _ := strings.Cut(a.spare, ":")
		if err := r.launch(ctx, []string{a.spare}, b.clickHousePath, dir, port); err != nil {
			return err
		}
		// The folder also has the parts that merges have replaced, for some minutes.
		r.diskBytes = func(ctx context.Context) (size int64, err error) {
			conn, err := clickhouse.Open(&clickhouse.Options{Addr: []string{a.spare}})
			if err != nil {
				return 0, err
			}
			defer conn.Close()
			err = conn.QueryRow(ctx, "SELECT toInt64(sum(bytes_on_disk)) FROM system.parts WHERE active AND database = 'bench'").Scan(&size)
			return size, err
		}
		return b.serve(ctx, r, "--store=clickhouse://"+a.spare+"/bench")
	}}
}

// serve starts steplens on the store that a flag names. The receiver's processes so far are that store's.
func (b *bench) serve(ctx context.Context, r *receiver, storeFlag string, more ...string) error {
	a, err := freeAddresses()
	if err != nil {
		return err
	}
	engine := slices.Clone(r.processes)
	r.httpURL, r.grpcAddress = "http://"+a.http+"/v1/traces", a.grpc
	r.jaegerURL, r.viewerURL = "http://"+a.query, "http://"+a.query
	r.slowRank = func(ctx context.Context, l load) (int, usage, error) {
		run, used, err := b.report(ctx, storeFlag, engine)
		if err != nil {
			return 0, used, err
		}
		rank, err := run.straggler(l)
		return rank, used, err
	}
	r.lastMinutes = func(ctx context.Context, since time.Time) (usage, error) {
		return cheapestOfThree(func() (usage, error) {
			_, used, err := b.report(ctx, storeFlag, engine, "--since="+since.UTC().Format(time.RFC3339))
			return used, err
		})
	}
	r.liveCheck = func(ctx context.Context) (usage, error) {
		s, err := storeOf(storeFlag)
		if err != nil {
			return usage{}, err
		}
		defer s.Close()
		before, _ := s.Size(ctx) // The check fails too.
		used, err := liveCheck(ctx, s, engine)
		after, _ := s.Size(ctx)
		r.benchBytes += after - before
		return used, err
	}
	r.restTime = summarizer.QuietTime + summarizer.Period
	args := append([]string{"serve", storeFlag, "--otlp-http", a.http, "--otlp-grpc", a.grpc, "--ui", a.query}, more...)
	return r.launch(ctx, []string{a.http, a.grpc, a.query}, b.steplensPath, args...)
}

// jaegerConfig has no batch processor, which would acknowledge spans that are only queued.
const jaegerConfig = `
receivers: {otlp: {protocols: {http: {endpoint: %q}}}}
exporters: {jaeger_storage_exporter: {trace_storage: main}}
extensions:
  jaeger_query: {storage: {traces: main}, http: {endpoint: %q}, grpc: {endpoint: %q}}
  jaeger_storage: {backends: {main: {badger: {ephemeral: false, directories: {keys: %[4]q, values: %[4]q}}}}}
service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines: {traces: {receivers: [otlp], exporters: [jaeger_storage_exporter]}}
  telemetry: {metrics: {level: none}, logs: {level: error}}
`

func (b *bench) jaeger() contender {
	return contender{"Jaeger", func(ctx context.Context, dir string, r *receiver) error {
		a, err := freeAddresses()
		config := filepath.Join(dir, "jaeger.yaml")
		if err = errors.Join(err, os.WriteFile(config, fmt.Appendf(nil, jaegerConfig, a.http, a.query, a.spare, dir), 0o600)); err != nil {
			return err
		}
		r.httpURL, r.jaegerURL, r.diskBytes = "http://"+a.http+"/v1/traces", "http://"+a.query, folderBytes(dir)
		r.slowRank = r.asking(r.jaegerURL, minWaitFromTraces)
		return r.launch(ctx, []string{a.http, a.query}, b.jaegerPath, "--config", config)
	}}
}

func (b *bench) victoriaTraces() contender {
	return contender{"VictoriaTraces", func(ctx context.Context, dir string, r *receiver) error {
		a, err := freeAddresses()
		if err != nil {
			return err
		}
		root := "http://" + a.http
		r.httpURL, r.jaegerURL, r.flushURL = root+"/insert/opentelemetry/v1/traces", root+"/select/jaeger", root+"/internal/force_flush"
		r.slowRank, r.diskBytes = r.asking(root, minWaitFromLogsQL), folderBytes(dir)
		return r.launch(ctx, []string{a.http}, b.victoriaTracesPath, "-httpListenAddr="+a.http, "-storageDataPath="+dir, "-loggerLevel=ERROR")
	}}
}

// folderBytes counts the blocks in use, since Badger's files may be sparse.
func folderBytes(dir string) func(context.Context) (int64, error) {
	return func(context.Context) (size int64, err error) {
		err = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			info, err := entry.Info()
			if err == nil && !info.IsDir() {
				size += info.Sys().(*syscall.Stat_t).Blocks * 512
			}
			return err
		})
		return size, err
	}
}
