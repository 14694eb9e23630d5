package report_test

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/report"
)

func TestTheAlarmIsRaisedByEachHangAndCrashAndByNothingElse(t *testing.T) {
	raised := 0
	for _, dir := range captures(t) {
		source, all := loadCapture(t, dir)
		for _, run := range all {
			whole, err := report.Build(t.Context(), source, run, report.Options{Dialect: dialect.Builtin()})
			alarm, alarmErr := report.CheckAlarm(t.Context(), source, run, dialect.Builtin())
			if err != nil || alarmErr != nil {
				t.Fatal(err, alarmErr)
			}
			stopped := slices.ContainsFunc(whole.Findings, func(f finding.Finding) bool { return f.Ongoing && f.Kind.Urgent() })
			if stopped != (alarm != "") {
				t.Errorf("%s: the alarm is %q, and the findings are %+v", filepath.Base(dir), alarm, whole.Findings)
			}
			if stopped {
				raised++
			}
		}
	}
	if raised == 0 {
		t.Error("no capture has a hang or a crash")
	}
}
