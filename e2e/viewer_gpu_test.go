package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/steplens/steplens/internal/testkit"
	"github.com/steplens/steplens/internal/testkit/sim/gpusim"
)

func TestViewerShowsAGPUsSplitAndItsStreams(t *testing.T) {
	t.Parallel()
	slowHost := func(rank, _ int) float64 { return map[bool]float64{false: 0.02, true: 2}[rank == 1] }
	traces, _ := gpusim.Job{Ranks: 3, Steps: 3, Launch: slowHost, Wire: 80, Name: "<b>volta_sgemm</b>", ReadsLoss: true}.Traces()
	dir := t.TempDir()
	for rank, trace := range traces {
		if err := os.WriteFile(filepath.Join(dir, fmt.Sprintf("rank%d.json", rank)), []byte(trace), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	b, server := startBrowser(t), testkit.Serve(t, dir)

	read(t, b, "each finding has its picture", func(r reader) {
		r.open(server.UI)
		r.click(".runs a", "profile-")
		for kind, shown := range map[string]string{
			"host_bound": "in step 11, on rank 1", "communication": "all_reduce", "precision": "<b>volta_sgemm</b>",
		} {
			r.text(fmt.Sprintf(`location.hash += "&finding=%s"`, kind))
			r.see("[data-kind="+kind+"] .figure", shown)
			r.see(".gpu tr", "late launches")
			r.wantNothingMissing()
		}
	})

	read(t, b, "the host's lane is above the streams, for any rank and step", func(r reader) {
		r.open(server.UI)
		r.click(".runs a", "profile-")
		r.click(".tabs a", "training")
		const canvas = "[data-picture=lanes] canvas"
		r.press(canvas, kb.ArrowRight)
		r.see(".tooltip", "on host, from 0 s")
		r.press(canvas, kb.ArrowDown+kb.ArrowDown)
		r.see(".tooltip", "on stream ")
		r.press("[data-picture=lanes] input", kb.End+kb.Backspace+"2"+kb.Enter)
		r.see("[data-picture=lanes] h3", "on rank 2")
		r.click(`[aria-label="Next profiled step"]`, "")
		r.see("[data-picture=lanes] h3", "in step 12, on rank 2")
	})
}
