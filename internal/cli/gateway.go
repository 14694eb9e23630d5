package cli

import (
	"context"
	"crypto/tls"
	"net/url"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"go.opentelemetry.io/otel"
	"golang.org/x/time/rate"

	"github.com/steplens/steplens/internal/gateway"
	"github.com/steplens/steplens/internal/support/headroom"
	"github.com/steplens/steplens/internal/support/words"
	"github.com/steplens/steplens/telemetry"
)

// gatewayFlags are the gateway command's settings.
type gatewayFlags struct {
	listen   *addressFlag
	security *security
	servers  serverFlags
	drain    time.Duration
	config   gateway.Config
}

func (a *app) gatewayCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "gateway [flags] (--upstream URL... | --prefill URL... --decode URL...)",
		Short: "Trace the calls to OpenAI-compatible model servers, as a proxy",
		Long: `Pass calls on to OpenAI-compatible model servers, and export a span for each.
Anthropic's /v1/messages and SGLang's /generate are traced too.
The spans go to a steplens serve on this host, or to OTEL_EXPORTER_OTLP_ENDPOINT.

To join an agent's calls into one rollout, give it the base URL
http://ADDR/rollouts/ID/v1 or http://ADDR/rollouts/ID/step/N/group/G/v1, or the
header Steplens-Rollout. End the rollout by posting {"status": "completed",
"reward": 1} to http://ADDR/rollouts/ID.

With --token, clients give that as their API key, and the servers get
$STEPLENS_UPSTREAM_KEY. $STEPLENS_WORKER_KEY is the internal_request_auth_key of
TensorRT-LLM's prefill and decode servers.`,
	}
	f := &gatewayFlags{listen: addAddressFlag(command, "listen", "127.0.0.1:4400", ""), security: addSecurityFlags(command)}
	flags := command.Flags()
	flags.Lookup("listen").Usage = "where to take calls"
	f.servers = serverFlags{args: flags.Args, urls: map[string][]string{}}
	f.servers.add(command, "upstream", "a model server's root `URL`, without /v1; repeat it for replicas")
	f.servers.add(command, "prefill", "the `URL` of a TensorRT-LLM context server; may be repeated")
	f.servers.add(command, "decode", "the `URL` of a TensorRT-LLM generation server; may be repeated")
	flags.BoolVar(&f.config.IncludeUsage, "include-usage", false, "ask for the token counts of streams, unseen by clients that did not")
	flags.BoolVar(&f.config.RecordContent, "record-content", false, "put prompts and answers on the spans")
	flags.StringVar(&f.config.RolloutHeader, "rollout-header", "", "also take a rollout's id from the header `NAME`")
	flags.DurationVar(&f.drain, "drain", 20*time.Second, "how long calls may go on after a signal to stop")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if err := f.check(); err != nil {
			return err
		}
		return a.runGateway(command.Context(), f)
	}
	return command
}

// serverFlags are the flags that take URLs. Each also takes the arguments that follow it, as in --prefill A B --decode C.
type serverFlags struct {
	// args returns the arguments that have been parsed so far, of which taken belong to a flag.
	args  func() []string
	taken int
	// last is the name of the latest flag, and urls has the values of each. Those under "" came before any flag.
	last string
	urls map[string][]string
}

// take gives the new arguments to the flag before them.
func (s *serverFlags) take() {
	s.urls[s.last] = append(s.urls[s.last], s.args()[s.taken:]...)
	s.taken = len(s.args())
}

func (s *serverFlags) add(command *cobra.Command, name, usage string) {
	command.Flags().Func(name, usage, func(list string) error {
		s.take()
		s.urls[name] = append(s.urls[name], strings.Split(list, ",")...)
		s.last = name
		return nil
	})
}

func (f *gatewayFlags) check() (err error) {
	f.servers.take()
	parse := func(flag string) []*url.URL {
		urls, bad := gateway.ParseURLs(f.servers.urls[flag])
		if bad != nil {
			err = misusef("--%s: %v", flag, bad)
		}
		return urls
	}
	c := &f.config
	c.Upstreams, c.Prefill, c.Decode = parse("upstream"), parse("prefill"), parse("decode")
	switch {
	case err != nil:
		return err
	case len(f.servers.urls[""]) > 0:
		return misusef("put --upstream, --prefill or --decode before the URLs")
	case (c.Upstreams == nil) == (c.Prefill == nil) || (c.Prefill == nil) != (c.Decode == nil):
		return misusef("gateway takes either --upstream URL, or both --prefill URL and --decode URL")
	case f.listen.address == addressOff:
		return misusef("--listen cannot be off")
	case f.drain < 0:
		return misusef("--drain cannot be negative")
	}
	return nil
}

