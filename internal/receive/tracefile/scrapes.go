package tracefile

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
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"

	"github.com/steplens/steplens/internal/receive/scrape"
	"github.com/steplens/steplens/internal/record/keyvalue"
	"github.com/steplens/steplens/internal/runs"
)

// Prometheus's parser takes one scrape. A file may hold many, end to end, so it is cut wherever a series comes again.

const (
	metricName = `[a-zA-Z_:][\w:]*`
	// distinctSample is a sample that no line of a log looks like: its name has a colon, or it has labels.
	distinctSample = `([a-z]\w*:[a-z]\w*|` + metricName + `\{\w+=".*\}) [-+\d.eENaInf]+( [\d.]+)?\r?\n`
)

// scrapeStart matches HELP, TYPE or a sample after any comments, or TYPE after a few other lines, such as curl's headers.
var scrapeStart = regexp.MustCompile(`^\s*(#.*\n\s*)*(# (HELP|TYPE) ` + metricName + ` |` + distinctSample + `)|` +
	`^(.*\n){1,20}# TYPE ` + metricName + ` (counter|gauge|histogram|summary)\r?\n`)

func startsScrapes(head []byte) bool { return scrapeStart.Match(withoutTerminalCodes(head)) }

var (
	errUndated = errors.New("it has several scrapes and no times, so only the last is read; " +
		"end each sample with its time in milliseconds, or use --scrape")
	errStray          = errors.New("this line is no sample, and is passed over with any others like it")
	errScrapeTooLarge = fmt.Errorf("one scrape is over %d MiB; save each server's by itself", scrape.MaxBytes>>20)
	errNoSamples      = errors.New("it starts as Prometheus's text, but has no sample on a line of its own; lines must end in LF or CRLF")
)

// maxFamilies bounds the comments that are kept for a file.
const maxFamilies = 1 << 16

// scrapeFile is what a file's later scrapes need of its earlier ones.
type scrapeFile struct {
	// comments has each family's HELP and TYPE, which a file may give only once.
	comments map[string]string
	// previousSamples counts the samples of the last scrape that was read.
	previousSamples int
}

// savedScrape is the scrape that is being read.
type savedScrape struct {
	text []byte
	// lines has the number of each sample's line, and series what stands before each one's value.
	lines  []int
	series map[string]bool
}

func (s *savedScrape) add(series, sample []byte, line int) {
	s.text = append(append(s.text, sample...), '\n')
	s.lines = append(s.lines, line)
	s.series[string(series)] = true
}

// isWholeSample judges a file's last line, which has no newline and so may be cut short. It is trusted only if it is a new
// sample and, after an earlier scrape, if it also completes this one and ends as the sample before it does.
func (r *reader) isWholeSample(s *savedScrape, series, line []byte) bool {
	if r.growing || series == nil || s.series[string(series)] {
		return false
	}
	return r.scrapes.previousSamples == 0 || r.scrapes.previousSamples == len(s.lines)+1 && s.endsLike(line)
}

func (r *reader) readScrapes(in *bufio.Reader, from input) error {
	if r.scrapes == nil {
		r.scrapes = &scrapeFile{comments: map[string]string{}}
	}
	origin, written := scrape.Origin{Name: r.serverName()}, r.timeOfUndatedScrape(from)
	s := &savedScrape{series: map[string]bool{}}
	undated, firstStray := false, 0
	for last := false; !last; {
		text, size, readErr := readLine(in)
		last = readErr != nil
		if last && !errors.Is(readErr, io.EOF) {
			return r.unreadable(readErr)
		}
		text = bytes.Trim(withoutTerminalCodes(text), blank)
		series, sample := sampleOf(text)
		cut := last && len(text) > 0 && !r.isWholeSample(s, series, text)
		if !cut && s.series[string(series)] {
			dated, err := r.ingestScrape(s, origin, 0)
			if err == nil && r.growing {
				err = r.save()
			}
			if err != nil {
				return err
			}
			undated = undated || !dated
			s = &savedScrape{text: s.text[:0], series: map[string]bool{}}
		}
		r.line++
		r.offset += size
		switch {
		case len(s.text)+len(text) > scrape.MaxBytes:
			return r.damage(r.here(errScrapeTooLarge))
		case cut:
		case len(series) > 0:
			r.found = true
			s.add(series, sample, r.line)
			r.scrapes.noteBucket(series)
		case len(text) > 0 && text[0] != '#':
			firstStray = cmp.Or(firstStray, r.line)
		default:
			r.scrapes.noteComment(string(text))
		}
	}
	if !r.found {
		r.deferredDamage = r.wholeFileError(errNoSamples)
		return nil
	}
	if firstStray > 0 {
		r.warn(r.at(firstStray, errStray))
	}
	// A last scrape that is short may have only some of a histogram's buckets.
	if len(s.lines) < r.scrapes.previousSamples {
		if !r.growing {
			r.warn(r.here(fmt.Errorf("the last scrape is %w; the others are read", ErrCutOff)))
		}
		return nil
	}
	if undated {
		r.warn(r.wholeFileError(errUndated))
	}
	_, err := r.ingestScrape(s, origin, written)
	return err
}

