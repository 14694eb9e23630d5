package jaeger

import (
	"encoding/json"
	"io"
	"iter"
)

// stream is a JSON reply around one long array, whose items are made as they
// are written, so that only one trace at a time is held in its larger forms.
type stream struct {
	before, after string
	items         iter.Seq[any]
}

func (s stream) writeTo(w io.Writer) error {
	out, separator := json.NewEncoder(w), ""
	if _, err := io.WriteString(w, s.before+"["); err != nil {
		return err
	}
	for item := range s.items {
		if _, err := io.WriteString(w, separator); err != nil {
			return err
		}
		if err := out.Encode(item); err != nil {
			return err
		}
		separator = ","
	}
	_, err := io.WriteString(w, "]"+s.after+"\n")
	return err
}
