package views

import (
	"encoding/json"
	"strings"
)

// DecodeJSON reads a JSON column's text and keeps every digit of its numbers.
// Text that is not valid JSON, such as the bare NaN that an engine allows, is returned as it is.
func DecodeJSON(text string) (value any) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&value) != nil || decoder.More() {
		return text
	}
	return value
}
