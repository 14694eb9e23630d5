package forward

import (
	"errors"
	"fmt"
	"time"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/record"
)

// ErrRefused marks a request that it is no use to send again.
var ErrRefused = errors.New("refused")

// busyError is a failure that says how long to wait.
type busyError struct {
	error
	wait time.Duration
}

// partialError is a success for all but some records, if any, which must not be sent again.
type partialError struct {
	error
	rejected int64
}

func (*partialError) Is(target error) bool { return target == ErrRefused }

// readSuccess returns an error if an Export*ServiceResponse rejects records, or warns. Each signal's has one wire form.
func readSuccess(server fmt.Stringer, signal record.Signal, body []byte) error {
	var reply collectorpb.ExportTraceServiceResponse
	// Some servers answer in JSON or plain text, and their status alone says that they took it.
	if proto.Unmarshal(body, &reply) != nil {
		reply.Reset()
	}
	switch partial := reply.PartialSuccess; {
	case partial.GetRejectedSpans() > 0:
		return &partialError{fmt.Errorf("%s rejected %d records of %s: %.200q", server, partial.RejectedSpans, signal, partial.ErrorMessage), partial.RejectedSpans}
	case partial.GetErrorMessage() != "":
		return &partialError{error: fmt.Errorf("%s took the %s, and warns: %.200q", server, signal, partial.ErrorMessage)}
	}
	return nil
}
