package requests

import (
	"cmp"
	"iter"
)

// kind is what a span is to its request.
type kind uint8

const (
	// noSpan is an unused row, or one that was merged into another.
	noSpan kind = iota
	// serverSpan is a model server's account of one sequence.
	serverSpan
	// rootSpan is a model server's account of a request, with its stages in other spans.
	rootSpan
	// callSpan is a client's or a gateway's view of a call.
	callSpan
	// routerSpan stands over a prefill leg and a decode leg.
	routerSpan
)

// marks are what joining has learnt of a row.
type marks uint16

const (
	// inner rows are part of another row's request.
	inner marks = 1 << iota
	// outer rows got their figures from other rows, so no replica served them.
	outer
	// localID marks a request id that is a counter within one server.
	localID
	// hasID rows are in the table's IDs.
	hasID
	// clientCall marks a call's span that a client wrote, and not a gateway.
	clientCall
	// unreadable spans had an unusable value.
	unreadable
	// showsFailures marks a span of a producer that also writes one for a failure.
	showsFailures
	// probe marks a check of a server's health, which is not counted as a request.
	probe
	// timedPrefill marks a span that gives the engine's own time for its prompt.
	timedPrefill
)

// link is what ties a span to others. It is dropped once they are joined.
type link struct {
	self, parent uint64
	// shared depends on the row's kind. For a serverSpan it is the key that its sequences have in common, for a rootSpan the key
	// that it has in common with its other leg, and for a client's callSpan its tracerKey.
	shared uint64
}

// Rows lie in chunks so that they never move, and a table never needs room for itself twice.
const (
	chunkBits = 12
	chunkRows = 1 << chunkBits
)

// spans has a row and a link for each span that is a request or a leg. A span's index in it is called its place.
type spans struct {
	rows  [][]Request
	links [][]link
}

// none is the place of no span.
const none int32 = -1

func (s *spans) add(row *Request, l link) *Request {
	last := len(s.rows) - 1
	if last < 0 || len(s.rows[last]) == chunkRows {
		s.rows = append(s.rows, make([]Request, 0, chunkRows))
		s.links = append(s.links, make([]link, 0, chunkRows))
		last++
	}
	s.rows[last] = append(s.rows[last], *row)
	s.links[last] = append(s.links[last], l)
	return &s.rows[last][len(s.rows[last])-1]
}

func (s *spans) row(at int32) *Request { return &s.rows[at>>chunkBits][at%chunkRows] }
func (s *spans) link(at int32) *link   { return &s.links[at>>chunkBits][at%chunkRows] }

// places returns one more than the highest place.
func (s *spans) places() int { return len(s.rows) * chunkRows }

// compare orders two places by their spans' arrivals and ids. Ties are never broken by the places themselves, since those follow
// the order of the scan, which differs between stores.
func (s *spans) compare(a, b int32) int {
	if order := cmp.Compare(s.row(a).Arrival, s.row(b).Arrival); order != 0 {
		return order
	}
	return cmp.Compare(s.link(a).self, s.link(b).self)
}

// all yields the place of each row that is in use, and the row.
func (s *spans) all() iter.Seq2[int32, *Request] {
	return func(yield func(int32, *Request) bool) {
		for c, chunk := range s.rows {
			for i := range chunk {
				if chunk[i].kind != noSpan && !yield(int32(c<<chunkBits+i), &chunk[i]) {
					return
				}
			}
		}
	}
}
