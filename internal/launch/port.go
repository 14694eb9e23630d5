package launch

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"

	"github.com/steplens/steplens/internal/receive/otlp"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/support/access"
)

// keyHeader carries the port's key. It is not Authorization, which a job may need for a back end of its own.
const keyHeader = "steplens-key"

var errNotFromJob = errors.New("this port takes only the telemetry of the job that steplens run started; " +
	"a process that it did not start must send the job's OTEL_EXPORTER_OTLP_HEADERS")

// port receives the job's telemetry. Every user of the node can reach a loopback port, and what arrives
// may go on to a team's server under the launcher's token. So it takes only requests that have the key from
// the job's environment. An exporter may be given other headers, so it also takes those of the job's own processes.
type port struct {
	endpoint, key string
	sink          record.Sink
	tree          *processTree
	server        *otlp.Server
	// spanRequests counts the requests with spans, which are the only sign of progress in a job without the hook.
	spanRequests atomic.Int64
}

func (p *port) open(config Config) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	p.endpoint, p.key, p.sink = "http://"+listener.Addr().String(), rand.Text(), config.Sink
	own := listener.Addr().(*net.TCPAddr).AddrPort()
	p.server = otlp.Serve(otlp.Config{Sink: p, HTTP: listener, Log: config.Log, Check: func(r *http.Request) error {
		peer, _ := netip.ParseAddrPort(r.RemoteAddr) // net/http wrote it.
		if access.Matches(r.Header.Get(keyHeader), p.key) || access.HasToken(r, p.key) || p.tree.hasConnection(peer, own) {
			return nil
		}
		return errNotFromJob
	}})
	return nil
}

func (p *port) close() {
	if p.server != nil {
		withSendTimeout(p.server.Shutdown)
	}
}

// Ingest implements record.Sink.
func (p *port) Ingest(ctx context.Context, request record.Request) (record.Outcome, error) {
	if request.Signal == record.Traces && len(request.Proto) > 0 {
		p.spanRequests.Add(1)
	}
	return p.sink.Ingest(ctx, maskErrors(request))
}
