package tracefile

// A flight-recorder dump names neither its job nor, if it has no entries, a time. Both come from the dumps
// beside it, so dumps are ingested once all files have been read. Meanwhile they are parsed on all cores.

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"time"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	logspb "go.opentelemetry.io/proto/otlp/logs/v1"
	"golang.org/x/sync/semaphore"

	"github.com/steplens/steplens/internal/receive/flightdump"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/keyvalue"
	"github.com/steplens/steplens/internal/runs"
)

// dumps are those that one job has read.
type dumps struct {
	all     []*dumpFile
	parsing sync.WaitGroup
	// room bounds the bytes that are being parsed, since their values take many times as much.
	room *semaphore.Weighted
}

type dumpFile struct {
	*file
	// series is the same for the files of one folder whose names differ only in their ranks.
	series  string
	written time.Time

	rank, worldSize int
	event           *logspb.LogRecord
	// lastCall is zero if it has none with a possible time.
	lastCall int64
	err      error
}

var (
	fileEndings = regexp.MustCompile(`(\.[A-Za-z]\w*)+$`)
	numbers     = regexp.MustCompile(`\d+`)
)

func (r *reader) readDump(content io.Reader, in input) error {
	data, err := flightdump.Load(content)
	if err != nil {
		return r.unreadable(err)
	}
	r.found = true
	d, name := &dumpFile{file: r.file, written: time.Now()}, fileEndings.ReplaceAllString(in.base, "")
	if in.regular != nil {
		if info, err := in.regular.Stat(); err == nil {
			d.written = info.ModTime()
		}
	}
	if r.dumps.room == nil {
		r.dumps.room = semaphore.NewWeighted(flightdump.MaxBytes)
	}
	weight := int64(min(max(len(data), flightdump.MaxBytes/runtime.GOMAXPROCS(0)), flightdump.MaxBytes))
	if err := r.dumps.room.Acquire(r.ctx, weight); err != nil {
		return err
	}
	r.dumps.all = append(r.dumps.all, d)
	r.dumps.parsing.Go(func() {
		defer r.dumps.room.Release(weight)
		d.parse(data, name)
	})
	return nil
}

func (d *dumpFile) parse(data []byte, name string) {
	dump, err := flightdump.Parse(data)
	if d.err = err; err != nil {
		return
	}
	// Each rank may have a folder of its own.
	folder := path.Dir(filepath.ToSlash(d.path))
	if !numbers.MatchString(name) && strings.Contains(strings.ToLower(path.Base(folder)), "rank") {
		folder, name = path.Dir(folder), path.Base(folder)+"/"+name
	}
	d.series = folder + "/" + numbers.ReplaceAllString(name, "0")
	d.rank, d.err = dump.Rank(name)
	kept := dump.Record()
	d.worldSize, d.event = max(kept.WorldSize, d.rank+1), flightdump.Event(kept, 0)
	if at := kept.LastAt(); record.Timed(at, at) && at <= time.Now().Add(time.Hour).UnixNano() {
		d.lastCall = at
	}
}

// dumpSeries is what a series of dumps has in common.
type dumpSeries struct {
	lastCall, written int64
	worldSize         int
}

// ingestDumps ends a job's reading.
func (j *job) ingestDumps() error {
	j.dumps.parsing.Wait()
	series := map[string]dumpSeries{}
	for _, d := range j.dumps.all {
		if s := series[d.series]; d.err == nil {
			series[d.series] = dumpSeries{max(s.lastCall, d.lastCall), max(s.written, d.written.UnixNano()), max(s.worldSize, d.worldSize)}
		}
	}
	var beside []*commonpb.KeyValue
	if len(series) > 0 && j.opts.OneRun != nil {
		if process, ok := j.opts.OneRun(); ok {
			beside = append(beside, keyvalue.Of(runs.DumpBeside, runs.ProcessKey(process)))
		}
	}
	var last *reader
	for _, d := range j.dumps.all {
		r := &reader{job: j, file: d.file, position: position{found: true}}
		if d.err != nil {
			if err := j.goOnAfter(r.refuseDump(d.err)); err != nil {
				return err
			}
			continue
		}
		// They share a batch, since a request for each of thousands would be slow.
		if last != nil {
			r.batch = last.batch
		}
		last = r
		s := series[d.series]
		at := cmp.Or(s.lastCall, s.written)
		d.event.TimeUnixNano = uint64(cmp.Or(d.lastCall, at))
		c := &converter{reader: r}
		resource := append([]*commonpb.KeyValue{
			keyvalue.Of("service.name", runs.DumpService), keyvalue.Of("steplens.run.id", runs.DumpID(at)),
			keyvalue.Of("dl.rank", int64(d.rank)), keyvalue.Of("dl.world_size", int64(s.worldSize)),
		}, beside...)
		from := origin{record.Logs, c.resource(resource, ""), c.scope(&commonpb.InstrumentationScope{Name: "torch.distributed.flight_recorder"}, "")}
		if err := r.add(from, d.event, 0); err != nil {
			return err
		}
		d.event = nil
	}
	if last == nil {
		return nil
	}
	return last.flush()
}

// refuseDump returns nil if the other dumps are still to be used. One that is cut off is often that of the rank which failed.
func (r *reader) refuseDump(why error) error {
	r.summary.Files--
	switch {
	case !errors.Is(why, io.ErrUnexpectedEOF):
		return r.damage(r.whole(fmt.Errorf("this flight-recorder dump cannot be read: %w", why)))
	case !r.growing:
		r.warn(r.whole(fmt.Errorf("this flight-recorder dump is %w; it is left out", ErrCutOff)))
	}
	return nil
}
