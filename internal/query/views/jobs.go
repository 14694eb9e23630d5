package views

import (
	"context"
	"math"
	"strings"

	rolloutlist "github.com/steplens/steplens/internal/analysis/rollouts"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/requests"
	"github.com/steplens/steplens/internal/summary/rollouts"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/unknown"
)

var stepsTable = Table{
	Name: "steps",
	Columns: []Column{
		{"run", Text}, {"rank", Integer}, {"host", Text}, {"step", Integer},
		{"start_time", Instant}, {"duration_seconds", Number}, {"self_seconds", JSON}, {"signals", JSON},
	},
	rows: func(ctx context.Context, in runInput, emit func(...any) error) error {
		table, err := steps.ReduceWithSignals(ctx, in.Source, in.Run, in.Dialect, runs.Filter{})
		if table == nil || err != nil {
			return err
		}
		self := map[string]float32{}
		for _, w := range table.Workers {
			for i, step := range w.Steps {
				clear(self)
				for _, column := range w.Columns {
					if column.Name != steps.Untraced && column.Seconds[i] > 0 {
						self[column.Name] += column.Seconds[i]
					}
				}
				err := emit(count(w.Rank), text(w.Host), step.Number, instant(step.Start), steps.Seconds(step.End-step.Start),
					jsonText(self), signalsOf(w, i))
				if err != nil {
					return err
				}
			}
		}
		return nil
	},
}

// signalsOf returns a step's signals as JSON, with null for a value that was not finite.
func signalsOf(w *steps.Worker, step int) string {
	signals := map[string]any{}
	for name, values := range w.Signals {
		if value := float64(values[step]); math.IsInf(value, 0) {
			signals[name] = nil
		} else if !unknown.Is(value) {
			signals[name] = values[step]
		}
	}
	return jsonText(signals)
}

var rolloutsTable = Table{
	Name: "rollouts",
	Columns: []Column{
		{"run", Text}, {"id", Text}, {"step", Integer}, {"group_id", Text}, {"task", Text}, {"status", Text},
		{"start_time", Instant}, {"duration_seconds", Number}, {"attempts", Integer}, {"reward", Number}, {"worker", Text},
		{"input_tokens", Integer}, {"output_tokens", Integer}, {"finish_reason", Text}, {"staleness", Integer},
		{"error", Text}, {"error_stage", Text}, {"self_seconds", JSON},
	},
	rows: func(ctx context.Context, in runInput, emit func(...any) error) error {
		table, err := rollouts.Reduce(ctx, in.Source, in.Run, in.Dialect, runs.Filter{})
		if err != nil {
			return err
		}
		for r := range rolloutlist.List(table) {
			self := map[string]float32{}
			for _, visit := range r.Path {
				self[visit.Stage] = visit.SelfSeconds
			}
			var reward any
			if r.Reward != nil {
				reward = number(*r.Reward)
			}
			err := emit(r.ID, optional(r.Step), text(r.Group), text(r.Task), r.Status,
				r.Start, optional(r.Seconds), count(max(r.Attempts, 1)), reward, text(strings.Join(r.Workers, ",")),
				optional(r.InputTokens), optional(r.OutputTokens), text(r.FinishReason), optional(r.Staleness),
				text(r.Error), text(r.ErrorStage), jsonText(self))
			if err != nil {
				return err
			}
		}
		return nil
	},
}

// aboveZero returns nil for zero, which in these fields means that there is no such time.
func aboveZero(seconds float32) any {
	if seconds == 0 {
		return nil
	}
	return number(seconds)
}

var requestsTable = Table{
	Name: "requests",
	Columns: []Column{
		{"run", Text}, {"start_time", Instant}, {"model", Text}, {"replica", Text},
		{"ttft_seconds", Number}, {"tpot_seconds", Number}, {"e2e_seconds", Number}, {"queue_seconds", Number}, {"kv_transfer_seconds", Number},
		{"input_tokens", Integer}, {"output_tokens", Integer}, {"finish_reason", Text}, {"error", Text}, {"rollout", Text}, {"step", Integer},
		{"cached_tokens", Integer}, {"cut_off_seconds", Number}, {"longest_gap_seconds", Number},
	},
	rows: func(ctx context.Context, in runInput, emit func(...any) error) error {
		table, err := requests.Reduce(ctx, in.Source, in.Run, in.Dialect, runs.Filter{})
		if table == nil || err != nil {
			return err
		}
		attempts, err := rollouts.Reduce(ctx, in.Source, in.Run, in.Dialect, runs.Filter{})
		if err != nil {
			return err
		}
		index := rollouts.NewIndex(attempts)
		for _, r := range table.Requests {
			var rollout, step any
			if a := index.Find(r.Rollout, r.Trace, r.Arrival); a != nil {
				rollout, step = text(attempts.Text(a.ID)), count(a.Step)
			}
			err := emit(instant(r.Arrival), text(table.Models[r.Model]), text(table.Replicas[r.Replica].Name),
				number(r.TTFT), number(r.TPOT), number(r.E2E), number(r.Queue), number(r.KVTransfer),
				count(r.InputTokens), count(r.OutputTokens), text(table.Finishes[r.Finish]), text(table.Errors[r.Error]), rollout, step,
				count(r.CachedTokens), aboveZero(r.CutOff), aboveZero(r.Gap))
			if err != nil {
				return err
			}
		}
		return nil
	},
}
