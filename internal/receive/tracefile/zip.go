package tracefile

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"slices"
	"time"
)

const (
	zipHeaderBytes = 30
	zipMagic       = "PK\x03\x04"
)

// startsZip leaves out PyTorch's checkpoints, which are zip archives too, and often lie beside a job's traces.
// Their first member is data.pkl, whose name is followed by padding of PyTorch's own kind, "FB".
func startsZip(head []byte) bool {
	if !hasPrefix(head, zipMagic) || len(head) < zipHeaderBytes {
		return false
	}
	nameBytes, _ := zipHeaderSizes(head)
	return !bytes.HasSuffix(head[:min(len(head), zipHeaderBytes+nameBytes+len("FB"))], []byte("/data.pklFB"))
}

// zipHeaderSizes returns the sizes of what lies between a member's header and its data.
func zipHeaderSizes(header []byte) (name, extra int) {
	return int(binary.LittleEndian.Uint16(header[26:])), int(binary.LittleEndian.Uint16(header[28:]))
}

func (a *archive) readZip(content *content) error {
	head, _ := content.Peek(zipHeaderBytes) // startsZip has seen it
	nameBytes, extraBytes := zipHeaderSizes(head)
	var src *io.SectionReader
	if content.layout.direct && a.in.regular != nil {
		src = a.in.section()
	} else {
		// The list of members is at a zip archive's end.
		copied, size, err := copyToUnlinked(content)
		if err != nil {
			return err
		}
		defer copied.Close()
		src = io.NewSectionReader(copied, 0, size)
	}
	bounded := &boundedReaderAt{src: src, left: maxListBytes}
	list, err := zip.NewReader(bounded, src.Size())
	switch {
	case errors.Is(err, errTooManyMembers), err == nil && len(list.File) > maxMembers:
		return errTooManyMembers
	case err != nil:
		return errors.New("the zip archive is cut off or damaged, and its list of members cannot be read; copy it again")
	}
	bounded.left = math.MaxInt64
	// Of archives that were joined, the list has only the last one's members.
	if !slices.ContainsFunc(list.File, func(member *zip.File) bool {
		offset, err := member.DataOffset()
		return err != nil || offset == int64(zipHeaderBytes+nameBytes+extraBytes)
	}) {
		return errJoinedZips
	}
	for _, member := range list.File {
		open := func() (io.Reader, error) { return openZipMember(member) }
		if err := a.readMember(memberHeader{member.Name, member.Mode(), member.UncompressedSize64, modifiedAt(member)}, open); err != nil {
			return err
		}
	}
	if hasDataAfterEnd(src, len(list.Comment)) {
		return errors.New("other data follows the zip archive; name each file, and do not join them")
	}
	return nil
}

// hasDataAfterEnd reports whether more than padding follows a zip archive's last record. The library ignores up to 65 KiB there.
func hasDataAfterEnd(src *io.SectionReader, commentBytes int) bool {
	const endMagic, endRecordBytes = "PK\x05\x06", 22
	tail := make([]byte, min(src.Size(), 65<<10))
	n, _ := src.ReadAt(tail, src.Size()-int64(len(tail))) // The library has just read these bytes.
	at := bytes.LastIndex(tail[:n], []byte(endMagic))
	return at >= 0 && len(bytes.Trim(tail[min(n, at+endRecordBytes+commentBytes):n], blank)) > 0
}

// boundedReaderAt stops the reading of a list of members, which is kept in memory whole.
type boundedReaderAt struct {
	src  io.ReaderAt
	left int64
}

func (b *boundedReaderAt) ReadAt(p []byte, offset int64) (int, error) {
	b.left -= int64(len(p))
	if b.left < 0 {
		return 0, errTooManyMembers
	}
	return b.src.ReadAt(p, offset)
}

// openZipMember returns a reader that holds nothing but memory, and so needs no Close.
func openZipMember(member *zip.File) (io.Reader, error) {
	const encrypted = 1
	if member.Flags&encrypted != 0 {
		return nil, errors.New("it is encrypted; unpack the archive, and name the folder")
	}
	src, err := member.Open()
	if errors.Is(err, zip.ErrAlgorithm) {
		return nil, errors.New("it is compressed with another method than deflate; unpack the archive, and name the folder")
	}
	return src, err
}

// copyToUnlinked copies src to a private file that has no name, so that not even a kill leaves it behind.
func copyToUnlinked(src io.Reader) (_ *os.File, size int64, err error) {
	copied, err := os.CreateTemp("", "steplens-")
	if err == nil {
		err = os.Remove(copied.Name())
	}
	if err == nil {
		size, err = io.Copy(copied, io.LimitReader(src, maxCopiedBytes+1))
	}
	if err == nil && size > maxCopiedBytes {
		err = errCopyTooLarge
	}
	if _, ofCopy := errors.AsType[*fs.PathError](err); ofCopy {
		err = fmt.Errorf("the zip archive needs a temporary copy: %w; set TMPDIR to a folder with room", err)
	}
	if err != nil && copied != nil {
		copied.Close()
	}
	return copied, size, err
}

// modifiedAt takes a time without a zone for local. The zip package gives exactly those the location UTC.
func modifiedAt(member *zip.File) time.Time {
	at := member.Modified
	if at.Location() != time.UTC {
		return at
	}
	return time.Date(at.Year(), at.Month(), at.Day(), at.Hour(), at.Minute(), at.Second(), 0, time.Local)
}
