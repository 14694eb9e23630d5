package tracefile

import (
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/record"
)

// batchBytes spreads a request's cost over some thousands of records.
const batchBytes = 1 << 20

// origin is a record's resource and scope, each as the fields that stand
// beside the list in ResourceSpans and ScopeSpans or their likes.
type origin struct {
	signal          record.Signal
	resource, scope string
}

// batch gathers records that come one at a time into requests.
type batch struct {
	origins []origin // in order of arrival
	records map[origin][]byte
	bytes   int
	line    int // of its first record
	// resources remembers the translation of each resource, as printed, since
	// the console repeats it in every record.
	resources map[string]string
}

// add batches one record, which came from the given line.
func (r *reader) add(from origin, item proto.Message, line int) error {
	wire, err := proto.Marshal(item)
	if err != nil {
		return r.damage(r.at(line, err))
	}
	b := &r.batch
	if b.bytes+len(wire) > batchBytes {
		if err := r.flush(); err != nil {
			return err
		}
	}
	if b.records == nil {
		b.records, b.line = map[origin][]byte{}, line
	}
	if _, known := b.records[from]; !known {
		b.origins = append(b.origins, from)
		b.bytes += len(from.resource) + len(from.scope)
	}
	if from.signal == record.Logs {
		// Equal log records count once across scopes, and apiece within one.
		// With a scope each, the count does not depend on where batches end.
		wire = record.AppendField([]byte(from.scope), 2, wire)
	}
	b.records[from] = record.AppendField(b.records[from], 2, wire)
	b.bytes += len(wire)
	return nil
}

// flush ingests the batch.
func (r *reader) flush() error {
	b := r.batch
	r.batch = batch{}
	var requests [len(record.Signals)]record.Request
	for _, from := range b.origins {
		scopes := b.records[from]
		if from.signal != record.Logs {
			scopes = record.AppendField(nil, 2, append([]byte(from.scope), scopes...))
		}
		request := &requests[from.signal]
		request.Signal = from.signal
		request.Proto = record.AppendField(request.Proto, 1, append([]byte(from.resource), scopes...))
	}
	return r.ingestAll(requests[:], b.line)
}

func (r *reader) ingestAll(requests []record.Request, line int) error {
	for _, request := range requests {
		if err := r.ingest(request, line); err != nil {
			return err
		}
	}
	return nil
}
