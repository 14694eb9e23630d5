package record

import (
	"context"
	"errors"
	"fmt"
)

// Why a request was not taken. Match with errors.Is.
var (
	ErrMalformed = errors.New("not valid OTLP protobuf")
	ErrTooDeep   = fmt.Errorf("messages nest more than %d deep; flatten the attribute or log body", MaxDepth)
	ErrTooLarge  = fmt.Errorf("the request is over %d MiB; send smaller batches", MaxRequestBytes>>20)
	// ErrUnavailable means that nothing is wrong with the request: send it again later.
	ErrUnavailable = errors.New("the store cannot take data now")
)

// Outcome says what became of a request's records.
type Outcome struct {
	Added    int
	Repeated int    // already stored
	Rejected int    // unusable, and not stored
	Reason   string // why the first was rejected
}

// Sink takes requests. It is safe for concurrent use.
type Sink interface {
	// Ingest returns once the request is stored. It does not retain the request's bytes.
	Ingest(ctx context.Context, request Request) (Outcome, error)
}
