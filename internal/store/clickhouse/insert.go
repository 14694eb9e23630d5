package clickhouse

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"
	"golang.org/x/sync/errgroup"

	"github.com/steplens/steplens/internal/record"
)

// insert stores a batch. heard says that it came over the network.
//
// The periods are written last, since they make the records visible. Repeats of stored records are inserted too, because the
// first copy may be from an insert that failed halfway.
func (s *Store) insert(ctx context.Context, b *batch, heard bool) (err error) {
	defer func() {
		if err != nil {
			s.layout.Store(nil) // What comes back may be an empty server, or an upgraded one.
		}
	}()
	l, err := s.ready(ctx, true)
	if err != nil {
		return err
	}
	if err := s.markStored(ctx, b); err != nil {
		return err
	}
	arrived := time.Now().UnixNano()
	group, both := errgroup.WithContext(ctx)
	group.Go(func() error {
		input := b.input(arrived)
		return s.conn.Do(both, ch.Query{Body: input.Into("records"), Input: input, Settings: l.inserting(
			// A batch has no repeats, and looking for them would more than double the server's work.
			ch.Setting{Key: "optimize_on_insert", Value: "0"},
			ch.Setting{Key: "materialize_statistics_on_insert", Value: "0"},
		)})
	})
	group.Go(func() error { return s.insertProcesses(both, l, b, arrived, heard) })
	if err := group.Wait(); err != nil {
		return err
	}
	var (
		keys   periodColumns
		stamps proto.ColUInt64
		latest proto.ColInt64
	)
	for p, last := range b.latest {
		keys.add(p)
		stamps = append(stamps, rand.Uint64())
		latest = append(latest, last)
	}
	return s.insertSelect(ctx, "periods (signal, process, period, stamp, latest, arrived)", fmt.Sprintf("*, %d", arrived),
		append(keys.input(), proto.Input{{Name: "stamp", Data: stamps}, {Name: "latest", Data: latest}}...), l.inserting())
}

func (s *Store) insertProcesses(ctx context.Context, l *layout, b *batch, arrived int64, heard bool) error {
	heardAt := map[record.ProcessID]int64{}
	for row := 0; heard && row < b.rows(); row++ {
		if !b.stored[row] {
			heardAt[record.ProcessID(b.processes[row])] = arrived
		}
	}
	var (
		ids       proto.ColUInt64
		resources proto.ColStr
		times     proto.ColInt64
	)
	names, keys := new(proto.ColStr).Array(), new(proto.ColStr).Array()
	list := func(to *proto.ColArr[string], from *dictionaryColumn, indexes []uint32) {
		for _, i := range indexes {
			to.Data.(*proto.ColStr).AppendBytes(from.texts.RowBytes(int(i)))
		}
		to.Offsets = append(to.Offsets, uint64(to.Data.Rows()))
	}
	for id, from := range b.byProcess {
		ids = append(ids, uint64(id))
		times = append(times, heardAt[id])
		resources.AppendBytes(from.resource)
		list(names, b.names, from.names)
		list(keys, b.attributes.keys, from.keys)
	}
	sent := proto.Input{
		{Name: "process", Data: ids}, {Name: "resource", Data: &resources}, {Name: "names", Data: names},
		{Name: "keys", Data: keys}, {Name: "heard", Data: times},
	}
	const into = "processes (process, resource, span_names, attribute_keys, heard, arrived)"
	return s.insertSelect(ctx, into, fmt.Sprintf("*, %d", arrived), sent, l.inserting())
}
