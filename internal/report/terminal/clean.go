package terminal

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Clean makes untrusted text safe for one line of a terminal: control
// characters, and those that reorder text, are shown as escapes.
func Clean(text string) string {
	text = strings.ToValidUTF8(text, "\uFFFD")
	if !strings.ContainsFunc(text, steersTerminal) {
		return text
	}
	var clean strings.Builder
	for _, r := range text {
		if steersTerminal(r) {
			clean.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			clean.WriteRune(r)
		}
	}
	return clean.String()
}

func steersTerminal(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// CleanJSON escapes the characters that JSON allows in a string, and that can still steer a terminal. The value stays the same.
func CleanJSON(encoded []byte) []byte {
	needsEscape := func(r rune) bool { return r > '~' && steersTerminal(r) }
	if !bytes.ContainsFunc(encoded, needsEscape) {
		return encoded
	}
	var clean []byte
	for _, r := range string(encoded) {
		if needsEscape(r) {
			clean = fmt.Appendf(clean, `\u%04x`, r)
		} else {
			clean = utf8.AppendRune(clean, r)
		}
	}
	return clean
}
