// Package clickhouse keeps telemetry in a ClickHouse database, which any number of servers may share.
//
// Writers never wait for each other. Each gathers requests into large inserts
// (writer.go), and the table merges a record's repeats away. A small catalogue
// says what each process has, so that listing the runs reads no records
// (catalog.go). What only one server may do goes by a lease (lease.go).
package clickhouse

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/clickhouse/remote"
)

// Store implements store.Store.
type Store struct {
	conn       *remote.Conn
	migrations []migration
	lease      leaseTimes
	// layout is nil until the database has been checked.
	layout atomic.Pointer[layout]
}

// At returns the store at a URL, which it does not yet reach. The environment fills in what the URL leaves out.
func At(url string, getenv func(string) string) (*Store, error) {
	address, err := remote.ParseAddress(url, getenv)
	if err != nil {
		return nil, err
	}
	return &Store{conn: remote.Open(address), migrations: migrations, lease: defaultLeaseTimes}, nil
}

func (s *Store) String() string { return s.conn.String() }

// Close implements store.Store.
func (s *Store) Close() { s.conn.Close() }

// Stamp implements store.Store.
func (s *Store) Stamp(ctx context.Context) (string, error) {
	stamp, err := s.number(ctx, func(*layout) string { return "SELECT sum(stamp) FROM periods" })
	if errors.Is(err, store.ErrNoData) {
		return "", nil
	}
	return strconv.FormatUint(stamp, 16), err
}

// Size implements store.Store. It counts one replica of each shard.
func (s *Store) Size(ctx context.Context) (int64, error) {
	size, err := s.number(ctx, func(l *layout) string {
		parts := "system.parts"
		if l.cluster != "" {
			parts = fmt.Sprintf("cluster('%s', system.parts)", l.cluster)
		}
		return fmt.Sprintf("SELECT sum(bytes_on_disk) FROM %s WHERE active AND database = '%s' AND table IN ('%s', '%s')",
			parts, s.conn.Database, l.nodes[0].local("records"), l.nodes[0].local(summariesTable.name))
	})
	return int64(size), err
}

func (s *Store) number(ctx context.Context, query func(*layout) string) (n uint64, err error) {
	l, err := s.ready(ctx, false)
	if err != nil {
		return 0, err
	}
	var column proto.ColUInt64
	err = s.conn.Each(ctx, ch.Query{Body: query(l)}, []proto.ColResult{&column}, func(row int) { n = column[row] })
	return n, err
}

// insertSelect inserts rows into some of a table's columns, through a temporary table
// "sent", so that the server converts their types. expressions has the SELECT's list.
func (s *Store) insertSelect(ctx context.Context, into, expressions string, sent proto.Input, settings []ch.Setting) error {
	return s.conn.Do(ctx, ch.Query{
		Body: fmt.Sprintf("INSERT INTO %s SELECT %s FROM sent", into, expressions), Settings: settings,
		ExternalTables: []ch.ExternalTable{{Name: "sent", Data: sent}},
	})
}
