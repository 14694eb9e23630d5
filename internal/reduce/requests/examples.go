package requests

import (
	"encoding/hex"

	"github.com/steplens/steplens/internal/record"
)

// slowestKept is several times the examples that a report gives, since some
// of the slowest spans turn out to be parts of one request.
const slowestKept = 32

// example is the ids of one span.
type example struct {
	row     *Request
	seconds float32
	trace   [16]byte
	request []byte
}

func (e *example) set(row *Request, trace *[16]byte, request *record.Value) {
	e.row, e.trace, e.request = row, *trace, appendText(e.request[:0], *request)
}

func (e *example) id() ID {
	id := ID{Request: cut(string(e.request))}
	if e.trace != [16]byte{} {
		id.Trace = hex.EncodeToString(e.trace[:])
	}
	return id
}

// slowest keeps the ids of the slowest spans, which spares keeping them all or scanning twice.
type slowest struct {
	kept [slowestKept]example
	// least is the index of the quickest.
	least int
}

func (s *slowest) offer(seconds float32, row *Request, trace *[16]byte, request *record.Value) {
	if !Known(seconds) || seconds <= s.kept[s.least].seconds {
		return
	}
	s.kept[s.least].seconds = seconds
	s.kept[s.least].set(row, trace, request)
	for i := range s.kept {
		if s.kept[i].seconds < s.kept[s.least].seconds {
			s.least = i
		}
	}
}

// passID lets a request be found by the ids of one of its spans.
func (j *joiner) passID(to, from *Request) {
	if from.marks&hasID != 0 && j.ids[to].Request == "" {
		j.ids[to] = j.ids[from]
		to.marks |= hasID
	}
}
