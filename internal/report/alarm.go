package report

import (
	"context"
	"fmt"
	"time"

	"github.com/steplens/steplens/internal/analysis/training"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/steps"
)

// alarmTime is how much of a run's end is read whole. The rest is judged by its summaries' heads.
const alarmTime = time.Minute

// Alarm identifies the ongoing hangs and crashes of a run, and is empty if there are none. When it changes, the whole report is
// worth making at once.
type Alarm string

// CheckAlarm returns a run's Alarm. It reads only the heads of older summaries, so it is cheap enough to call often.
func CheckAlarm(ctx context.Context, source record.Source, run *runs.Run, d *dialect.Dialect) (Alarm, error) {
	table, err := steps.Reduce(ctx, source, run, d, runs.Filter{Since: Summarize(run).End.Add(-alarmTime)})
	if table == nil || err != nil {
		return "", err
	}
	var alarm Alarm
	for _, f := range training.FindStops(table) {
		if f.Ongoing {
			alarm += Alarm(fmt.Sprintln(f.Kind, f.Subject()))
		}
	}
	return alarm, nil
}
