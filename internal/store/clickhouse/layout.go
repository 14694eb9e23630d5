package clickhouse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/clickhouse/remote"
)

// layout is a database's format, and the servers that hold it.
type layout struct {
	format  int
	cluster string
	// nodes has a single entry, without an address, if there is no cluster.
	nodes []node
}

type node struct {
	address string
	serverLayout
}

func (l *layout) shards() uint32 { return l.nodes[len(l.nodes)-1].shard }

func (l *layout) replicated() bool {
	return slices.ContainsFunc(l.nodes, func(n node) bool { return n.replica != 0 })
}

// inserting returns the settings under which an insert's success means that it is stored.
func (l *layout) inserting(more ...ch.Setting) []ch.Setting {
	settings := []ch.Setting{
		{Key: "async_insert", Value: "0", Important: true},
		// By default a Distributed table answers once it has queued the rows.
		{Key: "distributed_foreground_insert", Value: "1", Important: true},
	}
	if l.replicated() {
		settings = append(settings, ch.Setting{Key: "insert_quorum", Value: "auto", Important: true})
	}
	return append(settings, more...)
}

// ready returns the layout, after migrating the database to this build's format. It creates the database only if create is
// set.
func (s *Store) ready(ctx context.Context, create bool) (*layout, error) {
	if l := s.layout.Load(); l != nil {
		return l, nil
	}
	l, shards, err := s.readFormat(ctx)
	if errors.Is(err, store.ErrNoData) && create {
		l, err = &layout{cluster: s.conn.Cluster}, nil
	}
	switch {
	case err != nil:
		return nil, err
	case l.format > len(s.migrations):
		return nil, fmt.Errorf("%s has format %d, and this steplens knows formats up to %d; use a newer steplens", s, l.format, len(s.migrations))
	case s.conn.Cluster != "" && s.conn.Cluster != l.cluster:
		return nil, fmt.Errorf("%s was made for %s, not for the cluster %s; leave that option out, or name a new database",
			s, cmp.Or(l.cluster, "a single server"), s.conn.Cluster)
	}
	l.nodes, err = s.listNodes(ctx, l.cluster)
	if err != nil {
		return nil, err
	}
	// Repeats are merged only within a shard, so a process must always go to the same one.
	if l.format > 0 && l.shards() != shards {
		return nil, fmt.Errorf("%s was made for %d shards, and the cluster %s now has %d; "+
			"keep a cluster of the old shards under that name, and move the runs to a new database with export and import",
			s, shards, l.cluster, l.shards())
	}
	for l.format < len(s.migrations) {
		if err := s.migrate(ctx, l); err != nil {
			return nil, fmt.Errorf("make the tables of format %d: %w", l.format+1, err)
		}
		l.format++
	}
	s.layout.Store(l)
	return l, nil
}

func (s *Store) readFormat(ctx context.Context) (l *layout, shards uint32, err error) {
	var (
		format, shardCount proto.ColUInt32
		cluster            proto.ColStr
	)
	err = s.conn.Each(ctx, ch.Query{Body: "SELECT format, cluster, shards FROM formats ORDER BY format DESC LIMIT 1"},
		[]proto.ColResult{&format, &cluster, &shardCount}, func(row int) {
			l, shards = &layout{format: int(format[row]), cluster: cluster.Row(row)}, shardCount[row]
		})
	if l == nil && (err == nil || ch.IsErr(err, proto.ErrUnknownDatabase, proto.ErrUnknownTable)) {
		err = fmt.Errorf("%s %w", s, store.ErrNoData)
	}
	return l, shards, err
}

// listNodes returns the servers in the order of their shards.
func (s *Store) listNodes(ctx context.Context, cluster string) (nodes []node, err error) {
	if cluster == "" {
		return []node{{serverLayout: serverLayout{database: s.conn.Database, shard: 1}}}, nil
	}
	var (
		host                 proto.ColStr
		port                 proto.ColUInt16
		shard, replica       proto.ColUInt32
		alone, selfReplicate proto.ColUInt8
		misconfigured        bool
	)
	system := remote.Open(s.conn.At("system", s.conn.Hosts...))
	defer system.Close()
	err = system.Each(ctx, ch.Query{
		Body: `SELECT host_name, port, shard_num, replica_num, count() OVER (PARTITION BY shard_num) = 1, internal_replication
			FROM system.clusters WHERE cluster = {cluster:String} ORDER BY shard_num, replica_num`,
		Parameters: ch.Parameters(map[string]any{"cluster": cluster}),
	}, []proto.ColResult{&host, &port, &shard, &replica, &alone, &selfReplicate}, func(row int) {
		n := node{s.conn.Node(host.Row(row), port[row]), serverLayout{database: s.conn.Database, cluster: cluster, shard: shard[row]}}
		if alone[row] == 0 {
			n.replica, misconfigured = replica[row], misconfigured || selfReplicate[row] == 0
		}
		nodes = append(nodes, n)
	})
	switch {
	case err != nil:
		return nil, err
	case nodes == nil:
		return nil, fmt.Errorf("%s: the server knows no cluster named %s; system.clusters lists those that it does", s, cluster)
	case misconfigured:
		return nil, fmt.Errorf("%s: the cluster %s has replicas, so set internal_replication to true for each of its shards", s, cluster)
	}
	return nodes, nil
}

// migrate takes every server to the next format. It connects to each in turn, because ON CLUSTER needs Keeper, which a
// cluster without replicas may not have.
func (s *Store) migrate(ctx context.Context, l *layout) error {
	for _, n := range l.nodes {
		err := s.execOn(ctx, n, s.conn.Database, nil, "USE `"+s.conn.Database+"`")
		if ch.IsErr(err, proto.ErrUnknownDatabase) { // A user of an existing database may lack the right to create one.
			err = s.execOn(ctx, n, "system", nil, fmt.Sprintf("CREATE DATABASE IF NOT EXISTS `%s`", s.conn.Database))
		}
		if err == nil {
			err = s.execOn(ctx, n, s.conn.Database, nil, s.migrations[l.format](n.serverLayout)...)
		}
		if err != nil {
			return err
		}
	}
	// No server shows the new format until all have it.
	for _, n := range l.nodes {
		err := s.execOn(ctx, n, s.conn.Database, []ch.Setting{{Key: "async_insert", Value: "0"}},
			"CREATE TABLE IF NOT EXISTS formats (format UInt32, cluster String, shards UInt32) "+
				"ENGINE = ReplacingMergeTree ORDER BY format SETTINGS "+syncSettings,
			fmt.Sprintf("INSERT INTO formats SELECT %d, '%s', %d", l.format+1, l.cluster, l.shards()))
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) execOn(ctx context.Context, n node, database string, settings []ch.Setting, statements ...string) error {
	hosts := s.conn.Hosts
	if n.address != "" {
		hosts = []string{n.address}
	}
	conn := remote.Open(s.conn.At(database, hosts...))
	defer conn.Close()
	for _, statement := range statements {
		if err := conn.Exec(ctx, statement, settings...); err != nil {
			return err
		}
	}
	return nil
}

// execOnShards runs a statement on one server of each shard; replicas pass it on.
func (s *Store) execOnShards(ctx context.Context, l *layout, settings []ch.Setting, statement string) (err error) {
	done := uint32(0)
	for _, n := range l.nodes {
		if n.shard == done+1 {
			if err = s.execOn(ctx, n, s.conn.Database, settings, statement); err == nil {
				done++
			}
		}
	}
	return err
}
