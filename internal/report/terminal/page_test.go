package terminal

import (
	"strings"
	"testing"
)

func TestWrappingKeepsALengthOfTimeWhole(t *testing.T) {
	const sentence = "5 steps took 1.44 s, (74 µs each) or 49 min 22 s."
	for lead := width - len(sentence); lead < width; lead++ {
		var p page
		p.prose(0, strings.Repeat("x", lead)+" "+sentence)
		for _, whole := range []string{"1.44 s,", "(74 µs", "49 min 22 s."} {
			if !strings.Contains(p.String(), whole) {
				t.Errorf("%q is broken in:\n%s", whole, p.String())
			}
		}
		if got := strings.Join(strings.Fields(p.String())[1:], " "); got != sentence {
			t.Errorf("got %q", got)
		}
	}
}
