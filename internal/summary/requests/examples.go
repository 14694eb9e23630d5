package requests

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"maps"
	"slices"
)

// slowestKept is several times the examples that a report gives, since some
// of the slowest spans turn out to be parts of one request.
const slowestKept = 64

// example is the ids of one span.
type example struct {
	row     *Request
	seconds float32
	arrival int64
	trace   [16]byte
	span    uint64
	request []byte
}

// compare puts the better example first: the slower, and then the earlier.
func (e *example) compare(other *example) int {
	return cmp.Or(cmp.Compare(other.seconds, e.seconds), cmp.Compare(e.arrival, other.arrival),
		bytes.Compare(e.trace[:], other.trace[:]), cmp.Compare(e.span, other.span))
}

// replaceBy keeps the other example, with its request's id, if it is the better.
func (e *example) replaceBy(other *example, request []byte) bool {
	if e.row != nil && e.compare(other) <= 0 {
		return false
	}
	buffer := e.request[:0]
	*e = *other
	e.request = append(buffer, request...)
	return true
}

func (e *example) id() ID {
	id := ID{Request: cut(string(e.request))}
	if e.trace != [16]byte{} {
		id.Trace = hex.EncodeToString(e.trace[:])
	}
	return id
}

// slowest keeps the ids of the slowest spans, which spares the table those of the rest.
type slowest struct {
	kept [slowestKept]example
	// least is the index of the quickest.
	least int
}

func (s *slowest) offer(seconds float32, e *example, request []byte) {
	if !(seconds > 0 && seconds >= s.kept[s.least].seconds) {
		return
	}
	if e.seconds = seconds; !s.kept[s.least].replaceBy(e, request) {
		return
	}
	for i := range s.kept {
		if s.kept[i].compare(&s.kept[s.least]) > 0 {
			s.least = i
		}
	}
}

func (m *merger) offerExample(e *example, request []byte) {
	row := e.row
	if row.Error == 0 {
		m.byE2E.offer(row.E2E, e, request)
		m.byTTFT.offer(row.TTFT, e, request)
		return
	}
	if m.byError[row.Error] == nil {
		m.byError[row.Error] = &example{}
	}
	m.byError[row.Error].replaceBy(e, request)
}

// keepExamples keeps the examples that one merger would have, had it read every span.
func (j *joiner) keepExamples(mergers []*merger) {
	var byE2E, byTTFT []*example
	byError := map[Label]*example{}
	for _, r := range mergers {
		for i := range slowestKept {
			byE2E, byTTFT = append(byE2E, &r.byE2E.kept[i]), append(byTTFT, &r.byTTFT.kept[i])
		}
		for cause, e := range r.byError {
			if first := byError[cause]; first == nil || e.compare(first) < 0 {
				byError[cause] = e
			}
		}
	}
	slices.SortFunc(byE2E, (*example).compare)
	slices.SortFunc(byTTFT, (*example).compare)
	for _, e := range slices.AppendSeq(slices.Concat(byE2E[:slowestKept], byTTFT[:slowestKept]), maps.Values(byError)) {
		if e.row != nil {
			j.ids[e.row] = e.id()
			e.row.marks |= hasID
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
