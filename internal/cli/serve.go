package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/steplens/steplens/internal/analysis/serving"
	"github.com/steplens/steplens/internal/receive/ingest"
	"github.com/steplens/steplens/internal/receive/otlp"
	"github.com/steplens/steplens/internal/receive/scrape"
	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record/keyvalue"
	"github.com/steplens/steplens/internal/server/jaeger"
	"github.com/steplens/steplens/internal/server/live"
	"github.com/steplens/steplens/internal/server/retention"
	"github.com/steplens/steplens/internal/server/web"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/support/access"
	"github.com/steplens/steplens/internal/support/words"
)

const (
	// drainTime is how long requests in flight get to finish, before compactTime begins.
	drainTime = 3 * time.Second
	// followPeriod is how often files are looked at; the Collector flushes as often.
	followPeriod = time.Second
)

// server is the serve command's settings and state.
type server struct {
	*app
	data           *dataFlags
	security       *security
	grpc, http, ui *addressFlag
	uiURL          urlFlag
	retain         retention.Policy
	outletFlags    *outletFlags
	objectives     serving.Objectives

	outlets *outlets
	// scraper may be nil.
	scraper *scrape.Scraper
	ready   atomic.Bool
}

func (a *app) serveCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "serve [flags] [PATH...]",
		Short: "Receive telemetry over OTLP and keep it",
		Long: `Receive traces, metrics and logs over OTLP/gRPC and OTLP/HTTP, and keep them.
Whatever is acknowledged is on disk. Other commands can use the same data meanwhile.

Files and folders are read before the server is ready, and then followed as they grow.`,
	}
	s := &server{
		app: a, data: addDataFlags(command), security: addSecurityFlags(command), outletFlags: addOutletFlags(command),
		grpc: addAddressFlag(command, "otlp-grpc", "127.0.0.1:4317", "where to receive OTLP/gRPC"),
		http: addAddressFlag(command, "otlp-http", "127.0.0.1:4318", "where to receive OTLP/HTTP"),
		ui:   addAddressFlag(command, "ui", "127.0.0.1:16686", "where to serve the viewer"),
	}
	command.Flags().StringVar(&s.security.writeToken, "write-token", "",
		"also take telemetry with this `TOKEN`, which cannot read; or set $STEPLENS_WRITE_TOKEN")
	command.Flags().Var(&s.uiURL, "ui-url", "where a proxy shows the viewer, such as https://hub.example.com/steplens/")
	command.Flags().Var(&s.retain, "retain", "remove telemetry older than an age, beyond a size, or both: 30d,50GB")
	command.Flags().Var(&s.objectives, "slo", "judge requests by these limits, such as ttft=500ms,tpot=50ms,e2e=10s")
	scraping := addScrapeFlags(command)
	scrapeRun := command.Flags().String("scrape-run", "", "put the scraped metrics in the run with this `ID`, if several serve at once")
	command.RunE = func(command *cobra.Command, paths []string) (err error) {
		s.scraper, paths, err = scraping.scraper(paths)
		if err != nil {
			return err
		}
		if *scrapeRun != "" && s.scraper == nil {
			return misusef("--scrape-run needs --scrape")
		}
		if *scrapeRun != "" {
			s.scraper.Attributes = append(s.scraper.Attributes, keyvalue.Of("steplens.run.id", *scrapeRun))
		}
		if err := s.loadSecurity(); err != nil {
			return err
		}
		s.outlets, err = s.openOutlets()
		if err != nil {
			return err
		}
		writer, err := a.openWriter(command.Context(), s.data, store.Options{Server: true})
		if err != nil {
			s.outlets.close()
			return err
		}
		return errors.Join(s.serve(command.Context(), writer, paths), s.outlets.closeBeside(func() error { return closeWriter(writer) }))
	}
	return command
}

// endpoint is one of a server's listeners.
type endpoint struct {
	name    string
	address *addressFlag
	// guarded says that it requires a token.
	guarded bool
}

func (s *server) endpoints() [3]endpoint {
	writesGuarded := len(s.security.writingTokens()) > 0
	return [...]endpoint{{"OTLP/gRPC", s.grpc, writesGuarded}, {"OTLP/HTTP", s.http, writesGuarded}, {"UI", s.ui, s.security.token != ""}}
}

func (s *server) loadSecurity() error {
	err := cmp.Or(s.security.load(), s.security.loadWriteToken())
	for _, e := range s.endpoints() {
		err = cmp.Or(err, s.security.checkExposure(e.address, e.guarded))
	}
	return err
}

