package remote

import (
	"context"
	"fmt"
	"strconv"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"github.com/steplens/steplens/internal/record"
)

// Records is the table of records as one snapshot has it.
type Records struct {
	Conn *Conn
	// Arrived is when the snapshot's last record arrived, in Unix nanoseconds. Later records are left out, so that two scans
	// agree, except on an insert that was under way when the snapshot was made.
	Arrived int64
}

// Select returns what goes between FROM and any further " AND condition" to read some processes' records, each once.
func (r Records) Select(signal record.Signal, processes []record.ProcessID) string {
	return fmt.Sprintf("%s AND process IN %s", r.SelectAll(signal), List(processes))
}

// SelectAll is Select for every process.
func (r Records) SelectAll(signal record.Signal) string {
	return fmt.Sprintf("records FINAL WHERE signal = %d AND arrived <= %d", signal, r.Arrived)
}

// List returns the right side of an IN.
func List(processes []record.ProcessID) string {
	if len(processes) == 0 {
		return "(NULL)"
	}
	text := make([]byte, 0, 21*len(processes)+1)
	for _, id := range processes {
		text = strconv.AppendUint(append(text, ','), uint64(id), 10)
	}
	text[0] = '('
	return string(append(text, ')'))
}

// MaxWords is how many span names, and how many attribute keys, are listed for a process.
// Instrumented jobs have some dozens of each; one with more has ids in them.
const MaxWords = 1000

// Vocabulary has the names and the attribute keys of some spans, and perhaps of some that were removed.
type Vocabulary struct {
	Names, Keys []string
	// Complete is false if there are too many to list.
	Complete bool
}

// Vocabulary returns that of the processes' spans, without reading them.
func (r Records) Vocabulary(ctx context.Context, processes []record.ProcessID) (Vocabulary, error) {
	var v Vocabulary
	names, keys := new(proto.ColStr).Array(), new(proto.ColStr).Array()
	query := fmt.Sprintf("SELECT groupUniqArrayArray(%d)(span_names), groupUniqArrayArray(%[1]d)(attribute_keys) FROM processes WHERE process IN %s",
		MaxWords, List(processes))
	err := r.Conn.Each(ctx, ch.Query{Body: query}, []proto.ColResult{names, keys}, func(row int) {
		v.Names, v.Keys = names.Row(row), keys.Row(row)
	})
	v.Complete = len(v.Names) < MaxWords && len(v.Keys) < MaxWords
	return v, err
}
