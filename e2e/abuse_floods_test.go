//go:build linux

package e2e

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
)

func compressAs(encoding string, content []byte) []byte {
	var out bytes.Buffer
	if encoding == "zstd" {
		w, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
		return w.EncodeAll(content, nil)
	}
	w, _ := gzip.NewWriterLevel(&out, gzip.BestCompression)
	_, _ = w.Write(content)
	w.Close()
	return out.Bytes()
}

// bomb decompresses to a start, and then to a filling over and over for so many MiB.
func bomb(encoding, start, filling string, mebibytes int) []byte {
	rest := compressAs(encoding, bytes.Repeat([]byte(filling), 1<<20/len(filling)))
	return append(compressAs(encoding, []byte(start+filling)), bytes.Repeat(rest, mebibytes)...)
}

func TestAbuseBombsOnTheNetwork(t *testing.T) {
	parallelUnlessFull(t)
	data := t.TempDir()
	v := serveWatched(t, data)
	var senders sync.WaitGroup
	// expectAnswer retries in the background while the server is busy, and checks its final answer.
	expectAnswer := func(send func() answer, want int, cause string) {
		senders.Go(func() {
			got := send()
			for got.status == http.StatusServiceUnavailable || got.status == grpcStatuses+int(codes.Unavailable) {
				time.Sleep(readerPause)
				got = send()
			}
			if got.status != want || !strings.Contains(got.text, cause) {
				t.Errorf("got %v, want %d and %q", got, want, cause)
			}
		})
	}
	// A million empty spans are within every limit. They are all repeats, so one is stored.
	crowd := bytes.Repeat([]byte("\x12\x00"), sized(1<<17, 1<<20-8))
	for _, tag := range []byte{0x12, 0x0a} {
		crowd = protowire.AppendBytes([]byte{tag}, crowd)
	}
	for _, encoding := range []string{"gzip", "zstd"} {
		huge, crowded := bomb(encoding, "", "\x00", 1<<10), compressAs(encoding, crowd)
		for range sized(1, 4) {
			expectAnswer(func() answer { return v.send(record.Request{Proto: huge}, encoding) }, http.StatusRequestEntityTooLarge, "over 64 MiB")
			expectAnswer(func() answer { return v.call(huge, encoding) }, grpcStatuses+int(codes.ResourceExhausted), "over 64 MiB")
			expectAnswer(func() answer { return v.send(record.Request{Proto: crowded}, encoding) }, http.StatusOK, "")
		}
	}
	if *fullAbuse {
		scopes := compressAs("gzip", protowire.AppendBytes([]byte{0x0a}, bytes.Repeat([]byte("\x12\x00"), 31<<20)))
		expectAnswer(func() answer { return v.send(record.Request{Proto: scopes}, "gzip") }, http.StatusRequestEntityTooLarge, "smaller batches")
	}
	v.deliver(plainBatch(1))
	senders.Wait()
	v.end(syscall.SIGTERM)
	wantSpans(t, data, 2*spansPerBatch+1)
	t.Logf("a peak of %d MiB", v.peak>>20)
}

func TestAbuseBombsInFiles(t *testing.T) {
	parallelUnlessFull(t)
	const (
		spans   = `{"resourceSpans":[{"scopeSpans":[{"spans":[`
		profile = `{"schemaVersion":1,"deviceProperties":[],"traceEvents":[`
		tooMuch = "expands more than"
	)
	framed := bomb("zstd", `{"resourceSpans":[]}`, " ", 100)
	framed = bytes.Repeat(append(binary.BigEndian.AppendUint32(nil, uint32(len(framed))), framed...), 100)
	for i, c := range []struct {
		name    string
		content []byte
		cause   string
	}{
		{"frames", framed, tooMuch},
		{"one name in zstd", bomb("zstd", spans+`{"name":"`, "x", 10<<10), tooMuch},
		{"one name in gzip", bomb("gzip", spans+`{"name":"`, "x", 1<<10), "MiB"},
		{"gzip in gzip", compressAs("gzip", bomb("gzip", spans, " ", 10<<10)), "compressed twice"},
		{"brackets", bomb("gzip", spans+`{"a":`, "[", 200), "nest more than"},
		{"a document of many lines", bomb("zstd", spans+"\n", "{},                             \n", 1<<10), tooMuch},
		{"empty spans", bomb("gzip", spans, "{},", 200), "cut off"},
		{"a name in a profile", bomb("gzip", profile+`{"name":"`, "x", 2<<10), "MiB"},
	}[:sized(1, 8)] {
		t.Run(c.name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), fmt.Sprint("bomb", i))
			if err := os.WriteFile(path, c.content, 0o600); err != nil {
				t.Fatal(err)
			}
			got := runCapped(t, "import", "--data", t.TempDir(), path)
			if !strings.Contains(got.stderr, path) || !strings.Contains(got.stderr, c.cause) {
				t.Errorf("got %v, want %q: %.1000s", got.err, c.cause, got.stderr)
			}
			t.Logf("a peak of %d MiB: %.200s", got.peak>>20, got.stderr)
		})
	}
}

