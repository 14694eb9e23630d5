package tracefile_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/steplens/steplens/internal/receive/tracefile"
)

const (
	scrapeTypes = "# HELP vllm:e2e Latency.\n# TYPE vllm:e2e histogram\n"
	firstScrape = 1790000000
)

// scraped is a histogram with so many observations. Each sample ends with the text given.
func scraped(count int, end string) string {
	return fmt.Sprintf("vllm:e2e_bucket{le=\"1\"} 1%[2]s\nvllm:e2e_bucket{le=\"+Inf\"} %[1]d%[2]s\nvllm:e2e_sum 9%[2]s\nvllm:e2e_count %[1]d%[2]s\n", count, end)
}

func dated(n int, unit string) string { return scraped(n+1, fmt.Sprint(" ", firstScrape+n, unit)) }

func TestScrapesAsPeopleSaveThem(t *testing.T) {
	clean := scrapeTypes + dated(0, "000") + scrapeTypes + dated(1, "000")
	s, err := read(t, clean)
	must(t, err)
	want := s.json(t)
	for _, part := range []string{`"timeUnixNano":"1790000001000000000"`, `"bucketCounts":["1","1"]`, `"explicitBounds":[1]`} {
		if !strings.Contains(want, part) || len(s.requests) != 2 {
			t.Fatalf("want two scrapes with %s, got %s", part, want)
		}
	}
	for name, content := range map[string]string{
		"the types only once":        scrapeTypes + dated(0, "000") + dated(1, "000"),
		"times in seconds":           scrapeTypes + dated(0, "") + scrapeTypes + dated(1, ""),
		"times in nanoseconds":       scrapeTypes + dated(0, "000000000") + dated(1, "000000000"),
		"CRLF and a byte-order mark": "\uFEFF" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"blank lines and comments":   "\n# saved by cron\n" + scrapeTypes + dated(0, "000") + "# EOF\n\n" + dated(1, "000") + "# EOF\n",
		"no last newline":            strings.TrimSuffix(clean, "\n"),
		"OpenMetrics": scrapeTypes + strings.ReplaceAll(dated(0, ".000"), ".000\n", ".000 # {trace=\"a\"} 1\n") +
			dated(1, ".000") + "# EOF\n",
		"coloured by grep":        strings.ReplaceAll(clean, "vllm", "\x1b[01;31m\x1b[Kvllm\x1b[m\x1b[K"),
		"UTF-16, from PowerShell": utf16(unicode.LittleEndian, unicode.UseBOM, strings.ReplaceAll(clean, "\n", "\r\n")),
		"gzip":                    gz(clean),
	} {
		if s, err := read(t, content); err != nil || s.json(t) != want || len(s.warnings) > 0 {
			t.Errorf("%s: %v, %v, %s", name, err, s.warnings, s.json(t))
		}
	}
	// A writer may be stopped at any byte.
	third := scrapeTypes + dated(2, "000")
	for size := range len(third) - 1 {
		if s, err := read(t, clean+third[:size]); err != nil || s.json(t) != want {
			t.Fatalf("cut after %q: %v, %s", third[:size], err, s.json(t))
		}
	}
}

func TestScrapesWithoutTimes(t *testing.T) {
	s, err := read(t, scrapeTypes+scraped(3, "")+scrapeTypes+scraped(7, ""))
	if got := s.json(t); err != nil || len(s.requests) != 1 || !strings.Contains(got, `"count":"7"`) ||
		!strings.Contains(fmt.Sprint(s.warnings), "only the last is read") {
		t.Errorf("got %v, %v, %s", err, s.warnings, got)
	}
}

func TestLinesThatAreNoSamplesArePassedOver(t *testing.T) {
	clean, err := read(t, scrapeTypes+dated(0, "000")+dated(1, "000"))
	must(t, err)
	for _, content := range []string{
		scrapeTypes + dated(0, "000") + "Internal Server Error 1790000000\n" + dated(1, "000"),
		"HTTP/1.1 200 OK\r\nAge: 5\r\n\r\n" + scrapeTypes + dated(0, "000") + "Thu Jan  1 10:00:00 UTC\n" + dated(1, "000"),
	} {
		if s, err := read(t, content); err != nil || s.json(t) != clean.json(t) || len(s.warnings) != 1 {
			t.Errorf("got %v and %v from %s", err, s.warnings, content)
		}
	}
	if s, err := read(t, dated(0, "000")+dated(1, "000")); err != nil || !strings.Contains(s.json(t), `"bucketCounts":["1","1"]`) {
		t.Errorf("without types: %v, %s", err, s.json(t))
	}
}

func TestADamagedScrapeIsNamedByItsLine(t *testing.T) {
	_, err := read(t, scrapeTypes+dated(0, "000")+"vllm:running{model=a} 1\n"+dated(1, "000"))
	if damage, ok := errors.AsType[*tracefile.Error](err); !ok || damage.Line != 7 {
		t.Errorf("got %v", err)
	}
}

func TestServersAreNamedAfterTheirFiles(t *testing.T) {
	dir, s := t.TempDir(), new(sink)
	for _, name := range []string{"a/gpu-1790000001.prom", "a/gpu-1790000002.prom", "b/gpu.prom", "c/metrics.txt", "d/001.prom", "e/GPU-7.PROM"} {
		write(t, filepath.Join(dir, name), scrapeTypes+scraped(1, ""))
	}
	_, err := tracefile.Read(t.Context(), []string{dir}, s, s.options())
	must(t, err)
	for part, count := range map[string]int{`"gpu"`: 2, `"b/gpu"`: 1, `"c"`: 1, `"d"`: 1, `"GPU-7"`: 1, `"1790000002000000000"`: 1} {
		if got := strings.Count(s.json(t), ":"+part); got != count {
			t.Errorf("%s is there %d times, want %d", part, got, count)
		}
	}
}

func TestAFileWithoutSamplesIsRefusedWithTheCause(t *testing.T) {
	for content, want := range map[string]string{
		"":          "the file is empty",
		scrapeTypes: "has no sample",
		strings.ReplaceAll(scrapeTypes+dated(0, "000"), "\n", "\r"): "lines must end in LF or CRLF",
	} {
		if _, err := read(t, content); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: error %v, want %q", content, err, want)
		}
		_, warnings, err := reportFiles(t, map[string]string{"a.prom": content, "b.prom": scrapeTypes + dated(0, "000")})
		if err != nil || len(warnings) > 0 {
			t.Errorf("%q beside a sound file in a folder: warnings %v, error %v", content, warnings, err)
		}
	}
}

func TestScrapesInAnArchiveAreNamedAndDatedAsInAFolder(t *testing.T) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	content := scrapeTypes + scraped(1, "")
	must(t, w.WriteHeader(&tar.Header{Name: "gpu-0.prom", Size: int64(len(content)), ModTime: time.Unix(firstScrape, 0)}))
	_, err := w.Write([]byte(content))
	must(t, errors.Join(err, w.Close()))

	s, err := read(t, archive.String())
	must(t, err)
	wantAll(t, s.json(t), `"stringValue":"gpu-0"`, `"timeUnixNano":"1790000000000000000"`)
}
