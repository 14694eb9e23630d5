package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/steplens/steplens/internal/forward"
	"github.com/steplens/steplens/internal/receive/ingest"
	"github.com/steplens/steplens/internal/receive/tap"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/server/live"
	"github.com/steplens/steplens/internal/server/metrics"
	"github.com/steplens/steplens/internal/server/monitor"
	"github.com/steplens/steplens/internal/server/summarizer"
	"github.com/steplens/steplens/internal/server/webhook"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/support/words"
)

// lastForwardTime is for forwarding at shutdown. That happens while the store is compacted, so it adds nothing to the wait.
const lastForwardTime = compactTime

// sizeTime bounds the wait for the store's size. /metrics must answer while the store does not, since that is how people learn of it.
const sizeTime = 2 * time.Second

// outletFlags say where a server sends things. They are plain strings, since a
// flag's own error would repeat the value, which may be a secret.
type outletFlags struct {
	forward, authority, certificate, key string
	headers                              []string
	webhook                              string
}

func addOutletFlags(command *cobra.Command) *outletFlags {
	f := &outletFlags{}
	flags := command.Flags()
	flags.StringVar(&f.forward, "forward", "", "pass all telemetry on to the OTLP back end at `URL`: http(s)://HOST:4318 or grpc(s)://HOST:4317")
	flags.StringArrayVar(&f.headers, "forward-header", nil,
		"send it this header, as `NAME=VALUE`; $STEPLENS_FORWARD_HEADERS keeps secrets out of process listings")
	flags.StringVar(&f.authority, "forward-ca", "", "trust the PEM certificates in `FILE` for it, in place of the system's")
	flags.StringVar(&f.certificate, "forward-cert", "", "show it the PEM client certificate in `FILE`")
	flags.StringVar(&f.key, "forward-key", "", "that certificate's PEM key, in `FILE`")
	flags.StringVar(&f.webhook, "webhook", "",
		"post findings as they open and resolve to this Slack-style `URL`; $STEPLENS_WEBHOOK keeps it out of process listings")
	return f
}

func (f *outletFlags) remote() (remote forward.Remote, err error) {
	remote.URL = f.forward
	// The variable has the form of OTEL_EXPORTER_OTLP_HEADERS.
	for pair := range strings.SplitSeq(os.Getenv("STEPLENS_FORWARD_HEADERS"), ",") {
		pair, err = url.PathUnescape(strings.TrimSpace(pair))
		if err != nil {
			return remote, misusef("STEPLENS_FORWARD_HEADERS has a stray %%; write it as %%25")
		}
		if pair != "" {
			remote.Headers = append(remote.Headers, pair)
		}
	}
	remote.Headers = append(remote.Headers, f.headers...)
	if f.authority+f.certificate+f.key == "" {
		return remote, nil
	}
	remote.TLS = &tls.Config{MinVersion: tls.VersionTLS12}
	if (f.certificate == "") != (f.key == "") {
		return remote, misusef("--forward-cert and --forward-key go together")
	}
	if f.certificate != "" {
		certificate, err := tls.LoadX509KeyPair(f.certificate, f.key)
		if err != nil {
			return remote, fmt.Errorf("read --forward-cert and --forward-key: %w", err)
		}
		remote.TLS.Certificates = []tls.Certificate{certificate}
	}
	if f.authority != "" {
		pem, err := os.ReadFile(f.authority)
		if err != nil {
			return remote, fmt.Errorf("read --forward-ca: %w", err)
		}
		remote.TLS.RootCAs = x509.NewCertPool()
		if !remote.TLS.RootCAs.AppendCertsFromPEM(pem) {
			return remote, fmt.Errorf("--forward-ca: %s has no PEM certificate", f.authority)
		}
	}
	return remote, nil
}

// outlets are the ways out of a server: /metrics, the webhook and forwarding.
type outlets struct {
	app *app
	// relay and notifier are nil if they are off.
	relay      *forward.Relay
	notifier   *webhook.Notifier
	watcher    *monitor.Watcher
	exporter   *metrics.Exporter
	summarizer *summarizer.Summarizer
}

