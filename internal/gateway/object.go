package gateway

import (
	"bytes"
	"encoding/json"
)

// An object is a JSON object whose values stay as they were written, so that no integer passes through a float.
type object map[string]json.RawMessage

// parseObject returns nil for anything but an object.
func parseObject(text []byte) (o object) {
	if json.Unmarshal(text, &o) != nil {
		return nil
	}
	return o
}

// has reports whether a member is there and not null.
func (o object) has(name string) bool { return o[name] != nil && string(o[name]) != "null" }

// text returns a member that is a string, or "".
func (o object) text(name string) (text string) {
	_ = json.Unmarshal(o[name], &text)
	return text
}

// encode is for values that came from JSON, which cannot fail.
func encode(value any) json.RawMessage {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return bytes.TrimSpace(text.Bytes())
}
