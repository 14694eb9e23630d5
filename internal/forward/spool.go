package forward

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/private"
)

// Spool is a Destination that appends to files as the Collector's file exporter
// does: each request in protobuf, after its length. No file has two writers,
// since appending to a shared disk is not atomic.
type Spool struct {
	dir, host string
	files     [len(record.Signals)]*os.File
}

// NewSpool makes the folder when it first needs it.
func NewSpool(dir string) *Spool {
	host, _ := os.Hostname() // It only makes the names easier to read.
	return &Spool{dir: dir, host: url.PathEscape(host)}
}

// CheckWritable makes the folder if need be, and fails if it cannot be written now.
func (s *Spool) CheckWritable() error {
	if err := private.MakeFolder(s.dir); err != nil {
		return err
	}
	return private.CheckWritable(s.dir)
}

func (s *Spool) create(signal record.Signal) (*os.File, error) {
	if err := private.MakeFolder(s.dir); err != nil {
		return nil, err
	}
	name := fmt.Sprintf("%s-%s.%s.otlp", s.host, strings.ToLower(rand.Text()[:10]), signal)
	return private.OpenFile(filepath.Join(s.dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL)
}

// Send implements Destination. It syncs, or other nodes might not see the request for a long time.
func (s *Spool) Send(_ context.Context, request record.Request) (err error) {
	file := s.files[request.Signal]
	isNew := file == nil
	if isNew {
		file, err = s.create(request.Signal)
		if err != nil {
			return err
		}
		s.files[request.Signal] = file
	}
	frame := binary.BigEndian.AppendUint32(make([]byte, 0, 4+len(request.Proto)), uint32(len(request.Proto)))
	if _, err = file.Write(append(frame, request.Proto...)); err == nil {
		err = file.Sync()
	}
	if err != nil {
		// A partial request is harmless only at a file's end, so the next attempt gets a new file.
		file.Close()
		s.files[request.Signal] = nil
		if isNew {
			os.Remove(file.Name()) // Otherwise a full disk would get an empty file at each attempt.
		}
	}
	return err
}

// Close closes the files, which have been synced already.
func (s *Spool) Close() error {
	for _, file := range s.files {
		if file != nil {
			file.Close()
		}
	}
	return nil
}
