package main

import (
	"io"
	"strings"
	"testing"
)

func TestOnlyMeansTheSameForEveryJob(t *testing.T) {
	for job, small := range map[string][]string{"training": {"-ranks", "2", "-steps", "50"}, "rollouts": nil, "serving": nil} {
		var out strings.Builder
		err := run(t.Context(), append([]string{job, "-runs", "1", "-only", "^heal.hy$"}, small...), &out, io.Discard)
		if text := out.String(); err != nil || !strings.Contains(text, "healthy") || strings.Contains(text, "slow") || strings.Contains(text, "month") {
			t.Errorf("%s: %v\n%s", job, err, text)
		}
		if err := run(t.Context(), []string{job, "-only", "no such scenario"}, io.Discard, io.Discard); err == nil {
			t.Errorf("%s passed without running anything", job)
		}
	}
}
