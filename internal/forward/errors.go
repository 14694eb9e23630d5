package forward

import (
	"errors"
	"fmt"
	"time"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/record"
)

// ErrRefused marks a request that must not be sent again, because it would be refused again.
var ErrRefused = errors.New("refused")

// busyError is a failure that says how long to wait.
type busyError struct {
	error
	wait time.Duration
}

// partialError means that the server took a request, but rejected some of its records or sent a warning. It is not retried.
type partialError struct {
	error
	rejected int64
}

func (*partialError) Is(target error) bool { return target == ErrRefused }

// readSuccess returns a *partialError if an Export*ServiceResponse rejects records or has a warning. The responses of all
// signals are encoded alike, so the one for traces reads them all.
func readSuccess(server fmt.Stringer, signal record.Signal, body []byte) error {
	var reply collectorpb.ExportTraceServiceResponse
	// Some servers answer in JSON or plain text, and their status alone says that they took it.
	if proto.Unmarshal(body, &reply) != nil {
		reply.Reset()
	}
	switch partial := reply.PartialSuccess; {
	case partial.GetRejectedSpans() > 0:
		err := fmt.Errorf("%s rejected %d records of %s: %.200q", server, partial.RejectedSpans, signal, partial.ErrorMessage)
		return &partialError{err, partial.RejectedSpans}
	case partial.GetErrorMessage() != "":
		return &partialError{error: fmt.Errorf("%s took the %s, and warns: %.200q", server, signal, partial.ErrorMessage)}
	}
	return nil
}
