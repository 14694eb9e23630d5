// Package connlimit keeps a server's connections from taking all its open files
// or its memory, which the store needs too.
//
// At the limit, a new connection takes the place of one that has been quiet
// for long. So clients that have hung cannot lock the others out, and more
// senders than there are places still get through, by connecting again.
//
// netutil.LimitListener would make the newcomer wait for a timeout instead. With it, the
// abuse test of 298 hung clients took 34 s, against 6 s. And a rank that goes on exporting
// never times out, so in a job with more ranks than places the others would never get in.
package connlimit

import (
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/time/rate"
)

const (
	// maxSenders is a connection for each signal of 16,384 ranks.
	maxSenders = 3 << 14
	// maxReaders is the six connections of each of forty browsers.
	maxReaders = 256
	// minQuiet protects connections in the middle of an exchange. Without it, many clients would only cut each other off.
	minQuiet = time.Second
	// Only maxCompared connections are compared, since keeping them all in order would cost a lock at each read.
	maxCompared = 32
	// recheckPeriod is how often a waiting connection looks for a place.
	recheckPeriod = 5 * time.Millisecond
	warnPeriod    = time.Minute
)

// Limit is a number of places, which several listeners may share.
type Limit struct {
	// places is asked each time, so that prlimit works on a running server.
	places func() int
	// warn is told that the places are all taken.
	warn     func(places int)
	warnings rate.Sometimes
	began    time.Time

	mu   sync.Mutex
	open map[*conn]struct{}
}

// ForSenders returns the limit of the OTLP listeners: all the files that the store and the viewer leave.
func ForSenders(log *slog.Logger) *Limit {
	places := func() int {
		files := fileLimit()
		return min(files-reserved(files), maxSenders)
	}
	return newLimit(places, func(places int) {
		log.Warn("there are as many OTLP connections as there is room for, so quiet ones are closed, and their senders connect again; "+
			"raise ulimit -n, or put a Collector on each node", "connections", places, "ulimit", fileLimit())
	})
}

// ForReaders returns the limit of the viewer's listener.
func ForReaders(log *slog.Logger) *Limit {
	places := func() int { return min(reserved(fileLimit())/4, maxReaders) }
	return newLimit(places, func(places int) {
		log.Warn("there are as many connections to the viewer as there is room for, so quiet ones are closed", "connections", places)
	})
}

// reserved returns how many open files are kept from senders.
// The writer and each reader hold every part open, and 100 million spans are some 300 parts.
func reserved(files int) int { return max(files/8, min(files/2, 2048)) }

// fileLimit is the soft limit, which Go has raised to the hard one.
func fileLimit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return 1024 // the usual default
	}
	return int(min(limit.Cur, 1<<30))
}

func newLimit(places func() int, warn func(int)) *Limit {
	return &Limit{places: places, warn: warn, warnings: rate.Sometimes{Interval: warnPeriod}, began: time.Now(), open: map[*conn]struct{}{}}
}

// Listener returns a listener whose connections each take a place.
func (l *Limit) Listener(inner net.Listener) net.Listener {
	return &listener{Listener: inner, limit: l}
}

// admit gives c a place, if one is free or can be freed.
func (l *Limit) admit(c *conn) bool {
	places := max(l.places(), 1)
	l.mu.Lock()
	var quietest *conn
	full := len(l.open) >= places
	if full {
		quietest = l.quietest()
		delete(l.open, quietest)
	}
	admitted := len(l.open) < places
	if admitted {
		c.touch()
		l.open[c] = struct{}{}
	}
	l.mu.Unlock()
	due := false
	if full {
		l.warnings.Do(func() { due = true }) // Do holds a lock, and writing the warning can block.
	}
	if due {
		l.warn(places)
	}
	if quietest != nil {
		quietest.Close()
	}
	return admitted
}

// quietest returns the connection of a random few that has been quiet longest, or nil if they are all in use.
func (l *Limit) quietest() (found *conn) {
	before, seen := int64(time.Since(l.began)-minQuiet), 0
	for c := range l.open {
		if used := c.used.Load(); used <= before {
			found, before = c, used
		}
		seen++
		if seen == maxCompared {
			break
		}
	}
	return found
}

type listener struct {
	net.Listener
	limit  *Limit
	closed atomic.Bool
}

func (l *listener) Accept() (net.Conn, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: inner, limit: l.limit}
	for !l.limit.admit(c) {
		if l.closed.Load() {
			inner.Close()
			return nil, net.ErrClosed
		}
		time.Sleep(recheckPeriod)
	}
	return c, nil
}

func (l *listener) Close() error {
	l.closed.Store(true)
	return l.Listener.Close()
}

type conn struct {
	net.Conn
	limit *Limit
	// used is when bytes last passed, from the limit's beginning.
	used atomic.Int64
}

func (c *conn) touch() { c.used.Store(int64(time.Since(c.limit.began))) }

func (c *conn) Read(p []byte) (int, error) {
	defer c.touch()
	return c.Conn.Read(p)
}

func (c *conn) Write(p []byte) (int, error) {
	defer c.touch()
	return c.Conn.Write(p)
}

// CloseWrite lets net/http deliver a refusal before it hangs up.
func (c *conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}

func (c *conn) Close() error {
	c.limit.mu.Lock()
	delete(c.limit.open, c)
	c.limit.mu.Unlock()
	return c.Conn.Close()
}
