package cli

import (
	"fmt"
	"math"
	"net"
	"testing"

	"github.com/steplens/steplens/internal/analysis/serving"
)

func FuzzFlags(f *testing.F) {
	for _, text := range []string{"20-59", "20-", "-7", "latest", "+10m", "2026-03-10 14:00", "-2562047h", "5%", "[::1]:4317", "ttft=500ms,e2e=1h"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var steps, sameSteps stepsFlag
		if steps.Set(text) == nil && steps.steps != nil {
			first, last := max(steps.steps[0], 0), min(steps.steps[1], 1e18-1)
			if err := sameSteps.Set(fmt.Sprint(first, "-", last)); err != nil || sameSteps.steps[0] != first || sameSteps.steps[1] != last {
				t.Errorf("--steps %q gives %v (%v)", text, steps.steps, err)
			}
		}
		// Filters compare Unix nanoseconds, which must not wrap round.
		var at instantFlag
		wraps := at.Set(text) == nil && !at.instant.IsZero() && math.Abs(float64(at.instant.UnixNano()/1e9-at.instant.Unix())) > 1
		if wraps || at.intoRun < 0 {
			t.Errorf("--since %q gives %+v", text, at)
		}
		var share, sameShare percentage
		if share.Set(text) == nil && (sameShare.Set(share.String()+"%") != nil || sameShare != share) {
			t.Errorf("%q gives %v, and then %v", text, share, sameShare)
		}
		if address := new(addressFlag); address.Set(text) == nil && address.address != addressOff {
			if _, _, err := net.SplitHostPort(address.address); err != nil {
				t.Errorf("the address %q is taken: %v", text, err)
			}
		}
		var limits, sameLimits serving.Objectives
		if limits.Set(text) == nil && (sameLimits.Set(limits.String()) != nil || sameLimits != limits) {
			t.Errorf("--slo %q gives %v, and then %v", text, limits, sameLimits)
		}
	})
}
