package tracefile

import (
	"bufio"
	"bytes"
	"errors"
	"regexp"
	"slices"
)

const (
	escape = 0x1b
	// blank includes the zeros that a crash leaves, and the byte-order marks of joined files.
	blank = " \t\r\n\x00\x1a\uFEFF"
)

var (
	terminalCode = regexp.MustCompile(`\x1b\[[0-?]*[ -/]*[@-~]`)
	timestamp    = regexp.MustCompile(`(\d{4}[-/]\d\d[-/]\d\d[ T])?\d?\d:\d\d:\d\d[\d.,:+Z-]*`)
	// jsonTail is the end of a line without strings or braces: a scalar, or brackets.
	jsonTail = regexp.MustCompile(`((^|\s)(-?\d[\d.eE+-]*|true|false|null|NaN|-?Infinity)|[\[\]]+),?$`)
	// jsonLead is what may stand before a line's first string or brace.
	jsonLead = regexp.MustCompile(`^([\s\[\],]|(-?\d[\d.eE+-]*|true|false|null|NaN|-?Infinity)\s*([,\]]|$))*$`)
)

// readLine returns the next line, which lasts until the next read, and its size
// in the content. Of a line over maxDocumentBytes it returns only the start.
func readLine(in *bufio.Reader) (text []byte, size int64, err error) {
	var parts [][]byte
	for {
		text, err = in.ReadSlice('\n')
		size += int64(len(text))
		more := errors.Is(err, bufio.ErrBufferFull)
		switch {
		case !more && parts == nil:
			return text, size, err
		case size <= maxDocumentBytes:
			parts = append(parts, bytes.Clone(text))
		case len(parts) > 1:
			parts = [][]byte{parts[0]}
		}
		if !more {
			return slices.Concat(parts...), size, err
		}
	}
}

// withoutTerminalCodes drops colours and the like. It copies text only if it has some.
func withoutTerminalCodes(text []byte) []byte {
	if bytes.IndexByte(text, escape) < 0 {
		return text
	}
	return terminalCode.ReplaceAll(text, nil)
}

// line is a line of text, taken as a launcher's prefix and then JSON.
type line struct {
	prefix []byte
	indent int
	body   []byte // empty if nothing in the line could be JSON
}

func splitAt(text []byte, start int) line {
	prefix := bytes.TrimRight(text[:start], " \t")
	return line{prefix: prefix, indent: start - len(prefix), body: text[start:]}
}

// splitUnprefixed takes the whole line as JSON, if it can be that.
func splitUnprefixed(text []byte) (line, bool) {
	body := bytes.TrimLeft(text, " \t")
	lead := body
	if i := bytes.IndexAny(body, `"{}`); i >= 0 {
		lead = body[:i]
	}
	return line{indent: len(text) - len(body), body: body}, isPunctuation(lead) || jsonLead.Match(lead)
}

// splitPrefixed finds where a line of indented JSON starts. It knows no
// launcher: whatever comes first is the prefix.
func splitPrefixed(text []byte) line {
	if i := bytes.IndexAny(text, `"{}`); i >= 0 {
		return splitAt(text, i)
	}
	const maxTailBytes = 40 // bounds the search in ordinary log lines
	from := max(0, len(text)-maxTailBytes)
	tail := jsonTail.FindIndex(text[from:])
	if tail == nil {
		return line{prefix: text}
	}
	return splitAt(text, len(text)-len(bytes.TrimLeft(text[from+tail[0]:], " \t")))
}

// writerOf reduces a prefix to the part that names its writer, such as a rank.
func writerOf(prefix []byte) string {
	if bytes.Count(prefix, []byte(":")) >= 2 {
		prefix = timestamp.ReplaceAll(prefix, nil)
	}
	if isPunctuation(prefix) {
		return ""
	}
	return string(bytes.Trim(prefix, blank))
}

// isPunctuation reports whether text is no more than may stand between the
// documents of an array.
func isPunctuation(text []byte) bool { return len(bytes.Trim(text, blank+"[],")) == 0 }
