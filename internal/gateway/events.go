package gateway

import "bytes"

// lines splits server-sent events that come in any pieces, with any of their three line ends.
type lines struct {
	// column counts the bytes of the current line, as far as those of dataField.
	column int
	// notData means that the current line is not a data field, and afterCR that the last byte was a carriage return.
	notData, afterCR bool
}

const dataField = "data:"

// A piece is a line, or as much of one as has come.
type piece struct {
	size int
	// data is the part of it that is an event's data.
	data []byte
	// endsEvent marks an empty line. completesCRLF marks a line feed that follows the carriage return which ended the last line.
	endsEvent, completesCRLF bool
}

// next returns the piece that p, which is not empty, begins with.
func (l *lines) next(p []byte) piece {
	afterCR := l.afterCR
	l.afterCR = false
	if afterCR && p[0] == '\n' {
		return piece{size: 1, completesCRLF: true}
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
	l.notData = l.notData || string(name) != dataField[l.column:l.column+len(name)]
	l.column += len(name)
	if !l.notData {
		found.data = line[len(name):]
	}
	if len(line) < len(p) {
		found.endsEvent = l.column == 0
		*l = lines{afterCR: p[len(line)] == '\r'}
	}
	return found
}

// A pattern is the text of an event before and after its token. Most servers write events that differ only in the token, and
// matching one takes a fifth of the time of scanning it.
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
	// maxPatternBytes bounds what a stream keeps. A token's event has some 250 bytes.
	maxPatternBytes = 1 << 10
)

// learn makes the pattern from a whole event that had one token. The token is given with its quotes.
func (p *pattern) learn(event, token []byte, index int) {
	if p.unused == maxUnused || len(event) > maxPatternBytes || event[len(event)-1] != '\n' {
		return
	}
	at := bytes.Index(event, token)
	if at < 0 || bytes.Contains(event[at+1:], token) {
		return
	}
	p.before = append(p.before[:0], event[:at+1]...)
	p.after = append(p.after[:0], event[at+len(token)-1:]...)
	p.index = index
	p.unused++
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
