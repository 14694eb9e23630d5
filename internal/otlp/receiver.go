package otlp

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/steplens/steplens/internal/otlpjson"
	"github.com/steplens/steplens/internal/record"
)

// protocol is what differs between OTLP/gRPC and OTLP/HTTP.
type protocol interface {
	// read checks the request's line and headers, and reads its body.
	read(*http.Request, *lease) (payload, error)
	accept(http.ResponseWriter, record.Signal, record.Outcome)
	refuse(http.ResponseWriter, *refusal)
}

// payload is a request's body as it arrived.
type payload struct {
	signal  record.Signal
	body    []byte
	inflate inflater // nil if not compressed
	isJSON  bool
}

// maxDecoding bounds the requests being inflated or translated at once, whose
// working memory, such as a zstd window of up to 64 MiB, the budget cannot see.
const maxDecoding = 2

type receiver struct {
	sink     record.Sink
	token    string
	log      *slog.Logger
	observe  func(int, record.Signal, record.Outcome)
	budget   budget
	decoding chan struct{}
	gate     gate
}

func newReceiver(cfg Config, lim limits, log *slog.Logger) *receiver {
	if cfg.Observe == nil {
		cfg.Observe = func(int, record.Signal, record.Outcome) {}
	}
	return &receiver{
		observe:  cfg.Observe,
		sink:     cfg.Sink,
		token:    cfg.Token,
		log:      log,
		budget:   budget{limit: lim.heldBytes},
		decoding: make(chan struct{}, maxDecoding),
		gate:     gate{drained: make(chan struct{})},
	}
}

func (rc *receiver) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var proto protocol = newHTTP(r)
	if r.ProtoMajor == 2 && strings.HasPrefix(r.Header.Get("Content-Type"), grpcType) {
		proto = grpcProtocol{}
	}
	signal, outcome, err := rc.receive(r, proto)
	if err != nil {
		refused := asRefusal(err)
		rc.log.Warn("refused an OTLP request: "+strings.ToLower(http.StatusText(refused.http)), "from", r.RemoteAddr, "cause", refused.message)
		rc.observe(refused.http, signal, record.Outcome{})
		proto.refuse(w, refused)
		return
	}
	if outcome.Rejected > 0 {
		rc.log.Warn("rejected part of an OTLP request", "from", r.RemoteAddr, "signal", signal.String(), "records", outcome.Rejected, "cause", outcome.Reason)
	}
	outcome.Reason = strings.ToValidUTF8(outcome.Reason, "\uFFFD")
	rc.observe(http.StatusOK, signal, outcome)
	proto.accept(w, signal, outcome)
}

func (rc *receiver) receive(r *http.Request, proto protocol) (signal record.Signal, outcome record.Outcome, err error) {
	if !hasToken(r, rc.token) {
		return signal, outcome, refuse(noToken, `the token is missing or wrong: set OTEL_EXPORTER_OTLP_HEADERS="authorization=Bearer%%20TOKEN"`)
	}
	if !rc.gate.enter() {
		return signal, outcome, refuse(retryLater, "the server is shutting down")
	}
	defer rc.gate.leave()
	held := lease{budget: &rc.budget}
	defer held.release()

	p, err := proto.read(r, &held)
	if err == nil && len(p.body) > 0 && (p.inflate != nil || p.isJSON) {
		p.body, err = rc.decode(r.Context(), p, &held)
	}
	if err == nil && len(p.body) > 0 {
		outcome, err = rc.sink.Ingest(r.Context(), record.Request{Signal: p.signal, Proto: p.body})
	}
	return p.signal, outcome, err
}

// decode turns a payload into plain protobuf.
func (rc *receiver) decode(ctx context.Context, p payload, held *lease) (body []byte, err error) {
	select {
	case rc.decoding <- struct{}{}:
		defer func() { <-rc.decoding }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if p.inflate != nil {
		if p.body, err = p.inflate(p.body, held); err != nil {
			return nil, err
		}
	}
	if !p.isJSON {
		return p.body, nil
	}
	if err := held.charge(len(p.body)); err != nil {
		return nil, err
	}
	requests, err := otlpjson.ToProto(p.body)
	if err != nil {
		return nil, err
	}
	for _, request := range requests {
		switch {
		case request.Signal == p.signal:
			body = request.Proto
		case len(request.Proto) > 0:
			return nil, refuse(badData, "the body holds %s, which belong at /v1/%[1]s", request.Signal)
		}
	}
	if len(body) > record.MaxRequestBytes {
		return nil, errTooLarge
	}
	return body, held.charge(max(0, cap(body)-len(p.body)))
}

// appendResponse encodes an Export*ServiceResponse, which in protobuf is the
// same for every signal.
func appendResponse(b []byte, outcome record.Outcome) []byte {
	if outcome.Rejected == 0 {
		return b
	}
	partial := protowire.AppendVarint(protowire.AppendTag(nil, 1, protowire.VarintType), uint64(outcome.Rejected))
	partial = protowire.AppendString(protowire.AppendTag(partial, 2, protowire.BytesType), outcome.Reason)
	return protowire.AppendBytes(protowire.AppendTag(b, 1, protowire.BytesType), partial)
}

// brokenOff is for a body that stopped arriving, which says nothing against its data.
func brokenOff(err error) error {
	if err == nil || asRefusal(err).ground != internal {
		return err
	}
	return fmt.Errorf("%w: the request did not arrive whole: %w", record.ErrUnavailable, err)
}