// serve runs until ctx ends or a listener fails.
func (s *server) serve(ctx context.Context, writer store.Writer, paths []string) error {
	var listeners [3]net.Listener
	for i, e := range s.endpoints() {
		listener, err := e.address.listen()
		if err != nil {
			return err
		}
		listeners[i] = listener
		if listener != nil {
			defer listener.Close()
			s.announce(e.name, listener, s.security, e.guarded)
		}
	}
	grpcListener, httpListener, uiListener := listeners[0], listeners[1], listeners[2]
	data := live.Open(s.opened, s.data.dialect)
	defer data.Close()
	data.Objectives = s.objectives
	s.outlets.attach(s.opened, data)
	receiver := otlp.Serve(otlp.Config{
		Sink: ingest.FromNetwork(s.outlets.tapped(writer, fromNetwork)), Observe: s.outlets.exporter.CountRequest,
		GRPC: grpcListener, HTTP: httpListener, Tokens: s.security.writingTokens(), Proxy: s.uiURL.url, TLS: s.security.tls, Log: s.logger(),
	})
	ui := web.NewServer(web.Config{
		Data: data, Token: s.security.token, Ready: s.ready.Load, Jaeger: jaeger.Handler(data.Records), Metrics: s.outlets.exporter,
		Loopback: access.OnLoopback(uiListener), URL: s.uiURL.url,
		Receivers: web.Receivers{GRPC: s.security.urlOf(grpcListener), HTTP: s.security.urlOf(httpListener)}, DataFlag: s.dataFlag(),
	}, s.logger())

	ctx, stop := context.WithCancel(ctx)
	failed := make(chan error, 2)
	var running sync.WaitGroup
	if uiListener != nil {
		running.Go(func() { failed <- ui.Serve(uiListener, s.security.tls) })
	}
	running.Go(func() { failed <- s.follow(ctx, writer, paths) })
	running.Go(func() { s.outlets.run(ctx) })
	if s.scraper != nil {
		// Scrapes do not wait for the disk: the metrics are cumulative, so the next scrape makes up for one that a crash loses.
		s.scraper.Sink = ingest.FromFiles(s.outlets.tapped(writer, fromScrapes))
		s.scraper.Log = s.logger()
		s.notef("scraping %s every %s", words.Count(len(s.scraper.Targets), "target"), s.scraper.Period)
		running.Go(func() { s.scraper.Run(ctx) })
		running.Go(func() { syncEvery(ctx, writer, followPeriod) })
	}
	if s.retain != (retention.Policy{}) {
		enforcer := &retention.Enforcer{Policy: s.retain, Store: s.opened, Writer: writer, Dialect: s.data.dialect, Log: s.logger()}
		running.Go(func() { enforcer.Run(ctx) })
	}

	var err error
	select {
	case err = <-failed:
	case err = <-receiver.Failed():
	}
	stop()
	s.ready.Store(false)
	draining, cancel := context.WithTimeout(context.Background(), drainTime)
	defer cancel()
	if receiver.Shutdown(draining) != nil {
		s.notef("warning: some requests were cut off unanswered, so their senders will retry them")
	}
	ui.Close()
	running.Wait()
	return err
}

var safeInShell = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// dataFlag returns the flag that makes a command in any shell and folder use the server's data. A store's URL lacks its credentials.
func (s *server) dataFlag() string {
	if s.data.defaultDir != "" {
		return ""
	}
	flag, place := "--store", s.opened.String()
	if !strings.Contains(place, "://") {
		flag = "--data"
		if absolute, err := filepath.Abs(place); err == nil {
			place = absolute
		}
	}
	if !safeInShell.MatchString(place) {
		place = "'" + strings.ReplaceAll(place, "'", `'\''`) + "'"
	}
	return flag + " " + place
}

// syncEvery syncs the writer, so that readers see records whose senders did not wait for that. A failure shows at the next write.
func syncEvery(ctx context.Context, writer store.Writer, period time.Duration) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(period):
			_ = writer.Sync(ctx)
		}
	}
}

// follow reads the paths, makes the server ready, and then reads what they gain until ctx ends.
func (s *server) follow(ctx context.Context, writer store.Writer, paths []string) error {
	if len(paths) == 0 {
		s.noteUnreadInput()
	}
	progress := s.newProgressLine()
	follower := tracefile.NewFollower(paths, ingest.FromFiles(s.outlets.tapped(writer, fromFiles)), s.fileOptions(progress))
	poll := func() (tracefile.Summary, error) {
		if len(paths) == 0 {
			return tracefile.Summary{}, nil
		}
		summary, err := follower.Poll(ctx)
		progress.clear()
		if err == nil {
			err = writer.Sync(ctx)
		}
		if ctx.Err() != nil {
			err = nil // Stopping is no failure.
		}
		return summary, err
	}

	summary, err := poll()
	if err != nil || ctx.Err() != nil {
		return err
	}
	progress.w = io.Discard
	if len(paths) > 0 {
		s.notef("following %s, with telemetry in %s so far", words.List(paths), words.Count(summary.Files, "file"))
	}
	s.notef("ready; data is kept in %s", s.opened)
	s.ready.Store(true)

	failing := false
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(followPeriod):
		}
		_, err := poll()
		if err != nil && !failing {
			s.notef("warning: %v; will keep trying", err)
		}
		failing = err != nil
	}
}
