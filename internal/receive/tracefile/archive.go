package tracefile

// An archive is read like a folder, a member at a time. Nothing is unpacked:
// a member's name is only shown and searched for a rank, so a name with ".."
// or a link leads nowhere.

import (
	"archive/zip"
	"cmp"
	"compress/flate"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/steplens/steplens/internal/support/words"
)

// The limits hold for a file on disk, with all the archives within it.
const (
	// maxMembers is six traces for each rank of the largest jobs.
	maxMembers = 100_000
	// maxArchiveBytes, of the members' stated sizes, takes a quarter of an hour to read.
	maxArchiveBytes = 64 << 30
	// maxArchiveDepth allows for a download that wraps an archive of each node's archive.
	maxArchiveDepth = 3
	// maxCopiedBytes bounds a zip archive that has to be copied, because it cannot be sought in.
	maxCopiedBytes = 4 << 30
	// maxListBytes of a zip archive has room for maxMembers with long names.
	maxListBytes = 32 << 20
	// maxNameBytes of a member's name are shown.
	maxNameBytes = 200

	unpackAdvice = "unpack it, and name the folder"
)

var (
	errTooManyMembers  = fmt.Errorf("the archive has over %s members; %s", words.Number(maxMembers), unpackAdvice)
	errArchiveTooLarge = fmt.Errorf("the archive holds over %d GiB; %s", maxArchiveBytes>>30, unpackAdvice)
	errArchiveTooDeep  = fmt.Errorf("archives are nested more than %d deep; %s", maxArchiveDepth, unpackAdvice)
	errCopyTooLarge    = fmt.Errorf("a zip archive of over %d GiB is read only as a file of its own; save it as one", maxCopiedBytes>>30)
	errJoinedZips      = errors.New("these are several zip archives end to end; name each file")
	errCutArchive      = fmt.Errorf("the archive is %w", ErrCutOff)
	errNotRegular      = errors.New("not a regular file")
)

// archive reads the members of one tar or zip archive.
type archive struct {
	*reader
	in input
	// withoutTelemetry has the members that held no telemetry, with the reason.
	withoutTelemetry []skippedMember
	// stop is an error that ends all reading, such as the store's. It does not mean that the archive is damaged.
	stop error
}

type skippedMember struct {
	path string
	why  error
}

// readArchive reads every member. If none holds telemetry, it returns the reason as why, and reports no damage: a folder may
// have archives of anything.
func (r *reader) readArchive(content *content, in input) (why, err error) {
	if in.depth == maxArchiveDepth {
		return errArchiveTooDeep, nil
	}
	a := &archive{reader: r, in: in}
	var fault error
	if content.layout.kind == tarKind {
		fault = a.readTar(content)
	} else {
		fault = a.readZip(content)
	}
	if err := cmp.Or(r.ctx.Err(), a.stop); err != nil {
		return nil, err
	}
	if !r.found {
		return cmp.Or(fault, a.firstReason()), nil
	}
	for _, member := range a.withoutTelemetry {
		r.skipOnce(member.path, member.why)
	}
	switch {
	case fault == nil:
	case !errors.Is(fault, ErrCutOff):
		return nil, r.damage(r.wholeFileError(fault))
	case !r.growing:
		r.warn(r.wholeFileError(fmt.Errorf("%w; what it held is read", fault)))
	}
	return nil, nil
}

// firstReason says why no member was read.
func (a *archive) firstReason() error {
	for _, member := range a.withoutTelemetry {
		if errors.Is(member.why, ErrNoTelemetry) || errors.Is(member.why, errNotRegular) {
			continue
		}
		if _, located := errors.AsType[*Error](member.why); located {
			return member.why
		}
		return fmt.Errorf("%s: %w", strings.TrimPrefix(member.path, a.name()+": "), member.why)
	}
	return ErrNoTelemetry
}

// skipOnce lists a skipped member only once, although a follower reads the archive again each time that it grows.
func (r *reader) skipOnce(path string, why error) {
	if !r.skipped[path] {
		r.skipped[path] = true
		r.skip(path, why)
	}
}

// memberHeader is what an archive states about one member.
type memberHeader struct {
	name     string
	mode     fs.FileMode
	size     uint64
	modified time.Time
}

// readMember reads one member, unless it is past a limit. An error ends the archive.
func (a *archive) readMember(h memberHeader, open func() (io.Reader, error)) error {
	disk := a.in.disk
	disk.members++
	disk.memberBytes += min(h.size, maxArchiveBytes+1)
	switch {
	case disk.members > maxMembers:
		return errTooManyMembers
	case disk.memberBytes > maxArchiveBytes:
		return errArchiveTooLarge
	case disk.isBomb():
		return errBomb
	case h.mode.IsDir(), isMacMetadata(h.name):
		return a.ctx.Err()
	}

	member := &file{path: a.name() + ": " + shownName(h.name), growing: a.growing, reported: a.reported}
	src, why := io.Reader(nil), errNotRegular
	if h.mode.IsRegular() {
		src, why = open()
	}
	if why == nil {
		in := input{
			Reader: &memberReader{src, disk}, base: path.Base(h.name), size: int64(h.size), modified: h.modified,
			disk: disk, depth: a.in.depth + 1,
		}
		var err error
		why, err = a.readInput(member, in)
		a.stop = a.goOnAfter(err)
	}
	if why == nil {
		a.found = true
	} else {
		a.withoutTelemetry = append(a.withoutTelemetry, skippedMember{member.path, why})
	}
	return a.stop
}

// isMacMetadata recognises what macOS adds to an archive for the files in it.
func isMacMetadata(name string) bool {
	return strings.HasPrefix(path.Base(name), "._") || path.Base(name) == ".DS_Store" || strings.Contains("/"+name, "/__MACOSX/")
}

// shownName keeps a name to one short line of printable text.
func shownName(name string) string {
	name = words.Cut(name, maxNameBytes)
	if strings.ContainsFunc(name, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(name)
	}
	return name
}

// memberReader holds a member to the limit on expansion. One that is cut off simply ends, as a file would.
type memberReader struct {
	src  io.Reader
	disk *meter
}

func (m *memberReader) Read(p []byte) (int, error) {
	n, err := m.src.Read(p)
	m.disk.extracted += int64(n)
	switch {
	case m.disk.job.ctx.Err() != nil:
		return 0, m.disk.job.ctx.Err()
	case m.disk.isBomb():
		return 0, errBomb
	case errors.Is(err, io.ErrUnexpectedEOF):
		return n, io.EOF
	case errors.Is(err, zip.ErrChecksum), errors.Is(err, zip.ErrFormat), errors.As(err, new(flate.CorruptInputError)):
		return n, fmt.Errorf("the archive is damaged here (%w); copy it again", err)
	}
	return n, err
}
