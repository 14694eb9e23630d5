package tracefile

import (
	"context"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/record"
)

// Follower reads files and folders as they grow. It holds no file open between
// polls, and is not safe for concurrent use.
type Follower struct {
	paths   []string
	sink    record.Sink
	opts    Options
	files   map[string]*followed // by path
	rotated []string             // where named files went when they were renamed
	started bool
}

// followed is a file as it was when it was last read.
type followed struct {
	file
	info         fs.FileInfo
	named        bool
	sum          uint32 // of both ends, to tell growth from rewriting
	caughtUp     bool
	skipReported bool      // as holding no telemetry
	notBefore    time.Time // for the next read
}

// NewFollower returns a Follower that has read nothing yet. Damage is always a
// warning, whatever opts.KeepGoing says.
func NewFollower(paths []string, sink record.Sink, opts Options) *Follower {
	opts.KeepGoing = true
	return &Follower{paths: slices.Clone(paths), sink: sink, opts: opts.withDefaults(), files: map[string]*followed{}}
}

// Poll reads what is new: at first everything, and later what was appended, new
// files in folders, and files that were rotated, truncated or replaced. It
// opens only files that changed. A pipe is read once, to its end.
//
// It fails if a path is missing at the first poll, if ctx ends, or if the sink
// fails. Nothing is lost by that: the next poll takes up what was not ingested.
func (f *Follower) Poll(ctx context.Context) (Summary, error) {
	j := &readJob{ctx: ctx, sink: f.sink, opts: f.opts}
	entries, missing := list(f.paths, f.opts.Ignore)
	if missing != nil && !f.started {
		return j.summary, errors.Join(missing...)
	}
	f.started = true // from now on a path may be missing, between a rotation's two steps
	entries = f.match(append(f.findRotated(entries), entries...))

	entries = slices.DeleteFunc(entries, func(e entry) bool { return !f.files[e.path].isDue(e) })
	for _, e := range entries {
		state := f.files[e.path]
		if state.saved.offset > 0 && (e.size() < state.info.Size() || state.sum != sumEnds(e.path, state.info.Size())) {
			state.file = *newFile(e.path) // it was rewritten
		}
		j.totalBytes += e.size() - state.skippable()
	}
	var err error
	for i := 0; i < len(entries) && err == nil; i++ {
		err = f.files[entries[i].path].read(j, entries[i])
	}
	if err == nil {
		err = j.ingestDumps()
	}
	j.dumps.parsing.Wait()
	if err != nil && len(j.dumps.all) > 0 {
		// Dumps are ingested last, so any of the files may have some that were not.
		for _, e := range entries {
			f.files[e.path].caughtUp = false
		}
	}
	return j.summary, err
}

// findRotated returns the files that were named and have since been renamed
// within their folder. Their last lines may be unread, or still to come.
func (f *Follower) findRotated(entries []entry) []entry {
	current := map[string]fs.FileInfo{}
	for _, e := range entries {
		current[e.path] = e.info
	}
	for _, path := range f.rotated {
		current[path], _ = os.Stat(path) // nil if it is gone
	}
	f.rotated = slices.DeleteFunc(f.rotated, func(path string) bool { return current[path] == nil })
	for path, state := range f.files {
		if !state.named || state.info == nil || os.SameFile(state.info, current[path]) {
			continue
		}
		siblings, _ := os.ReadDir(filepath.Dir(path)) // if not, there is nothing to find
		for _, sibling := range siblings {
			moved := filepath.Join(filepath.Dir(path), sibling.Name())
			if info, err := sibling.Info(); err == nil && current[moved] == nil && os.SameFile(state.info, info) {
				f.rotated = append(f.rotated, moved)
			}
		}
	}
	rotated, _ := list(f.rotated, nil) // one that has just gone is dropped at the next poll
	return rotated
}

// match gives each entry its state, following files that were renamed, and
// forgets the files that are gone. It drops entries that are listed twice.
func (f *Follower) match(entries []entry) []entry {
	before := f.files
	f.files = make(map[string]*followed, len(entries))
	entries = slices.DeleteFunc(entries, func(e entry) bool {
		if _, listed := f.files[e.path]; listed {
			return true
		}
		f.files[e.path] = nil
		if state := before[e.path]; state != nil && (state.info == nil && e.info == nil || os.SameFile(state.info, e.info)) {
			f.files[e.path] = state
			delete(before, e.path)
		}
		return false
	})
	for _, e := range entries {
		if f.files[e.path] != nil {
			continue
		}
		state := &followed{file: *newFile(e.path)}
		for path, lost := range before {
			if os.SameFile(lost.info, e.info) {
				state = lost
				delete(before, path)
				break
			}
		}
		state.path = e.path
		state.named = e.named
		f.files[e.path] = state
	}
	return entries
}

func (s *followed) isDue(e entry) bool {
	switch {
	case !s.caughtUp:
		return true
	case !e.isRegular(), time.Now().Before(s.notBefore):
		return false
	}
	return e.info.Size() != s.info.Size() || !e.info.ModTime().Equal(s.info.ModTime()) || e.info.Mode() != s.info.Mode()
}

func (s *followed) read(j *readJob, e entry) error {
	isRereading := s.info != nil && s.skippable() == 0
	// Taken first, so that whatever is written during the read shows as a change.
	s.info, s.growing, s.caughtUp = e.info, e.isRegular(), false
	if s.growing {
		s.sum = sumEnds(e.path, e.size())
	}
	start := time.Now()
	why, err := j.read(&s.file, e)
	if err != nil {
		return err
	}
	s.caughtUp = true
	// A compressed file, an archive or a profiler trace is read from its start each time. If that is slow, reads are spaced
	// out to take at most a fifth of one core.
	if took := time.Since(start); isRereading && took > time.Second {
		s.notBefore = time.Now().Add(4 * took)
	}
	if why == nil || s.skipReported || e.isRegular() && e.size() == 0 {
		return nil
	}
	s.skipReported = true
	if e.named {
		j.opts.Warn(s.locate(why))
	} else {
		j.skip(e.path, why)
	}
	return nil
}

// sumEnds returns a checksum of both ends of a file's first size bytes, or 0.
func sumEnds(path string, size int64) uint32 {
	src, err := os.Open(path)
	if err != nil {
		return 0
	}
	defer src.Close()
	sum, n := crc32.NewIEEE(), min(size, headBytes)
	if _, err := io.Copy(sum, io.MultiReader(io.NewSectionReader(src, 0, n), io.NewSectionReader(src, size-n, n))); err != nil {
		return 0
	}
	return sum.Sum32()
}
