package monitor

import (
	"encoding/json"
	"time"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/record"
)

// A ledger is the alerts that someone has been told of, as JSON. With it, a
// server that starts again repeats nothing, and still tells what was not delivered.

// entry is what the ledger has of an alert.
type entry struct {
	// Processes are some of its run's. Unlike the run's name, they stay the same when runs merge.
	Processes []record.ProcessID `json:"processes"`
	finding.Identity
	// Day is the last day on which it was seen.
	Day time.Time `json:"day"`
	// Began and Ended are the earliest and the latest times that its finding has had, by the job's clocks.
	Began time.Time `json:"began,omitzero"`
	Ended time.Time `json:"ended,omitzero"`
	// Told is its status as last told.
	Told status `json:"told,omitempty"`
}

// Delivered notes that the event has reached those whom it is for.
func (e Event) Delivered() {
	e.alert.told, e.alert.Told = true, statusOf(e.Finding.Ongoing)
}

// Ledger returns the ledger. It changes when something is told, and otherwise seldom.
func (t *Tracker) Ledger() ([]byte, error) {
	entries := []entry{}
	for _, a := range t.alerts {
		if !a.told {
			continue
		}
		stored := a.entry
		// An open alert's end moves with each round, which would have the ledger saved each time.
		if stored.Told == open {
			stored.Ended = time.Time{}
		}
		entries = append(entries, stored)
	}
	return json.Marshal(entries)
}

// Restore adds the alerts of a ledger, or none if it is damaged.
func (t *Tracker) Restore(ledger []byte) error {
	var entries []entry
	if err := json.Unmarshal(ledger, &entries); err != nil {
		return err
	}
	for _, stored := range entries {
		t.alerts = append(t.alerts, &alert{entry: stored, status: stored.Told, told: true})
	}
	return nil
}
