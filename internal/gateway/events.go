package gateway

import "bytes"

// lines splits server-sent events that come in any pieces, with any of their three line ends.
type lines struct {
	// column counts the bytes of the current line, as far as those of dataField.
	column int
	// other means that the line is no data, and afterCR that the last byte was a carriage return.
	other, afterCR bool
}

const dataField = "data:"

// A piece is a line, or as much of one as has come.
type piece struct {
	size int
	// data is the part of it that is an event's data.
	data []byte
	// endsEvent is an empty line, and endsLast the line feed after a carriage return.
	endsEvent, endsLast bool
}

// next returns the piece that p, which is not empty, begins with.
func (l *lines) next(p []byte) piece {
	afterCR := l.afterCR
	if l.afterCR = false; afterCR && p[0] == '\n' {
		return piece{size: 1, endsLast: true}
	}
	line := p
	if end := bytes.IndexByte(line, '\n'); end >= 0 {
		line = line[:end]
	}
	if end := bytes.IndexByte(line, '\r'); end >= 0 {
		line = line[:end]
	}
	found := piece{size: min(len(line)+1, len(p))}
	name := line[:min(len(line), len(dataField)-l.column)]
	l.other = l.other || string(name) != dataField[l.column:l.column+len(name)]
	if l.column += len(name); !l.other {
		found.data = line[len(name):]
	}
	if len(line) < len(p) {
		found.endsEvent = l.column == 0
		*l = lines{afterCR: p[len(line)] == '\r'}
	}
	return found
}

// A pattern is an event with a hole where its token was. Most servers write one
// token's event after another alike, and matching takes a fifth of the time of scanning.
type pattern struct {
	before, after []byte
	// index is the sequence that such events belong to.
	index int
	// unused counts the patterns in a row that matched nothing.
	unused int
}

const (
	// maxUnused gives up on a stream whose events all differ, as they do with log probabilities.
	maxUnused = 4
	// longestPattern bounds what a stream keeps. A token's event has some 250 bytes.
	longestPattern = 1 << 10
)

// learn takes a whole event that had one token, which is given with its quotes.
func (p *pattern) learn(event, token []byte, index int) {
	if p.unused == maxUnused || len(event) > longestPattern || event[len(event)-1] != '\n' {
		return
	}
	at := bytes.Index(event, token)
	if at < 0 || bytes.Contains(event[at+1:], token) {
		return
	}
	p.before, p.after = append(p.before[:0], event[:at+1]...), append(p.after[:0], event[at+len(token)-1:]...)
	p.index, p.unused = index, p.unused+1
}

// match returns the size of the event that text begins with, or 0 if it is not one more token.
func (p *pattern) match(text []byte) int {
	if len(p.before) == 0 || !bytes.HasPrefix(text, p.before) {
		return 0
	}
	end := len(p.before)
	for escaped := false; end < len(text) && text[end] >= ' ' && (escaped || text[end] != '"'); end++ {
		escaped = !escaped && text[end] == '\\'
	}
	if end == len(p.before) || !bytes.HasPrefix(text[end:], p.after) {
		return 0
	}
	p.unused = 0
	return end + len(p.after)
}