// Each flood has one record for each of a million names, where a job has dozens.
func TestAbuseAMillionDistinctNames(t *testing.T) {
	parallelUnlessFull(t)
	const perRequest = 5000
	count := sized(perRequest, 1_000_000)
	job := recordtest.Attributes{"service.name": "job", "steplens.run.id": "flood", "dl.rank": 0}
	// Every hundredth span is a step around the others, so that they are analysed as its phases.
	span := func(i int, name, key string) recordtest.Span {
		s := recordtest.Span{Trace: uint64(i/100 + 1), ID: uint64(i + 1), Name: name, Attributes: recordtest.Attributes{key: i}}
		s.Start = recently + time.Duration(i)*time.Microsecond
		s.End = s.Start + time.Microsecond
		if i%100 == 99 {
			s.Name = "step"
			s.Start -= 99 * time.Microsecond
			s.Attributes["dl.iteration"] = i / 100
		}
		return s
	}
	for name, one := range map[string]func(i int) record.Request{
		"span names":     func(i int) record.Request { return recordtest.Spans(job, span(i, fmt.Sprint("GET /item/", i), "key")) },
		"attribute keys": func(i int) record.Request { return recordtest.Spans(job, span(i, "forward", fmt.Sprint("key.", i))) },
		"metric names":   func(i int) record.Request { return recordtest.Gauge(job, fmt.Sprint("metric.", i), recently, 1) },
		"resources": func(i int) record.Request {
			return recordtest.Spans(recordtest.Attributes{"service.name": "job", "steplens.run.id": "flood", "process.pid": i},
				span(i, "forward", "key"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			data := t.TempDir()
			if *fullAbuse {
				// A million resources make the server's soft limit rise. In a cgroup of the cap, it would stop here.
				t.Setenv("GOMEMLIMIT", fmt.Sprint(memoryCap/10*9))
			}
			v := serveCapped(t, data)
			if *fullAbuse {
				t.Setenv("GOMEMLIMIT", "")
			}
			for from := 0; from < count; from += perRequest {
				request := one(from)
				for i := from + 1; i < from+perRequest; i++ {
					request.Proto = append(request.Proto, one(i).Proto...)
				}
				v.deliver(request)
			}
			for _, route := range viewerRoutes("flood") {
				began := time.Now()
				v.view(route)
				if time.Since(began) > time.Second {
					t.Logf("%s: %.1f s", route, time.Since(began).Seconds())
				}
			}
			v.end(syscall.SIGTERM)
			t.Logf("serve: a peak of %d MiB", v.peak>>20)
			for _, args := range [][]string{
				{"runs"}, {"report"}, {"sql", "--format", "csv", "SELECT (SELECT count(*) FROM spans) + (SELECT count(*) FROM metrics) AS n"},
			} {
				began := time.Now()
				got := runCapped(t, append(args, "--data", data)...)
				// A report is for a person to read, however much there is.
				if got.err != nil || len(got.stdout) > 64<<10 || args[0] == "sql" && string(got.stdout) != fmt.Sprintf("n\n%d\n", count) {
					t.Errorf("%s gave %v and %d bytes: %.300s%s", args[0], got.err, len(got.stdout), got.stdout, got.stderr)
				}
				t.Logf("%s: %.1f s, a peak of %d MiB", args[0], time.Since(began).Seconds(), got.peak>>20)
			}
		})
	}
}
