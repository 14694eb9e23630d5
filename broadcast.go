package steplens

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
)

// maxContextBytes is several times what the W3C limits allow a context, and
// keeps a garbled length from becoming a huge allocation.
const maxContextBytes = 64 << 10

// MarshalContext returns the span and the baggage of ctx as bytes to send to
// other ranks: a JSON object of the W3C fields, as nemo-lens reads it.
func MarshalContext(ctx context.Context) []byte {
	data, _ := json.Marshal(fieldsOf(ctx)) // a map of strings always marshals
	return data
}

// UnmarshalContext returns ctx with the span and the baggage in data, which may
// be padded with zeros to a buffer's size. Bytes that cannot be read, or more
// than 64 KiB of them, leave ctx as it is.
func UnmarshalContext(ctx context.Context, data []byte) context.Context {
	var m map[string]string
	data = bytes.TrimRight(data, "\x00")
	if len(data) > maxContextBytes || json.Unmarshal(data, &m) != nil {
		return ctx
	}
	return ExtractMap(ctx, m)
}

// BroadcastContext gives every rank the span and the baggage that the source
// rank has in ctx, so that their spans join one trace. All ranks must call it,
// whether they export or not, and exactly one with source set.
//
// broadcast is the job's own collective: it sends buf from the source and fills
// buf on the others. It is called first with the length, as a little-endian
// int64, and then with the bytes, which is what nemo-lens does. On an error ctx
// comes back as it was.
func BroadcastContext(ctx context.Context, source bool, broadcast func(buf []byte) error) (context.Context, error) {
	var data []byte
	if source {
		data = MarshalContext(ctx)
	}
	if len(data) > maxContextBytes {
		data = nil // the others would refuse it, and leave the source waiting
	}
	header := binary.LittleEndian.AppendUint64(nil, uint64(len(data)))
	if err := broadcast(header); err != nil {
		return ctx, fmt.Errorf("broadcast the length of the trace context: %w", err)
	}
	length := binary.LittleEndian.Uint64(header)
	if length == 0 {
		return ctx, nil
	}
	if length > maxContextBytes {
		return ctx, fmt.Errorf("broadcast trace context: the length %d is over %d; are the ranks in the same collective?", length, maxContextBytes)
	}
	if !source {
		data = make([]byte, length)
	}
	if err := broadcast(data); err != nil {
		return ctx, fmt.Errorf("broadcast trace context: %w", err)
	}
	if source {
		return ctx, nil
	}
	return UnmarshalContext(ctx, data), nil
}
