package tracefile_test

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record"
)

// A file of any format is read into valid requests or refused with a place, and reads the same once compressed.
func FuzzRead(f *testing.F) {
	for _, content := range layouts {
		f.Add(content)
	}
	for _, content := range archives {
		f.Add(content)
	}
	log, err := os.ReadFile("testdata/console.log")
	must(f, err)
	for _, content := range []string{string(log), console("a"), jaeger("a"), `{"data":[` + jaeger("a") + "]}", gpuProfile(0, 0, true, profileBase)} {
		f.Add(content)
	}
	path := filepath.Join(f.TempDir(), "in")
	f.Fuzz(func(t *testing.T, content string) {
		plain := readAny(t, path, content)
		// Compressed content would be refused as compressed twice.
		if strings.HasPrefix(content, "{") {
			if packed := readAny(t, path, zst(content)); packed.json(t) != plain.json(t) {
				t.Errorf("plain, it gives\n%s\nand compressed\n%s", plain.json(t), packed.json(t))
			}
		}
	})
}

// readAny reads content and goes on past damage. It checks that an error names the file, and that the requests can be stored.
func readAny(t *testing.T, path, content string) *sink {
	s := new(sink)
	opts := s.options()
	opts.KeepGoing = true
	_, err := tracefile.Read(t.Context(), []string{write(t, path, content)}, s, opts)
	if err != nil && !strings.HasPrefix(err.Error(), path+": ") {
		t.Errorf("error without a place: %v", err)
	}
	for _, request := range s.requests {
		if _, _, err := new(record.Splitter).Split(request); err != nil && !errors.Is(err, record.ErrTooLarge) {
			t.Errorf("a request that passed its check is refused: %v", err)
		}
	}
	return s
}

// The fixed first lines keep every input in the reader of scrapes, which must give only metrics.
func FuzzPrometheusText(f *testing.F) {
	f.Add(dated(0, "000") + dated(1, "000"))
	f.Add(scraped(3, "") + "Internal Server Error\n" + scraped(7, ""))
	f.Add(strings.ReplaceAll(dated(0, ".5"), "\n", " # {trace=\"a\"} 1\r\n") + "# EOF\n")
	f.Add("# TYPE q summary\nq{quantile=\"0.5\",instance=\"a\\\"}\"} NaN\nq_count 1e3\n\x1b[31mq_created\x1b[m 17\nprocess_start_time_seconds 1")
	path := filepath.Join(f.TempDir(), "gpu.prom")
	f.Fuzz(func(t *testing.T, rest string) {
		// The blank lines fill the part of a file by which its format is told.
		for _, request := range readAny(t, path, scrapeTypes+strings.Repeat("\n", 4<<10)+rest).requests {
			if request.Signal != record.Metrics {
				t.Errorf("a scrape gave %s", request.Signal)
			}
		}
	})
}

// The header's checksum is made to fit, or hardly any change to a header would be parsed.
func FuzzTarArchive(f *testing.F) {
	f.Add([]byte(archives["tar"]))
	f.Add([]byte(tarOf(memberA, memberB)))
	f.Add([]byte(tarOf(member{strings.Repeat("long/", 60) + "a.zip", zipOf(memberA)})))
	path := filepath.Join(f.TempDir(), "in")
	f.Fuzz(func(t *testing.T, content []byte) {
		const blockBytes, checksumAt, magicAt = 512, 148, 257
		content = bytes.Clone(content)
		for block := range slices.Chunk(content, blockBytes) {
			if len(block) < blockBytes || !bytes.HasPrefix(block[magicAt:], []byte("ustar")) {
				continue
			}
			copy(block[checksumAt:], "        ")
			sum := 0
			for _, b := range block {
				sum += int(b)
			}
			copy(block[checksumAt:], fmt.Sprintf("%06o\x00 ", sum))
		}
		readAny(t, path, string(content))
	})
}

// A plain zip archive is read in place, and a compressed one from a temporary copy. Both must give the same spans.
func FuzzZipArchive(f *testing.F) {
	const magic = "PK\x03\x04"
	stored := zipStating(zip.FileHeader{Name: "a", UncompressedSize64: uint64(len(twoLines))}, twoLines)
	for _, content := range []string{archives["zip"], archives["nested"], archives["zip of macOS"], stored} {
		f.Add(strings.TrimPrefix(content, magic))
	}
	path := filepath.Join(f.TempDir(), "in")
	f.Fuzz(func(t *testing.T, rest string) {
		inPlace, copied := readAny(t, path, magic+rest), readAny(t, path, zst(magic+rest))
		if inPlace.spans() != copied.spans() {
			t.Errorf("in place it gives the spans %q, and from a copy %q", inPlace.spans(), copied.spans())
		}
	})
}

// Tempo's export is OTLP under another key, and must give the same records.
func FuzzTempoExport(f *testing.F) {
	f.Add(`[{"spans":[{"traceId":"AQIDBAUGBwgJCgsMDQ4PEA==","spanId":"AQIDBAUGBwg=","name":"a","kind":"SPAN_KIND_SERVER"}]}]`)
	f.Add(`[{"instrumentationLibrary":{"name":"lib"},"spans":[{"startTimeUnixNano":1700000000000000000,"status":{"code":2}}]}]`)
	path := filepath.Join(f.TempDir(), "in")
	f.Fuzz(func(t *testing.T, scopes string) {
		under := func(key string) string { return `{"` + key + `":[{"resource":{},"scopeSpans":` + scopes + "}]}\n" }
		got := readAny(t, path, under("batches"))
		var compact bytes.Buffer
		if json.Compact(&compact, []byte(scopes)) != nil || compact.String() != scopes {
			return
		}
		if want := readAny(t, path, under("resourceSpans")); len(want.warnings) == 0 && got.json(t) != want.json(t) {
			t.Errorf("as Tempo's it gives\n%s\nand as OTLP\n%s", got.json(t), want.json(t))
		}
	})
}

// The ranks of dumps are read from the names of their files.
func FuzzDumpNames(f *testing.F) {
	f.Add("trace_rank_2", "trace_rank_3")
	f.Add("node0/rank2_local_rank2.pkl", "node1/rank99999999999999999999_local_rank3.pkl")
	f.Add("2/trace", "a: 3")
	files, _ := dumpFiles()
	path := filepath.Join(f.TempDir(), "in")
	f.Fuzz(func(t *testing.T, first, second string) {
		if len(first)+len(second) > math.MaxUint16 {
			t.Skip("a zip archive cannot hold such names")
		}
		s := readAny(t, path, zipOf(member{first, files["trace_rank_2"]}, member{second, files["trace_rank_3"]}))
		if stored := s.json(t); strings.Contains(stored, `"dl.rank","value":{"intValue":"-`) {
			t.Errorf("a dump has a negative rank: %s", stored)
		}
	})
}
