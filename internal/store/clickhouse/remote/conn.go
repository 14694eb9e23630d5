// Package remote reaches a ClickHouse database, and says which of its records a snapshot has.
package remote

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/chpool"
	"github.com/ClickHouse/ch-go/proto"
	"github.com/ClickHouse/clickhouse-go/v2"

	"github.com/steplens/steplens/internal/record"
)

const (
	// dialTimeout is short enough to try a second host within the 4 s that a sender waits.
	dialTimeout = 2 * time.Second
	// replyTimeout is how long a busy server may take over a login or a trivial query. A cancelled query may wait as long for a
	// server that does not answer.
	replyTimeout = 5 * time.Second
	// maxConnections is more than a report's scans, which may nest, and the writer need together.
	maxConnections = 64
)

// Settings hold for every query.
var Settings = map[string]string{
	// A query names its processes, at 21 bytes each.
	"max_query_size": "67108864",
	// A record's repeats have its time, and so its partition.
	"do_not_merge_across_partitions_select_final": "1",
	// A missing shard is a failure, not an answer with ranks left out.
	"skip_unavailable_shards": "0",
}

// Conn is a pool of connections, made as they are needed. It is safe for concurrent use.
type Conn struct {
	*Address
	pool *chpool.Pool
	// preferred is the host that last answered.
	preferred atomic.Int64
}

// Open does not connect yet. The result must be closed.
func Open(address *Address) *Conn {
	c := &Conn{Address: address}
	options := ch.Options{
		Database: "system", User: address.user, Password: address.password, ClientName: "steplens",
		Dialer: dialer{c}, HandshakeTimeout: replyTimeout, ReadTimeout: replyTimeout, Compression: ch.CompressionLZ4,
	}
	if !slices.ContainsFunc(address.Hosts, isRemote) {
		options.Compression = ch.CompressionDisabled
	}
	for key, value := range Settings {
		options.Settings = append(options.Settings, ch.Setting{Key: key, Value: value})
	}
	// It fails only on options that are out of range.
	c.pool, _ = chpool.New(context.Background(), chpool.Options{ClientOptions: options, MaxConns: maxConnections})
	return c
}

func isRemote(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return host != "localhost" && !net.ParseIP(host).IsLoopback()
}

// Close waits for the queries under way.
func (c *Conn) Close() { c.pool.Close() }

type dialer struct{ *Conn }

func (d dialer) DialContext(ctx context.Context, network, _ string) (conn net.Conn, err error) {
	plain := &net.Dialer{Timeout: dialTimeout}
	var via ch.Dialer = plain
	if d.tls != nil {
		via = &tls.Dialer{NetDialer: plain, Config: d.tls}
	}
	first := d.preferred.Load()
	for i := range int64(len(d.Hosts)) {
		conn, err = via.DialContext(ctx, network, d.Hosts[(first+i)%int64(len(d.Hosts))])
		if err == nil {
			d.preferred.Store(first + i)
			break
		}
	}
	return conn, err
}

// Do runs a query. An error of its OnResult is returned as it is; any other is a record.ErrUnavailable with no credential in it.
func (c *Conn) Do(ctx context.Context, query ch.Query) error {
	client, err := c.acquire(ctx)
	if err != nil {
		return c.Explain(ctx, err)
	}
	var own error
	if onResult := query.OnResult; onResult != nil {
		query.OnResult = func(ctx context.Context, block proto.Block) error {
			own = onResult(ctx, block)
			return own
		}
	}
	if err = client.Do(ctx, query); err == nil {
		client.Release()
		return nil
	}
	_ = client.Close() // It may be in the middle of a block.
	if own != nil {
		return own
	}
	return c.Explain(ctx, err)
}