// endsLike reports whether a line has as many fields after its series as the scrape's last, and as long a time.
func (s *savedScrape) endsLike(line []byte) bool {
	fieldsOf := func(line []byte) [][]byte {
		series, sample := sampleOf(line)
		return bytes.Fields(sample[len(series):])
	}
	text := bytes.TrimSpace(s.text)
	own, other := fieldsOf(line), fieldsOf(text[bytes.LastIndexByte(text, '\n')+1:])
	return len(own) == len(other) && (len(own) < 2 || len(own[1]) == len(other[1]))
}

// sampleOf returns a sample's name and labels, and the whole of it as Prometheus writes it, or nothing for any other line.
// OpenMetrics has exemplars, and times in seconds with a fraction.
func sampleOf(line []byte) (series, sample []byte) {
	line, _, _ = bytes.Cut(line, []byte(" # {"))
	end := bytes.IndexAny(line, "{ \t")
	if end < 0 || end > 0 && (!model.LegacyValidation.IsValidMetricName(string(line[:end])) || line[end-1] == ':') {
		return nil, nil
	}
	end = max(end, bytes.LastIndexByte(line, '}')+1)
	fields := bytes.Fields(line[end:])
	if end == 0 || len(fields) == 0 || len(fields) > 2 {
		return nil, nil
	}
	var number float64
	for _, field := range fields {
		var err error
		number, err = strconv.ParseFloat(string(field), 64)
		if err != nil {
			return nil, nil
		}
	}
	if len(fields) == 2 && bytes.ContainsAny(fields[1], ".eE") {
		return line[:end], fmt.Appendf(nil, "%s %s %.0f", line[:end], fields[0], number*1000)
	}
	return line[:end], line
}

// noteBucket infers a histogram's TYPE from one of its buckets, for a file whose comments were filtered out.
func (f *scrapeFile) noteBucket(series []byte) {
	name, labels, isBucket := bytes.Cut(series, []byte("_bucket{"))
	if !isBucket || f.comments["TYPE"+string(name)] != "" || f.comments["TYPE"+string(name)+"_bucket"] != "" {
		return
	}
	if bytes.Contains(labels, []byte(`le="`)) && !bytes.ContainsRune(name, '{') {
		f.noteComment("# TYPE " + string(name) + " histogram")
	}
}

// noteComment keeps a HELP or TYPE line. It drops the types that only OpenMetrics has, which the parser would refuse.
func (f *scrapeFile) noteComment(line string) {
	words := strings.Fields(line)
	if len(words) < 4 || len(f.comments) >= maxFamilies {
		return
	}
	if words[1] == "HELP" || words[1] == "TYPE" && slices.Contains([]string{"counter", "gauge", "histogram", "summary"}, words[3]) {
		f.comments[words[1]+words[2]] = line + "\n"
	}
}

var (
	// unixTime is in seconds or milliseconds.
	unixTime = regexp.MustCompile(`(?:^|\D)(1\d{9})(\d{3})?(?:\D|$)`)
	// longNumber is a time or a count within a file's name.
	longNumber    = regexp.MustCompile(`[-_. ]*(\d{6,}|\d{4}-\d\d-\d\d)[-_.:TZ\d]*`)
	scrapeEndings = regexp.MustCompile(`(?i)(\.(gz|zst|prom|txt|metrics))+$`)
	// genericName says only what a file holds, and not which server it is from.
	genericName = regexp.MustCompile(`(?i)^(metrics|scrapes?|)[-_.\d]*$`)
)

// timeOfUndatedScrape returns the Unix time in the file's name, or else when the file was written, in nanoseconds.
func (r *reader) timeOfUndatedScrape(in input) int64 {
	at := unixTime.FindStringSubmatch(filepath.Base(unpackedPath(r.path)))
	if at == nil {
		return in.writtenAt()
	}
	milliseconds, _ := strconv.ParseInt(at[1]+cmp.Or(at[2], "000"), 10, 64) // They are 13 digits.
	return milliseconds * 1e6
}

// serverName names a server after its file, or else after its folder. Files of one name in different folders are different servers.
func (r *reader) serverName() string {
	path, err := filepath.Abs(unpackedPath(r.path))
	if r.path == stdinPath || err != nil {
		return "server"
	}
	folder := filepath.Dir(path)
	name := longNumber.ReplaceAllString(scrapeEndings.ReplaceAllString(filepath.Base(path), ""), "")
	if genericName.MatchString(name) {
		name = filepath.Base(folder)
	}
	if r.servers == nil {
		r.servers = map[string]string{}
	}
	r.servers[name] = cmp.Or(r.servers[name], folder)
	if r.servers[name] != folder {
		return filepath.Join(filepath.Base(folder), name)
	}
	return name
}

// ingestScrape ingests one scrape, and reports whether its samples have times. If they have none it uses unixNano, or leaves
// the scrape out if that is zero.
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
	alone := r.scrapes.previousSamples == 0 && unixNano != 0
	r.scrapes.previousSamples = len(s.lines)
	if err != nil || len(s.lines) == 0 {
		return true, err
	}
	dated = scraped.IsDated()
	if !dated && unixNano == 0 {
		return false, nil
	}
	if birth := scraped.Birth(); birth != 0 && alone {
		from.Attributes = []*commonpb.KeyValue{keyvalue.Of(runs.ScrapeBirth, strconv.FormatFloat(birth, 'f', -1, 64))}
	}
	request, err := scraped.Request(from, cmp.Or(unixNano, time.Now().UnixNano()))
	if err != nil {
		return dated, r.damage(r.at(s.lines[0], err))
	}
	return dated, r.ingest(request, s.lines[0])
}
