package rollouts

import "strings"

// minHexIDLength is the length from which a word of hex digits is taken for an id.
const minHexIDLength = 4

// Cause masks the numbers and hex ids in an error's message, so that errors with one cause read alike.
func Cause(message string) string {
	isDigit := func(r rune) bool { return r >= '0' && r <= '9' }
	notHex := func(r rune) bool { return !isDigit(r) && (r < 'a' || r > 'f') }
	notWord := func(r rune) bool { return !isDigit(r) && (r|0x20 < 'a' || r|0x20 > 'z') }
	var masked strings.Builder
	for message != "" {
		end := strings.IndexFunc(message, notWord)
		if end < 0 {
			end = len(message)
		}
		word := message[:max(end, 1)]
		message = message[len(word):]
		hex := strings.TrimPrefix(word, "0x")
		if len(hex) >= minHexIDLength && !strings.ContainsFunc(hex, notHex) && strings.ContainsFunc(word, isDigit) {
			word = "0"
		}
		for i := range len(word) {
			if !isDigit(rune(word[i])) {
				masked.WriteByte(word[i])
			} else if i == 0 || !isDigit(rune(word[i-1])) {
				masked.WriteByte('#')
			}
		}
	}
	return masked.String()
}
