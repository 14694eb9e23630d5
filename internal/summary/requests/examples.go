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

// replaceBy makes e a copy of the other example, with the given request id, if that is the better one. It reports whether it
// did.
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

// slowest keeps the ids of the slowest spans, so that the table need not hold the ids of all of them.
type slowest struct {
	kept [slowestKept]example
	// quickest is the index of the example that a slower span would replace.
	quickest int
}

func (s *slowest) offer(seconds float32, e *example, request []byte) {
	if !(seconds > 0 && seconds >= s.kept[s.quickest].seconds) {
		return
	}
	e.seconds = seconds
	if !s.kept[s.quickest].replaceBy(e, request) {
		return
	}
	for i := range s.kept {
		if s.kept[i].compare(&s.kept[s.quickest]) > 0 {
			s.quickest = i
		}
	}
}

// offerExample keeps a span's ids if it is among the slowest, or is the earliest failure with its cause.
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

// keepExamples combines the mergers' examples. The result does not depend on how the spans were divided among them.
func (j *joiner) keepExamples(mergers []*merger) {
	var byE2E, byTTFT []*example
	byError := map[Label]*example{}
	for _, m := range mergers {
		for i := range slowestKept {
			byE2E = append(byE2E, &m.byE2E.kept[i])
			byTTFT = append(byTTFT, &m.byTTFT.kept[i])
		}
		for cause, e := range m.byError {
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

// passID gives a request the kept ids of one of its spans, unless it already has a request id.
func (j *joiner) passID(to, from *Request) {
	if from.marks&hasID != 0 && j.ids[to].Request == "" {
		j.ids[to] = j.ids[from]
		to.marks |= hasID
	}
}
