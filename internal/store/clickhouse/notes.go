package clickhouse

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/steplens/steplens/internal/store/clickhouse/remote"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"github.com/steplens/steplens/internal/store"
)

// note is the latest version of a named value. Its version is zero if none was ever written.
type note struct {
	version, writer uint64
	value           []byte
}

// ReadNote implements store.Notes.
func (s *Store) ReadNote(ctx context.Context, name string) ([]byte, error) {
	n, err := s.readNote(ctx, name)
	if errors.Is(err, store.ErrNoData) {
		return nil, nil
	}
	return n.value, err
}

// WriteNote implements store.Notes.
func (s *Store) WriteNote(ctx context.Context, name string, value []byte) error {
	n, err := s.readNote(ctx, name)
	for won := false; err == nil && !won; {
		n, won, err = s.swapNote(ctx, name, n, value)
	}
	return err
}

func (s *Store) readNote(ctx context.Context, name string) (n note, err error) {
	if _, err := s.ready(ctx, false); err != nil {
		return n, err
	}
	var (
		versions, writers proto.ColUInt64
		values            proto.ColStr
	)
	err = s.conn.Each(ctx, ch.Query{
		Body:     "SELECT version, writer, value FROM notes WHERE name = " + remote.Quote(name) + " ORDER BY version DESC LIMIT 1",
		Settings: []ch.Setting{{Key: "select_sequential_consistency", Value: "1"}},
	}, []proto.ColResult{&versions, &writers, &values}, func(row int) {
		n = note{versions[row], writers[row], bytes.Clone(values.RowBytes(row))}
	})
	return n, err
}

// swapNote writes the version after seen, unless another program has. It returns the last one.
//
// ClickHouse has no transactions, but of inserts with one deduplication token it keeps only the first.
func (s *Store) swapNote(ctx context.Context, name string, seen note, value []byte) (last note, won bool, err error) {
	l, err := s.ready(ctx, false)
	if err != nil {
		return last, false, err
	}
	var names, values proto.ColStr
	names.Append(name)
	values.AppendBytes(value)
	writer := rand.Uint64()
	input := proto.Input{
		{Name: "name", Data: &names}, {Name: "value", Data: &values},
		{Name: "version", Data: proto.ColUInt64{seen.version + 1}}, {Name: "writer", Data: proto.ColUInt64{writer}},
	}
	err = s.conn.Do(ctx, ch.Query{Body: input.Into("notes"), Input: input, Settings: l.inserting(
		ch.Setting{Key: "insert_deduplicate", Value: "1", Important: true},
		ch.Setting{Key: "insert_deduplication_token", Value: fmt.Sprintf("%s %d", name, seen.version+1), Important: true},
		ch.Setting{Key: "insert_quorum_parallel", Value: "0"}, // Sequential reads need it.
	)})
	if err == nil {
		last, err = s.readNote(ctx, name)
	}
	return last, err == nil && last.writer == writer, err
}
