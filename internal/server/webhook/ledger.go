package webhook

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/steplens/steplens/internal/server/monitor"
	"github.com/steplens/steplens/internal/store"
)

const (
	ledgerName = "webhook.json"
	// A save may go on for maxSaveTime after the server stops or loses this duty, so that the next does not post the same again.
	maxSaveTime = 3 * time.Second
)

var delays = monitor.Delays{
	// Ranks flush their spans every 5 s, each in its own time, so for that long a run may be only partly stored.
	Urgent: 10 * time.Second, Quiet: 10 * time.Second,
	Growing: time.Minute, Resolve: time.Minute,
}

// ledger is a tracker whose record of what was posted is kept in the store.
type ledger struct {
	*monitor.Tracker
	notes store.Notes
	saved []byte
}

// readLedger reads the stored ledger. With an error, it still returns an empty one.
func readLedger(ctx context.Context, notes store.Notes) (*ledger, error) {
	l := &ledger{Tracker: monitor.NewTracker(delays), notes: notes}
	stored, err := notes.ReadNote(ctx, ledgerName)
	if stored != nil && err == nil {
		err = l.Restore(stored)
	}
	l.saved, _ = l.Ledger() // If that fails, so does the first save.
	if err != nil {
		return l, fmt.Errorf("read %s: %w", ledgerName, err)
	}
	return l, nil
}

// save replaces the note, if it has changed.
func (l *ledger) save(ctx context.Context) error {
	text, err := l.Ledger()
	if err != nil || bytes.Equal(text, l.saved) {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), maxSaveTime)
	defer cancel()
	if err := l.notes.WriteNote(ctx, ledgerName, text); err != nil {
		return err
	}
	l.saved = text
	return nil
}
