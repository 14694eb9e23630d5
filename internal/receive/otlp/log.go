package otlp

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// logInterval spaces out lines with one message: thousands of ranks tend to
// make the same mistake at once, and again every few seconds.
const logInterval = 30 * time.Second

// throttle is a log handler that passes each message once in logInterval. Messages must come from a fixed set.
type throttle struct {
	slog.Handler
	byMessage sync.Map
}

func (t *throttle) Handle(ctx context.Context, r slog.Record) (err error) {
	limiter, _ := t.byMessage.LoadOrStore(r.Message, &rate.Sometimes{Interval: logInterval})
	limiter.(*rate.Sometimes).Do(func() { err = t.Handler.Handle(ctx, r) })
	return err
}

// connectionFaults gives net/http's varied complaints one message to be throttled by.
type connectionFaults struct{ slog.Handler }

func (c connectionFaults) Handle(ctx context.Context, r slog.Record) error {
	r.AddAttrs(slog.String("cause", r.Message))
	r.Message = "an OTLP connection failed"
	return c.Handler.Handle(ctx, r)
}

// plainListener explains a common mistake that would leave no trace: a gRPC
// exporter whose endpoint lacks "http://" speaks TLS.
type plainListener struct {
	net.Listener
	log *slog.Logger
}

func (l plainListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if tcp, ok := conn.(*net.TCPConn); ok {
		return &plainConn{TCPConn: tcp, log: l.log}, err
	}
	return conn, err
}

type plainConn struct {
	*net.TCPConn
	log     *slog.Logger
	started bool
}

func (c *plainConn) Read(p []byte) (int, error) {
	const tlsHandshake = 0x16
	n, err := c.TCPConn.Read(p)
	if !c.started && n > 0 {
		c.started = true
		if p[0] == tlsHandshake {
			c.log.Warn("an exporter tried TLS, which is off here: start its endpoint with http://", "from", c.RemoteAddr().String())
		}
	}
	return n, err
}
