package e2e

import (
	"fmt"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/steplens/steplens/internal/testkit"
)

func TestViewerShowsAWholeRLStep(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	server := testkit.Serve(t, capturePaths("hook-rl-gateway-slow", "hook-rl-verl", "hook-rl-async")...)

	read(t, b, "the lanes lead from the trainer to a rollout", func(r reader) {
		r.open(server.UI)
		r.click(".runs a", "hook-rl-gateway-slow")
		const canvas = "[data-picture=rl-step] canvas"
		r.see("[data-picture=rl-step] h3", "The whole of step 2")
		r.click(".tabs a", "rollouts")
		r.text(`location.hash += "&step=2"`)
		r.see("[data-picture=rl-step] h3", "The whole of step 2")
		r.click(`[aria-label="Next whole step"]`, "")
		r.see("[data-picture=rl-step] h3", "The whole of step 3")
		r.press(canvas, kb.ArrowRight)
		r.see(".tooltip", "of trainer")
		r.press(canvas, kb.ArrowDown)
		r.see(".tooltip", "of rollout 3-")
		r.press(canvas, kb.Enter)
		r.see("main", "llm_request")
	})

	read(t, b, "the new findings have pictures", func(r reader) {
		for run, kind := range map[string]string{"hook-rl-verl": "weight_sync", "hook-rl-async": "idle_side"} {
			r.open(server.UI)
			r.click(".runs a", run)
			r.see("[data-kind="+kind+"]", "")
			r.text(fmt.Sprintf(`location.hash += "&finding=%s"`, kind))
			r.see("[data-kind="+kind+"] [data-picture=rl-step] canvas", "")
			r.see("main", "The trainer waited for rollouts in")
			r.wantNothingMissing()
		}
	})
}