// acquire returns a working connection. Those in the pool are dead after a restart of their server, so each is tested by
// choosing the database. Logging in then needs no database, which may not exist yet.
func (c *Conn) acquire(ctx context.Context) (*chpool.Client, error) {
	for tries := c.pool.Stat().IdleResources() + int32(len(c.Hosts)); ; tries-- {
		client, err := c.pool.Acquire(ctx)
		if err == nil {
			brief, cancel := context.WithTimeout(ctx, replyTimeout)
			err = client.Do(brief, ch.Query{Body: "USE `" + c.Database + "`"})
			cancel()
			if err == nil {
				return client, nil
			}
			_ = client.Close()
		} else {
			// A host may accept connections and then not answer.
			c.preferred.Add(1)
		}
		if tries <= 1 || ctx.Err() != nil || ch.IsException(err) {
			return nil, err
		}
	}
}

// Exec runs a statement that returns nothing.
func (c *Conn) Exec(ctx context.Context, statement string, settings ...ch.Setting) error {
	return c.Do(ctx, ch.Query{Body: statement, Settings: settings})
}

// Each runs a query, and calls visit with the index in results of each row.
func (c *Conn) Each(ctx context.Context, query ch.Query, results []proto.ColResult, visit func(row int)) error {
	columns := make(proto.Results, len(results))
	for i, column := range results {
		columns[i].Data = column
	}
	query.Result = columns
	query.OnResult = func(_ context.Context, block proto.Block) error {
		for row := range block.Rows {
			visit(row)
		}
		return nil
	}
	return c.Do(ctx, query)
}

// DriverOptions are for the client that handles columns of any type, as users' SQL needs.
func (c *Conn) DriverOptions() *clickhouse.Options {
	settings := clickhouse.Settings{}
	for key, value := range Settings {
		settings[key] = value
	}
	return &clickhouse.Options{
		Addr: c.Hosts, TLS: c.tls, DialTimeout: dialTimeout, Settings: settings,
		Auth: clickhouse.Auth{Database: c.Database, Username: c.user, Password: c.password},
	}
}

// failure is an error of the database, or of the way to it.
type failure struct {
	text  string
	cause error
}

func (f *failure) Error() string   { return f.text }
func (f *failure) Unwrap() []error { return []error{f.cause, record.ErrUnavailable} }

// Codes that the client has no names for.
const (
	codeRequiredPassword     proto.Error = 194
	CodeAccessDenied         proto.Error = 497
	codeAuthenticationFailed proto.Error = 516
)

// Explain adds the database's address and a fix to an error, and rewords the errors that name the user. It does not mask the
// password: no error has it, and masking a short one within other text would reveal it.
func (c *Conn) Explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	var text string
	exception, refused := ch.AsException(err)
	network, unreachable := errors.AsType[*net.OpError](err)
	switch {
	case refused && exception.IsCode(codeAuthenticationFailed, codeRequiredPassword, proto.ErrUnknownUser, proto.ErrWrongPassword):
		text = "it refuses the user or the password; give them in the URL, or set STEPLENS_STORE_USER and STEPLENS_STORE_PASSWORD"
	case refused && exception.IsCode(CodeAccessDenied):
		_, text, _ = strings.Cut(exception.Message, "Not enough privileges. ")
		text = "the user lacks a privilege. " + text
	case refused:
		text = strings.TrimSpace(strings.TrimPrefix(exception.Message, exception.Name+":"))
	case errors.As(err, new(*tls.CertificateVerificationError)):
		text = fmt.Sprintf("%v; name the authority that signed its certificate with ?ca=FILE", err)
	case ctx.Err() != nil:
		text = err.Error()
	case unreachable && network.Op == "dial":
		text = fmt.Sprintf("cannot connect: %v; check that ClickHouse is running there", network.Err)
	case strings.Contains(err.Error(), "handshake"):
		text = fmt.Sprintf("%v; check that this is the native protocol's port, by default %s, or %s with ?secure=true", err, plainPort, securePort)
	default:
		text = err.Error()
	}
	return &failure{fmt.Sprintf("%s: %s", c.Address, text), err}
}
