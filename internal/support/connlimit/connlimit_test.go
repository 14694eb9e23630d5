package connlimit

import (
	"errors"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

// crowd always has another client, which sends without end.
type crowd struct{ net.Listener }

func (crowd) Accept() (net.Conn, error) { return &client{}, nil }
func (crowd) Close() error              { return nil }

type client struct {
	net.Conn
	closed bool
}

func (*client) Read(p []byte) (int, error) { return len(p), nil }

func (c *client) Close() error {
	c.closed = true
	return nil
}

func TestTheQuietestGivesWayButNotAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		warnings, began := 0, time.Now()
		listener := newLimit(func() int { return 2 }, func(int) { warnings++ }).Listener(crowd{})
		accept := func() net.Conn {
			c, err := listener.Accept()
			if err != nil {
				t.Fatal(err)
			}
			return c
		}
		isClosed := func(c net.Conn) bool { return c.(*conn).Conn.(*client).closed }

		accept().Close()
		busy, quiet := accept(), accept()
		if waited := time.Since(began); waited > 0 || warnings > 0 {
			t.Errorf("within the limit: a wait of %v, and %d warnings", waited, warnings)
		}
		time.Sleep(minQuiet / 2)
		_, _ = busy.Read(nil)
		accept()
		if waited := time.Since(began); waited != minQuiet || warnings != 1 || isClosed(busy) || !isClosed(quiet) {
			t.Errorf("after %v and %d warnings, closed: the busy one %v, the quiet one %v", waited, warnings, isClosed(busy), isClosed(quiet))
		}

		time.AfterFunc(time.Millisecond, func() { listener.Close() })
		if _, err := listener.Accept(); !errors.Is(err, net.ErrClosed) {
			t.Errorf("closing while it waits gives %v", err)
		}
	})
}
