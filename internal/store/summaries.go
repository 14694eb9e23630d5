package store

import (
	"context"
	"time"

	"github.com/steplens/steplens/internal/record"
)

// Summary is what package summary made of one process's records in one interval. A store does not look inside it.
type Summary struct {
	Process record.ProcessID
	// Kind says what it is for, and Recipe which build and dialect made it. Both are lower-case letters and digits.
	Kind, Recipe string
	record.Interval
	// Records counts those that it was made from.
	Records int64
	// Head and Body are nil until they are loaded. A reader can often do without the body.
	Head, Body []byte
}

// UnusedRecipeAge is the age from which the summaries of one recipe make way for those of another. Until
// then both are kept, so that a server and a user with different dialects do not keep undoing each other's work.
const UnusedRecipeAge = 24 * time.Hour

// Summaries is a cache beside the records. It is not a part of any snapshot, so it may be ahead of one,
// and it may lose or damage what it is given. Writer.Remove removes the summaries of the records that it removes.
type Summaries interface {
	// ListSummaries returns some processes' summaries, without their heads and bodies.
	ListSummaries(ctx context.Context, kind, recipe string, processes []record.ProcessID) ([]*Summary, error)
	// LoadSummaries loads the heads of listed summaries, and the bodies of some.
	// One that has gone meanwhile stays as it is.
	LoadSummaries(ctx context.Context, summaries []*Summary, withBody func(*Summary) bool) error
	// SaveSummaries adds some summaries of one kind and recipe, and drops others. It needs no Writer, but fails without the right to write.
	SaveSummaries(ctx context.Context, made, dropped []*Summary) error
}
