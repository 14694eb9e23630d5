package otlp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/steplens/steplens/internal/record"
)

// retryDelay is short because the Python exporter allows 10 s for all attempts.
const retryDelay = time.Second

// refusalKind is a kind of refusal, as its status in each protocol.
type refusalKind struct {
	http int
	grpc code.Code
}

var (
	badData     = refusalKind{http.StatusBadRequest, code.Code_INVALID_ARGUMENT}
	badFrame    = refusalKind{http.StatusBadRequest, code.Code_INTERNAL} // as gRPC's compression.md demands
	noToken     = refusalKind{http.StatusUnauthorized, code.Code_UNAUTHENTICATED}
	forbidden   = refusalKind{http.StatusForbidden, code.Code_PERMISSION_DENIED}
	noRoute     = refusalKind{http.StatusNotFound, code.Code_UNIMPLEMENTED}
	wrongMethod = refusalKind{http.StatusMethodNotAllowed, code.Code_UNIMPLEMENTED}
	tooLarge    = refusalKind{http.StatusRequestEntityTooLarge, code.Code_RESOURCE_EXHAUSTED}
	unsupported = refusalKind{http.StatusUnsupportedMediaType, code.Code_UNIMPLEMENTED}
	internal    = refusalKind{http.StatusInternalServerError, code.Code_INTERNAL}
	// Never 429, on which the Python exporter drops its batch.
	retryLater = refusalKind{http.StatusServiceUnavailable, code.Code_UNAVAILABLE}
)

// refusal is an error that says how to answer the sender.
type refusal struct {
	refusalKind
	message string
}

func (r *refusal) Error() string { return r.message }

func refuse(g refusalKind, format string, args ...any) *refusal {
	return &refusal{g, strings.ToValidUTF8(fmt.Sprintf(format, args...), "\uFFFD")}
}

var errTooLarge = refuse(tooLarge, "the request is over %d MiB, as sent or decompressed: export smaller batches", record.MaxRequestBytes>>20)

func asRefusal(err error) *refusal {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r
	}
	g := internal
	switch {
	case errors.Is(err, record.ErrMalformed), errors.Is(err, record.ErrTooDeep):
		g = badData
	case errors.Is(err, record.ErrTooLarge):
		g = tooLarge
	case errors.Is(err, record.ErrUnavailable), errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		g = retryLater
	}
	return refuse(g, "%v", err)
}

func (r *refusal) status() *status.Status {
	s := &status.Status{Code: int32(r.grpc), Message: r.message}
	var detail proto.Message
	switch r.refusalKind {
	case retryLater:
		detail = &errdetails.RetryInfo{RetryDelay: durationpb.New(retryDelay)}
	case badData:
		detail = &errdetails.BadRequest{FieldViolations: []*errdetails.BadRequest_FieldViolation{{Description: r.message}}}
	default:
		return s
	}
	if packed, err := anypb.New(detail); err == nil {
		s.Details = append(s.Details, packed)
	}
	return s
}
