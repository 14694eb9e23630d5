package torchprofile

import (
	"cmp"
	"errors"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/steplens/steplens/internal/record/otlpjson"
)

// value is read on demand, since nearly all of a trace's text is passed over.
type value = otlpjson.Value

func (t *Trace) read(decoder *jsontext.Decoder) error {
	if t.isArray {
		return t.readEvents(decoder)
	}
	if _, err := decoder.ReadToken(); err != nil {
		return err
	}
	for decoder.PeekKind() != '}' {
		key, err := decoder.ReadToken()
		if err != nil {
			return err
		}
		if err := t.readMember(key.String(), decoder); err != nil {
			return err
		}
	}
	_, err := decoder.ReadToken()
	return err
}

// readMember passes over values of another type than expected, since a job may add any metadata.
func (t *Trace) readMember(key string, decoder *jsontext.Decoder) error {
	if key == "traceEvents" {
		return t.readEvents(decoder)
	}
	raw, err := decoder.ReadValue()
	if err != nil {
		return err
	}
	switch v := (value{Raw: raw}); {
	case key == "host_name" && v.IsString():
		t.host = v.Text()
	case key == "traceName" && v.IsString():
		t.originalPath = v.Text()
	case key == "baseTimeNanoseconds":
		return numberOf(v).readInto(&t.base, key)
	case key == "distributedInfo":
		return cmp.Or(numberOf(member(v, "rank")).readInto(&t.rank, "the rank"),
			numberOf(member(v, "world_size")).readInto(&t.worldSize, "world_size"))
	case key == "deviceProperties":
		for device := range v.Elements() {
			t.devices = append(t.devices, deviceProperties{
				numberOf(member(device, "id")).orZero(), shortText(member(device, "name")), numberOf(member(device, "computeMajor")).orZero(),
			})
		}
	}
	return nil
}

func member(object value, name string) value {
	for key, v := range object.Members() {
		if string(key) == name {
			return v
		}
	}
	return value{}
}

// event borrows from the decoder.
type event struct {
	phase, category, name, pid, tid, args value
	start, length                         number
}

func (t *Trace) readEvents(decoder *jsontext.Decoder) error {
	if open, err := decoder.ReadToken(); err != nil {
		return err
	} else if open.Kind() != '[' {
		return errors.New("traceEvents is not a list")
	}
	for decoder.PeekKind() != ']' {
		raw, err := decoder.ReadValue()
		if err != nil {
			return err
		}
		if err := t.readEvent(value{Raw: raw}); err != nil {
			return err
		}
	}
	_, err := decoder.ReadToken()
	return err
}

func (t *Trace) readEvent(object value) error {
	var e event
	for key, v := range object.Members() {
		switch string(key) {
		case "ph":
			e.phase = v
			if string(v.Raw) != `"X"` {
				return nil
			}
		case "cat":
			e.category = v
		case "name":
			e.name = v
		case "pid":
			e.pid = v
		case "tid":
			e.tid = v
		case "ts":
			e.start = numberOf(v)
		case "dur":
			e.length = numberOf(v)
		case "args":
			e.args = v
		case "traceEvents":
			return errors.New("it is cut off, and another is joined on to it; name each file")
		}
	}
	if !e.phase.Exists() || len(e.start) == 0 || len(e.length) == 0 {
		return nil
	}
	const microsecondDigits = 3
	start, startErr := e.start.scaled(microsecondDigits)
	length, lengthErr := e.length.scaled(microsecondDigits)
	switch {
	case errors.Is(startErr, strconv.ErrSyntax):
		return e.start.invalid("an event's ts")
	case errors.Is(lengthErr, strconv.ErrSyntax):
		return e.length.invalid("an event's dur")
	case startErr == nil && lengthErr == nil && start >= 0 && length >= 0: // An event that never ended has an impossible length.
		t.add(&e, interval{start, start + length})
	}
	return nil
}
