// Package pushback has a reader for parsers that look ahead.
package pushback

import (
	"io"
	"slices"
)

// Reader is a reader to which bytes can be returned. Once its source has given an error, it
// repeats that, so a look ahead that met the error, as bufio's Peek may, does not use it up.
type Reader struct {
	src      io.Reader
	returned []byte
	err      error
}

// NewReader returns a Reader of src.
func NewReader(src io.Reader) *Reader { return &Reader{src: src} }

// Read gives the returned bytes, then the source's. An error never comes together with bytes.
func (r *Reader) Read(p []byte) (n int, _ error) {
	if len(r.returned) > 0 {
		n = copy(p, r.returned)
		r.returned = r.returned[n:]
		return n, nil
	}
	if r.err == nil {
		n, r.err = r.src.Read(p)
	}
	if n > 0 {
		return n, nil
	}
	return 0, r.err
}

// Unread makes a copy of b the next bytes to be read.
func (r *Reader) Unread(b []byte) { r.returned = slices.Concat(b, r.returned) }
