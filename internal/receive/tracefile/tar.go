package tracefile

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/klauspost/compress/gzip"
)

const tarBlockBytes = 512

func startsTar(head []byte) bool {
	const magicAt = 257
	return len(head) > magicAt && (hasPrefix(head[magicAt:], "ustar\x00") || hasPrefix(head[magicAt:], "ustar  \x00"))
}

// readTar reads a tar archive, or several end to end.
func (a *archive) readTar(content *content) error {
	var src io.Reader = content
	if content.layout.direct && a.in.regular != nil {
		src = a.in.section() // so that members without telemetry are passed by seeking
	}
	for members := tar.NewReader(src); ; {
		header, err := members.Next()
		if errors.Is(err, io.EOF) {
			var block []byte
			block, err = afterPadding(src)
			if err == nil {
				members = tar.NewReader(io.MultiReader(bytes.NewReader(block), src))
				continue
			}
			if errors.Is(err, io.EOF) && !content.wasCut() || content.isPaddedGzip(err) {
				return nil
			}
		}
		switch {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return errCutArchive
		case errors.Is(err, tar.ErrHeader):
			return errors.New("the tar archive is damaged where a member should start; copy it again")
		case err != nil:
			return fmt.Errorf("the rest of the archive cannot be read: %w", err)
		}
		mode := header.FileInfo().Mode()
		if header.Typeflag == tar.TypeLink || header.Typeflag == tar.TypeXGlobalHeader {
			mode = fs.ModeDir // Like a folder's entry, these have no content: a hard link's came earlier.
		}
		open := func() (io.Reader, error) { return members, nil }
		if err := a.readMember(memberHeader{header.Name, mode, uint64(header.Size), header.ModTime}, open); err != nil {
			return err
		}
	}
}

// isPaddedGzip reports whether err comes only of zeros after the gzip data, which the tar of macOS writes to a pipe.
func (c *content) isPaddedGzip(err error) bool {
	if c.inflater == nil || !errors.Is(err, gzip.ErrHeader) {
		return false
	}
	_, err = afterPadding(c.inflater.src.buffer)
	return errors.Is(err, io.EOF)
}

// afterPadding returns the first block that is not all zeros, or io.EOF.
func afterPadding(src io.Reader) ([]byte, error) {
	block := make([]byte, tarBlockBytes)
	for {
		n, err := io.ReadFull(src, block)
		switch {
		case len(bytes.Trim(block[:n], blank)) > 0:
			return block[:n], nil
		case errors.Is(err, io.ErrUnexpectedEOF):
			return nil, io.EOF
		case err != nil:
			return nil, err
		}
	}
}
