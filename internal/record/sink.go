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

// Small messages can be many, and each costs memory. These limits are far
// above real use: the Collector's batches hold 8,192 records.
const (
	maxRecords   = 1 << 20
	maxProcesses = 1 << 16
	// maxGroups counts resources and scopes, and each metric twice, however empty they are.
	maxGroups     = 1 << 20
	maxScopeBytes = 64 << 10
)

// tooLarge matches ErrTooLarge, and has a more exact message.
type tooLarge string

func (e tooLarge) Error() string { return string(e) }

func (tooLarge) Is(target error) bool { return target == ErrTooLarge }

const (
	errTooManyRecords   = tooLarge("the request has over 1,048,576 records; send smaller batches")
	errTooManyProcesses = tooLarge("the request has over 65,536 resources; send smaller batches")
	errTooManyGroups    = tooLarge("the request has over 1,048,576 scopes, or half as many metrics; send smaller batches")
	errScopeTooLarge    = tooLarge("a scope or a metric's description is over 64 KiB, or all of them over 64 MiB; shorten them")
)

// Outcome says what became of a request's records.
type Outcome struct {
	Added    int    // repeats of stored records included
	Rejected int    // unusable, and not stored
	Reason   string // why the first was rejected
}

// Sink takes requests. It is safe for concurrent use.
type Sink interface {
	// Ingest returns once the request is stored. It does not retain the request's bytes.
	Ingest(ctx context.Context, request Request) (Outcome, error)
}
