package otlp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/otlpjson"
)

// protocol is what differs between OTLP/gRPC and OTLP/HTTP.
type protocol interface {
	// read checks the request's line and headers, and reads its body.
	read(*http.Request, *lease) (payload, error)
	accept(http.ResponseWriter, record.Signal, record.Outcome)
	refuse(http.ResponseWriter, *http.Request, *refusal)
}

// payload is a request's body as it arrived.
type payload struct {
	signal  record.Signal
	body    []byte
	inflate inflater // nil if not compressed
	isJSON  bool
	// warning is for the sender of a request that is taken.
	warning string
}

// maxDecoding bounds the requests being inflated or translated at once, whose
// working memory, such as a zstd window of up to 64 MiB, the budget cannot see.
const maxDecoding = 2

// maxStoring bounds the requests that are being stored at once. That many already share one sync. With thousands more, each
// would time out after its work was done, and be sent again.
const maxStoring = 1024

type receiver struct {
	sink    record.Sink
	tokens  []string
	proxy   *url.URL
	check   func(*http.Request) error
	log     *slog.Logger
	observe func(int, record.Signal, record.Outcome)
	budget  budget
	uploads uploads
	limits  limits
	// decoding counts requests, and storing their weights.
	decoding, storing *semaphore.Weighted
	gate              gate
}

func newReceiver(cfg Config, lim limits, log *slog.Logger) *receiver {
	if cfg.Observe == nil {
		cfg.Observe = func(int, record.Signal, record.Outcome) {}
	}
	return &receiver{
		observe:  cfg.Observe,
		sink:     cfg.Sink,
		tokens:   cfg.Tokens,
		proxy:    cfg.Proxy,
		check:    cfg.Check,
		log:      log,
		budget:   budget{limit: lim.heldBytes},
		uploads:  uploads{stall: lim.stall, began: map[*http.ResponseController]time.Time{}},
		limits:   lim,
		decoding: semaphore.NewWeighted(maxDecoding),
		storing:  semaphore.NewWeighted(lim.storingBytes),
		gate:     gate{drained: make(chan struct{})},
	}
}

func (rc *receiver) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var proto protocol = newHTTP(r)
	if r.ProtoMajor == 2 && strings.HasPrefix(r.Header.Get("Content-Type"), grpcType) {
		proto = grpcProtocol{}
	}
	signal, outcome, err := rc.receive(w, r, proto)
	if err != nil {
		refused := asRefusal(err)
		rc.log.Warn("refused an OTLP request: "+strings.ToLower(http.StatusText(refused.http)), "from", r.RemoteAddr, "cause", refused.message)
		rc.observe(refused.http, signal, record.Outcome{})
		proto.refuse(w, r, refused)
		return
	}
	if outcome.Reason != "" {
		rc.log.Warn("rejected part of an OTLP request",
			"from", r.RemoteAddr, "signal", signal.String(), "records", outcome.Rejected, "cause", outcome.Reason)
	}
	outcome.Reason = strings.ToValidUTF8(outcome.Reason, "\uFFFD")
	rc.observe(http.StatusOK, signal, outcome)
	proto.accept(w, signal, outcome)
}

func (rc *receiver) receive(w http.ResponseWriter, r *http.Request, proto protocol) (signal record.Signal, outcome record.Outcome, err error) {
	_, isGRPC := proto.(grpcProtocol)
	if err := rc.admit(r, isGRPC); err != nil {
		return signal, outcome, err
	}
	if !rc.gate.enter() {
		return signal, outcome, refuse(retryLater, "the server is shutting down")
	}
	defer rc.gate.leave()
	held := lease{budget: &rc.budget}
	defer held.release()

	p, err := rc.read(w, r, proto, &held)
	if err == nil && len(p.body) > 0 && (p.inflate != nil || p.isJSON) {
		err = rc.decode(r.Context(), &p, &held)
	}
	if err == nil && len(p.body) > 0 {
		outcome, err = rc.store(r.Context(), record.Request{Signal: p.signal, Proto: p.body})
	}
	if errors.Is(err, errBusy) {
		rc.uploads.cutStalled()
	}
	outcome.Reason = cmp.Or(outcome.Reason, p.warning)
	return p.signal, outcome, err
}

