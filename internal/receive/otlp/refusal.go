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

// ground is one reason to refuse a request, as each protocol states it.
type ground struct {
	http int
	grpc code.Code
}

var (
	badData     = ground{http.StatusBadRequest, code.Code_INVALID_ARGUMENT}
	badFrame    = ground{http.StatusBadRequest, code.Code_INTERNAL} // as gRPC's compression.md demands
	noToken     = ground{http.StatusUnauthorized, code.Code_UNAUTHENTICATED}
	forbidden   = ground{http.StatusForbidden, code.Code_PERMISSION_DENIED}
	noRoute     = ground{http.StatusNotFound, code.Code_UNIMPLEMENTED}
	wrongMethod = ground{http.StatusMethodNotAllowed, code.Code_UNIMPLEMENTED}
	tooLarge    = ground{http.StatusRequestEntityTooLarge, code.Code_RESOURCE_EXHAUSTED}
	unsupported = ground{http.StatusUnsupportedMediaType, code.Code_UNIMPLEMENTED}
	internal    = ground{http.StatusInternalServerError, code.Code_INTERNAL}
	// Never 429, on which the Python exporter drops its batch.
	retryLater = ground{http.StatusServiceUnavailable, code.Code_UNAVAILABLE}
)

// refusal is an error with its place in the protocols.
type refusal struct {
	ground
	message string
}

func (r *refusal) Error() string { return r.message }

func refuse(g ground, format string, args ...any) *refusal {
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
	switch r.ground {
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
