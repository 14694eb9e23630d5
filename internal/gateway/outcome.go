package gateway

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/steplens/steplens/rollout"
)

// An outcome is what a harness posts about a rollout.
type outcome struct {
	Status rollout.Status `json:"status"`
	Reward *float64       `json:"reward"`
	Error  string         `json:"error"`
	Start  time.Time      `json:"start"`
	End    time.Time      `json:"end"`
}

// maxOutcomeBytes leaves room for a traceback.
const maxOutcomeBytes = 64 << 10

var statuses = []rollout.Status{rollout.Completed, rollout.Failed, rollout.Aborted, rollout.Expired, rollout.Filtered}

// serveOutcome ends a rollout, or amends one that has made no call since it ended.
func (s *sessions) serveOutcome(w http.ResponseWriter, r *http.Request, id identity) {
	o, bad := readOutcome(w, r)
	if bad != nil {
		bad.write(w)
		return
	}
	calls, start := s.takeCalls(&id)
	ctx := id.enter(r.Context())
	if calls > 0 || !o.Start.IsZero() {
		start, end := cmp.Or(o.Start, start), cmp.Or(o.End, time.Now())
		_, root := rollout.Start(ctx, id.rollout, rollout.WithStartTime(start))
		o.describe(root)
		// The harness may have another clock.
		root.EndAt(slices.MaxFunc([]time.Time{start, end}, time.Time.Compare), nil)
	} else {
		rollout.Amend(ctx, o.describe)
	}
	writeJSON(w, http.StatusOK, map[string]any{"id": id.rollout, "calls": calls})
}

func readOutcome(w http.ResponseWriter, r *http.Request) (o outcome, _ *problem) {
	const example = `{"status": "completed", "reward": 1}`
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		return o, problemf(http.StatusMethodNotAllowed, "invalid_request", "POST an outcome such as %s here, or add /v1 for a base URL", example)
	}
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxOutcomeBytes))
	decoder.DisallowUnknownFields()
	switch err := decoder.Decode(&o); {
	case errors.As(err, new(*http.MaxBytesError)):
		return o, problemf(http.StatusRequestEntityTooLarge, "too_large", "an outcome may have %d KiB at most", maxOutcomeBytes>>10)
	case err != nil:
		return o, badRequestf("want an outcome such as %s, which may also have error, start and end: %v", example, err)
	case decoder.More():
		return o, badRequestf("want one outcome, and nothing after it")
	case o.Status != "" && !slices.Contains(statuses, o.Status):
		return o, badRequestf("the status must be one of %v, not %.40q", statuses, o.Status)
	case !o.End.IsZero() && o.End.Before(o.Start):
		return o, badRequestf("the end is before the start")
	case o.Status == "" && o.Error != "":
		o.Status = rollout.Failed
	}
	return o, nil
}

func (o *outcome) describe(span *rollout.Span) {
	if o.Status != "" {
		span.SetStatus(o.Status)
	}
	if o.Reward != nil {
		span.SetReward(*o.Reward)
	}
	if o.Error != "" {
		span.SetAttributes(attribute.String("error.message", o.Error))
	}
}