func (a *app) runGateway(ctx context.Context, f *gatewayFlags) error {
	if err := f.security.load(); err != nil {
		return err
	}
	token := f.security.token
	if err := f.security.checkExposure(f.listen, token != ""); err != nil {
		return err
	}
	c := f.config
	c.Token = token
	c.Log = a.logger()
	c.UpstreamKey = strings.TrimSpace(os.Getenv("STEPLENS_UPSTREAM_KEY"))
	c.WorkerKey = os.Getenv("STEPLENS_WORKER_KEY")
	if c.UpstreamKey != "" && token == "" {
		return misusef("STEPLENS_UPSTREAM_KEY needs --token, or anyone who reaches the gateway could spend that key")
	}
	listener, err := f.listen.listen()
	if err != nil {
		return err
	}
	defer listener.Close()
	// A report needs every call, whichever traces the callers keep.
	c.PassSampling = strings.TrimSpace(os.Getenv("OTEL_TRACES_SAMPLER")) == ""
	if c.PassSampling {
		os.Setenv("OTEL_TRACES_SAMPLER", "always_on")
	}
	tel, err := a.setUpGatewayTelemetry(ctx, c.RecordContent)
	if err != nil {
		return err
	}
	a.announce("gateway", listener, f.security, token != "")
	if f.security.tls != nil {
		listener = tls.NewListener(listener, f.security.tls)
	}
	s := gateway.Serve(listener, c)
	keepMemoryLow()
	select {
	case <-ctx.Done():
	case err = <-s.Failed():
	}
	a.drainGateway(s, f.drain)
	_ = tel.Shutdown(ctx) // Any loss is reported below.
	if lost := tel.Dropped().Spans; lost > 0 {
		a.notef("warning: %s could not be exported", words.Count(int64(lost), "span"))
	}
	return err
}

// drainGateway lets the calls in flight finish, until the limit or a further signal.
func (a *app) drainGateway(s *gateway.Server, limit time.Duration) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if busy := s.Busy(); busy > 0 {
		a.notef("waiting up to %v for %s; interrupt again to stop now", limit, words.Count(busy, "call"))
	}
	if cutOff := s.Shutdown(ctx); cutOff > 0 {
		a.notef("warning: cut off %s", words.Count(cutOff, "call"))
	}
}

// setUpGatewayTelemetry switches telemetry on, unless the environment says otherwise.
func (a *app) setUpGatewayTelemetry(ctx context.Context, withContent bool) (*telemetry.Telemetry, error) {
	// Metrics would only repeat the spans, for a fifth more of the cost.
	defaults := []telemetry.Option{telemetry.WithEnabled(true), telemetry.WithMetrics(false), telemetry.WithServiceName("steplens-gateway")}
	elsewhere := false
	for _, signal := range []string{"", "TRACES_", "METRICS_", "LOGS_"} {
		elsewhere = elsewhere || os.Getenv("OTEL_EXPORTER_OTLP_"+signal+"ENDPOINT") != ""
	}
	// A server on this host has read the same variables.
	if token := sendingToken(); token != "" && !elsewhere {
		defaults = append(defaults, telemetry.WithHeaders(map[string]string{"authorization": "Bearer " + token}))
	}
	if withContent {
		// Such spans are up to a hundred times as large, and collectors take 4 MiB at once.
		for name, value := range map[string]string{"OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "16", "OTEL_BSP_MAX_QUEUE_SIZE": "2048"} {
			if os.Getenv(name) == "" {
				os.Setenv(name, value)
			}
		}
	}
	warnings := rate.Sometimes{Interval: time.Minute}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		warnings.Do(func() {
			a.notef("warning: calls are served, but telemetry is being lost; start steplens serve, or check OTEL_EXPORTER_OTLP_ENDPOINT (%v)", err)
		})
	}))
	tel, err := telemetry.Setup(ctx, telemetry.AsService(), telemetry.WithDefaults(defaults...))
	if err == nil && !tel.Exporting() {
		a.notef("warning: nothing is traced, since STEPLENS_ENABLED, NEMO_LENS_ENABLED or OTEL_SDK_DISABLED switches telemetry off")
	}
	return tel, err
}

// keepMemoryLow leaves the process under 256 MiB with 2,000 streams. The runtime's own variables win.
func keepMemoryLow() {
	setDefaultGCPercent(1000) // Each call leaves garbage, and little stays.
	headroom.Keep(176 << 20)
}