func (rc *receiver) read(w http.ResponseWriter, r *http.Request, proto protocol, held *lease) (payload, error) {
	defer rc.uploads.begin(w)()
	return proto.read(r, held)
}

// acquire acquires a share of a semaphore. It gives up early enough for the sender to retry.
func (rc *receiver) acquire(ctx context.Context, limit *semaphore.Weighted, share int64) error {
	if limit.TryAcquire(share) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, rc.limits.queueWait)
	defer cancel()
	if limit.Acquire(ctx, share) != nil {
		return refuse(retryLater, "requests arrive faster than the server can unpack and store them: retry shortly")
	}
	return nil
}

func (rc *receiver) store(ctx context.Context, request record.Request) (record.Outcome, error) {
	weight := min(max(weigh(request), rc.limits.storingBytes/maxStoring), rc.limits.storingBytes) // The heaviest are stored one at a time.
	if err := rc.acquire(ctx, rc.storing, weight); err != nil {
		return record.Outcome{}, err
	}
	defer rc.storing.Release(weight)
	return rc.sink.Ingest(ctx, request)
}

// decode turns a payload's body into plain protobuf.
func (rc *receiver) decode(ctx context.Context, p *payload, held *lease) (err error) {
	if err := rc.acquire(ctx, rc.decoding, 1); err != nil {
		return err
	}
	defer rc.decoding.Release(1)
	if p.inflate != nil {
		p.body, err = p.inflate(p.body, held)
		if err != nil {
			return err
		}
	}
	if !p.isJSON {
		return nil
	}
	size := len(p.body)
	if err := held.charge(size); err != nil {
		return err
	}
	if err := p.translate(); err != nil {
		return err
	}
	if len(p.body) > record.MaxRequestBytes {
		return errTooLarge
	}
	return held.charge(max(0, cap(p.body)-size))
}

// translate converts a JSON body as the specification says. If that finds no records, it searches the body as it would a
// file, so that a request in a wrapper is not acknowledged and then dropped.
func (p *payload) translate() error {
	if proto, hasOthers := otlpjson.RequestToProto(p.signal, p.body); len(proto) > 0 {
		p.body = proto
		if hasOthers {
			p.warning = fmt.Sprintf("only the body's %s were taken: send each other signal to its own route", p.signal)
		}
		return nil
	}
	requests, err := otlpjson.ToProto(p.body)
	p.body = nil
	for _, request := range requests {
		switch {
		case request.Signal == p.signal:
			p.body = request.Proto
		case len(request.Proto) > 0:
			return refuse(badData, "the body holds %s, which belong at /v1/%[1]s", request.Signal)
		}
	}
	return err
}

// appendResponse encodes an Export*ServiceResponse, which in protobuf is the
// same for every signal.
func appendResponse(b []byte, outcome record.Outcome) []byte {
	if outcome.Rejected == 0 && outcome.Reason == "" {
		return b
	}
	partial := protowire.AppendVarint(protowire.AppendTag(nil, 1, protowire.VarintType), uint64(outcome.Rejected))
	partial = protowire.AppendString(protowire.AppendTag(partial, 2, protowire.BytesType), outcome.Reason)
	return protowire.AppendBytes(protowire.AppendTag(b, 1, protowire.BytesType), partial)
}

// asInterrupted turns a failure to read a body into a refusal that the sender retries, since its data may be sound.
func asInterrupted(err error) error {
	if err == nil || asRefusal(err).refusalKind != internal {
		return err
	}
	return refuse(retryLater, "the request stalled, or did not arrive whole: %v", err)
}
