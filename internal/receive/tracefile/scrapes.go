package tracefile

// Prometheus's parser takes one scrape. A file may have many, end to end, so it is cut wherever a series comes again.

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/expfmt"

	"github.com/steplens/steplens/internal/receive/scrape"
)

// startsScrape matches a comment of the format, or else a sample that no log's line would be.
var startsScrape = regexp.MustCompile(`^\s*(#.*\n\s*)*(# (HELP|TYPE) [a-zA-Z_:][\w:]* |([a-z]\w*:[a-z]\w*|[a-zA-Z_:][\w:]*\{\w+=".*\}) [-+\d.eENaInf]+( \d+)?\r?\n)`)

var (
	errUndated        = errors.New("it has several scrapes and no times, so only the last is read; end each sample with its time in milliseconds, or use --scrape")
	errScrapeTooLarge = fmt.Errorf("one scrape is over %d MiB; save each server's by itself", scrape.MaxBytes>>20)
)

// maxFamilies bounds the comments that are kept for a file.
const maxFamilies = 1 << 16

// scrapeFile is what a file's later scrapes need of its earlier ones.
type scrapeFile struct {
	// comments has each family's HELP and TYPE, which a file may give only once.
	comments map[string]string
	// previous counts the samples of the last scrape that was read.
	previous int
}

// savedScrape is one that is being read.
type savedScrape struct {
	text []byte
	// lines has the number of each sample's line, and series what stands before each one's value.
	lines  []int
	series map[string]bool
}

func (r *reader) readScrapes(in *bufio.Reader, from input) error {
	r.found = true
	if r.scrapes == nil {
		r.scrapes = &scrapeFile{comments: map[string]string{}}
	}
	origin, written := r.originOfScrapes(from)
	s, undated := &savedScrape{series: map[string]bool{}}, false
	for {
		text, size, readErr := readLine(in)
		last := readErr != nil
		if last && !errors.Is(readErr, io.EOF) {
			return r.unreadable(readErr)
		}
		text = bytes.Trim(text, blank)
		series := seriesOf(text)
		// Without its newline a line may be cut short, unless it completes its scrape and ends as the one before it does.
		cut := last && len(text) > 0 && (r.growing || r.scrapes.previous > 0 && (r.scrapes.previous != len(s.lines)+1 || !s.endsLike(text)) || s.series[string(series)] || !isSample.Match(text))
		if !cut && s.series[string(series)] {
			dated, err := r.ingestScrape(s, origin, 0)
			if undated = undated || !dated; err == nil && r.growing {
				err = r.save()
			}
			if err != nil {
				return err
			}
			s = &savedScrape{text: s.text[:0], series: map[string]bool{}}
		}
		r.line, r.offset = r.line+1, r.offset+size
		switch {
		case len(s.text)+len(text) > scrape.MaxBytes:
			return r.damage(r.here(errScrapeTooLarge))
		case cut:
		case len(series) > 0:
			s.text, s.lines, s.series[string(series)] = append(append(s.text, text...), '\n'), append(s.lines, r.line), true
		default:
			r.scrapes.noteComment(string(text))
		}
		if last {
			break
		}
	}
	// A last scrape that is short may have only some of a histogram's buckets.
	if len(s.lines) < r.scrapes.previous {
		if !r.growing {
			r.warn(r.here(fmt.Errorf("the last scrape is %w; the others are read", ErrCutOff)))
		}
		return nil
	}
	if undated {
		r.warn(r.whole(errUndated))
	}
	_, err := r.ingestScrape(s, origin, written)
	return err
}

var isSample = regexp.MustCompile(`\s[-+\d.eENaInf]+$`)

// endsLike reports whether a line has as many fields after its series as the scrape's last, and as long a time.
func (s *savedScrape) endsLike(line []byte) bool {
	before := s.text[bytes.LastIndexByte(s.text[:max(len(s.text)-1, 0)], '\n')+1:]
	own, other := bytes.Fields(line[len(seriesOf(line)):]), bytes.Fields(before[len(seriesOf(before)):])
	return len(own) == len(other) && (len(own) < 2 || len(own[1]) == len(other[1]))
}

// seriesOf returns a sample's name and labels, or nothing for any other line.
func seriesOf(line []byte) []byte {
	if len(line) == 0 || line[0] == '#' {
		return nil
	}
	if end := bytes.LastIndexByte(line, '}'); end >= 0 {
		return line[:end+1]
	}
	return bytes.Fields(line)[0]
}

// noteComment passes over the types that only OpenMetrics has.
func (f *scrapeFile) noteComment(line string) {
	words := strings.Fields(line)
	if len(words) < 4 || len(f.comments) >= maxFamilies {
		return
	}
	if words[1] == "HELP" || words[1] == "TYPE" && slices.Contains([]string{"counter", "gauge", "histogram", "summary"}, words[3]) {
		f.comments[words[1]+words[2]] = line + "\n"
	}
}

// originOfScrapes names a server after its file, or after its folder if the file's name says only what it holds.
func (r *reader) originOfScrapes(in input) (_ scrape.Origin, written int64) {
	written = time.Now().UnixNano()
	if in.regular != nil {
		if info, err := in.regular.Stat(); err == nil {
			written = info.ModTime().UnixNano()
		}
	}
	name := filepath.Base(r.path)
	for _, ending := range []string{".gz", ".zst", ".prom", ".txt", ".metrics"} {
		name = strings.TrimSuffix(name, ending)
	}
	if path, err := filepath.Abs(r.path); err == nil && (name == "metrics" || name == "scrape" || name == "scrapes") {
		name = filepath.Base(filepath.Dir(path))
	}
	if r.path == stdinPath {
		name = "server"
	}
	return scrape.Origin{Name: name}, written
}

// ingestScrape leaves out one that has no time, unless it is given one.
func (r *reader) ingestScrape(s *savedScrape, from scrape.Origin, unixNano int64) (dated bool, _ error) {
	var text []byte
	for _, key := range slices.Sorted(maps.Keys(r.scrapes.comments)) {
		text = append(text, r.scrapes.comments[key]...)
	}
	scraped, err := scrape.Parse(append(text, s.text...))
	if fault, ok := errors.AsType[expfmt.ParseError](err); ok {
		line := r.line
		if at := fault.Line - 1 - len(r.scrapes.comments); at >= 0 && at < len(s.lines) {
			line = s.lines[at]
		}
		return true, r.damage(r.at(line, fmt.Errorf("this is not Prometheus's text, as the lines before it are: %s", fault.Msg)))
	}
	alone := r.scrapes.previous == 0 && unixNano != 0 && !r.growing
	if r.scrapes.previous = len(s.lines); err != nil || len(s.lines) == 0 {
		return true, err
	}
	if dated = scraped.IsDated(); !dated && unixNano == 0 {
		return false, nil
	}
	// Files that each hold one scrape of one server go by the name of the first.
	if birth := scraped.Birth(); birth != 0 && alone {
		if r.servers == nil {
			r.servers = map[float64]string{}
		}
		r.servers[birth] = cmp.Or(r.servers[birth], from.Name)
		from.Name = r.servers[birth]
	}
	request, err := scraped.Request(from, cmp.Or(unixNano, time.Now().UnixNano()))
	if err != nil {
		return dated, r.damage(r.at(s.lines[0], err))
	}
	return dated, r.ingest(request, s.lines[0])
}
