package tracefile

// A flight-recorder dump does not name its job, and has no time if it has no entries. Both come from the dumps beside it, so
// dumps are ingested only once all files have been read. Meanwhile they are parsed on all cores.

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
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

// dumps collects the dumps of one pass over the files.
type dumps struct {
	all []*dumpFile
	// suspects hold no telemetry, but may prove by their names to be dumps that are damaged from their start.
	suspects []suspectFile
	parsing  sync.WaitGroup
	// room bounds the bytes that are being parsed, since their values take many times as much.
	room *semaphore.Weighted
}

type dumpFile struct {
	*file
	name    dumpName
	written int64

	// mayBeOf says of each number in the name whether it could be the dump's rank.
	mayBeOf                   []bool
	rank, soleRank, worldSize int
	event                     *logspb.LogRecord
	// lastCall is when its last call was made, in Unix nanoseconds, or zero if it has no call with a possible time.
	lastCall int64
	// err says why it is left out, and damaged that the cause is in its bytes.
	err     error
	damaged bool
}

// suspectFile is a file that was not recognised, and the reason.
type suspectFile struct {
	entry
	why error
}

// minDumpBytes is the size below which a file cannot be recognised as a dump.
const minDumpBytes = 64

// mayBeDamagedDump reports whether a file without telemetry could be what a failing rank left of its dump.
func mayBeDamagedDump(e entry) bool {
	return e.isRegular() && (e.size() < minDumpBytes || nameOfDump(e.path).inBase > 0)
}

func (r *reader) readDump(content io.Reader, in input) error {
	data, err := flightdump.Load(content)
	if err != nil && (r.ctx.Err() != nil || errors.Is(err, errBomb)) {
		return r.unreadable(err)
	}
	r.found = true
	d := &dumpFile{file: r.file, name: nameOfDump(r.path), written: in.writtenAt()}
	if err != nil {
		r.dumps.addDamaged(d, err)
		return nil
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
		d.parse(data)
	})
	return nil
}

func (s *dumps) addDamaged(d *dumpFile, cause error) {
	d.err, d.damaged = cause, true
	s.all = append(s.all, d)
}

func (d *dumpFile) parse(data []byte) {
	dump, err := flightdump.Parse(data)
	if err != nil {
		d.err, d.damaged = err, flightdump.IsDamage(err)
		return
	}
	kept := dump.Record()
	d.mayBeOf = dump.MayBeOf(d.name.numbers)
	d.soleRank = dump.SoleRank()
	d.worldSize = kept.WorldSize
	d.event = flightdump.Event(kept, 0)
	if at := kept.LastAt(); record.Timed(at, at) && at <= time.Now().Add(time.Hour).UnixNano() {
		d.lastCall = at
	}
}

// ingestDumps sorts the dumps into training jobs and ingests them. It is called after all files have been read.
func (j *readJob) ingestDumps() error {
	j.dumps.parsing.Wait()
	series := sortDumps(j.dumps.all)
	if err := j.reportUnusedDumps(len(series) > 0); err != nil {
		return err
	}
	var beside []*commonpb.KeyValue
	if len(series) > 0 && j.opts.OneRun != nil {
		if process, ok := j.opts.OneRun(); ok {
			beside = append(beside, keyvalue.Of(runs.DumpBeside, runs.ProcessKey(process)))
		}
	}
	for _, own := range series {
		ended := lastCallOf(own)
		if ended == 0 {
			ended = lastCallOfRest(own, series)
		}
		if err := j.ingestSeries(own, ended, beside); err != nil {
			return err
		}
	}
	return nil
}

func (j *readJob) readerOf(f *file) *reader {
	return &reader{readJob: j, file: f, position: position{found: true}}
}

func lastCallOf(series []*dumpFile) (at int64) {
	for _, d := range series {
		at = max(at, d.lastCall)
	}
	return at
}

// lastCallOfRest finds a time for a series of dumps that have no entries. They probably belong with a series that lacks
// their rank, so it returns the last call of any such series, or zero.
func lastCallOfRest(undated []*dumpFile, all [][]*dumpFile) (at int64) {
	for _, series := range all {
		if !slices.ContainsFunc(series, func(d *dumpFile) bool { return d.rank == undated[0].rank }) {
			at = max(at, lastCallOf(series))
		}
	}
	return at
}

// ingestSeries takes the dumps of one job, and the time of its last call if that is known.
func (j *readJob) ingestSeries(series []*dumpFile, ended int64, more []*commonpb.KeyValue) error {
	var written int64
	worldSize := 0
	for _, d := range series {
		written = max(written, d.written)
		worldSize = max(worldSize, d.worldSize, d.rank+1)
	}
	ended = cmp.Or(ended, written)
	r := j.readerOf(series[0].file)
	c := &converter{reader: r}
	scope := c.scope(&commonpb.InstrumentationScope{Name: "torch.distributed.flight_recorder"}, "")
	for _, d := range series {
		// A dump with no entries is dated like the rest, unless its file is hours older.
		age := time.Duration(written - d.written).Truncate(time.Hour)
		d.event.TimeUnixNano = uint64(cmp.Or(d.lastCall, ended-int64(age)))
		resource := append([]*commonpb.KeyValue{
			keyvalue.Of("service.name", runs.DumpService), keyvalue.Of("steplens.run.id", runs.DumpID(ended)),
			keyvalue.Of("dl.rank", int64(d.rank)), keyvalue.Of("dl.world_size", int64(worldSize)),
		}, more...)
		if err := r.add(origin{record.Logs, c.resource(resource, ""), scope}, d.event, 0); err != nil {
			return err
		}
		d.event = nil
	}
	return r.flush()
}

var (
	errCutDump     = fmt.Errorf("this flight-recorder dump is %w; it is left out", ErrCutOff)
	errNoDumpStart = errors.New("it is named like the other dumps, and does not start like one")
)

// reportUnusedDumps warns of each dump that is left out, or returns an error if reading must stop.
func (j *readJob) reportUnusedDumps(othersAreSound bool) error {
	patterns := map[string]bool{}
	for _, d := range j.dumps.all {
		patterns[d.name.pattern()] = true
		if d.err == nil {
			continue
		}
		j.summary.Files--
		if err := j.leaveOutDump(d.file, d.err, d.damaged && othersAreSound); err != nil {
			return err
		}
	}
	for _, s := range j.dumps.suspects {
		var err error
		switch {
		case !patterns[nameOfDump(s.path).pattern()]:
			err = j.passOver(s.entry, s.why)
		case s.size() < minDumpBytes:
			err = j.leaveOutDump(newFile(s.path), io.ErrUnexpectedEOF, othersAreSound)
		default:
			err = j.leaveOutDump(newFile(s.path), errNoDumpStart, othersAreSound)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// leaveOutDump returns nil if reading goes on. A cut-off dump is only a warning, since the rank that failed often leaves
// one. So is a tolerable error, unless the caller collects failures: one bad copy must not hide what the other ranks show.
func (j *readJob) leaveOutDump(f *file, why error, tolerable bool) error {
	r := j.readerOf(f)
	switch {
	case errors.Is(why, io.ErrUnexpectedEOF):
		if !r.growing {
			r.warn(r.wholeFileError(errCutDump))
		}
		return nil
	case tolerable && j.opts.Failed == nil:
		r.warn(r.wholeFileError(fmt.Errorf("this flight-recorder dump cannot be read (%w) and is left out; "+
			"if the report names its rank for having no dump, that is no evidence against the rank", why)))
		return nil
	}
	return j.goOnAfter(r.damage(r.wholeFileError(fmt.Errorf("this flight-recorder dump cannot be read: %w", why))))
}