// openOutlets checks the flags before anything else is opened. The result must be closed.
func (s *server) openOutlets() (*outlets, error) {
	o := &outlets{app: s.app}
	f := s.outletFlags
	if address := strings.TrimSpace(cmp.Or(f.webhook, os.Getenv("STEPLENS_WEBHOOK"))); address != "" {
		shared, err := s.store(s.data)
		if err != nil {
			return nil, err
		}
		o.notifier, err = webhook.New(webhook.Config{URL: address, Store: shared, Viewer: s.uiURL.String(), Log: s.logger()})
		if err != nil {
			return nil, misusef("--webhook or STEPLENS_WEBHOOK: %w", err)
		}
	}
	if f.forward == "" {
		if len(f.headers) > 0 || f.authority+f.certificate+f.key != "" {
			return nil, misusef("--forward-header, --forward-ca, --forward-cert and --forward-key need --forward")
		}
		return o, nil
	}
	remote, err := f.remote()
	if err != nil {
		return nil, err
	}
	o.relay, err = forward.NewRelay(remote, func(err error) { s.notef("warning: forwarding: %v", err) })
	if err != nil {
		return nil, misusef("--forward: %w", err)
	}
	if host, port := o.relay.HostPort(); s.grpc.answersAt(host, port) || s.http.answersAt(host, port) {
		o.close()
		return nil, misusef("--forward: %s is this server's own address; give that of another back end", o.relay)
	}
	return o, nil
}

// answersAt reports whether a host and port are plainly the flag's own, without a DNS look-up.
// A loop that it misses does no harm, since only new records are forwarded.
func (f *addressFlag) answersAt(host, port string) bool {
	ownHost, ownPort, err := net.SplitHostPort(f.address)
	if number, _ := strconv.Atoi(port); err != nil || number == 0 || ownPort != port {
		return false
	}
	here := []string{"", "0.0.0.0", "127.0.0.1", "localhost"}
	return host == ownHost || slices.Contains(here, host) && slices.Contains(here, ownHost)
}

// attach makes the parts that need the store's data.
func (o *outlets) attach(s store.Store, data *live.Data) {
	o.watcher = monitor.New(data, o.app.logger())
	o.summarizer = summarizer.New(s, data, o.app.logger())
	name, _, _ := strings.Cut(version(), " ")
	config := metrics.Config{
		Version: name, Dialect: data.Dialect, Look: o.watcher.StateWithRecent,
		StoreBytes: func() (int64, error) {
			ctx, cancel := context.WithTimeout(context.Background(), sizeTime)
			defer cancel()
			return s.Size(ctx)
		},
	}
	if o.relay != nil {
		config.Forward = o.relay.Counts
		o.app.notef("forwarding to %s", o.relay)
	}
	if o.notifier != nil {
		config.Webhook = o.notifier.Counts
		o.app.notef("posting findings to the webhook")
	}
	o.exporter = metrics.New(config)
}

// arrival is the way by which records reach a server.
type arrival int

const (
	fromNetwork arrival = iota
	fromFiles
	fromScrapes
)

// tapped returns a store that also passes each new record to the outlets.
func (o *outlets) tapped(writer tap.Store, from arrival) ingest.Store {
	return &tap.Tap{Store: writer, Count: o.exporter.CountRecords, New: func(ctx context.Context, b *record.Block) {
		o.summarizer.Hear(b.Process)
		if from != fromFiles {
			o.watcher.Hear(b.Process)
		}
		// Prometheus can scrape those servers itself, so their metrics are left out of /metrics.
		if b.Signal == record.Metrics && from != fromScrapes {
			o.exporter.AddPoints(b, from == fromNetwork)
		}
		if o.relay == nil {
			return
		}
		o.relay.Add(b)
		if from == fromFiles {
			o.relay.Pace(ctx, b.Signal)
		}
	}}
}

// run summarises what arrives, and watches the live runs, until ctx ends.
func (o *outlets) run(ctx context.Context) {
	var running sync.WaitGroup
	if o.notifier != nil {
		running.Go(func() { o.notifier.Run(ctx, o.watcher.State) })
	}
	running.Go(func() { o.summarizer.Run(ctx) })
	o.watcher.Run(ctx)
	running.Wait()
}

// close forwards what it still can, and says what was not delivered.
func (o *outlets) close() {
	if o.relay == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), lastForwardTime)
	defer cancel()
	o.relay.Close(ctx)
	for signal, noun := range recordNouns {
		c := o.relay.Counts(record.Signal(signal))
		if lost := c.Refused + c.Dropped + c.Waiting; lost > 0 {
			o.app.notef("warning: %s not forwarded: %s refused, %s dropped from a full queue, %s still waiting; steplens export has them all",
				words.Count(lost, noun), words.Number(c.Refused), words.Number(c.Dropped), words.Number(c.Waiting))
		}
	}
}

var recordNouns = [...]string{record.Traces: "span", record.Metrics: "metric point", record.Logs: "log record"}

// closeBeside closes the outlets at the same time as it calls other, and returns the error of other.
func (o *outlets) closeBeside(other func() error) error {
	var closing sync.WaitGroup
	defer closing.Wait()
	closing.Go(o.close)
	return other()
}
