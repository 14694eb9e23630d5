package e2e

import (
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/steplens/steplens/internal/testkit"
)

func TestViewerSaysWhyAServerIsSlow(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	// view opens the findings of a capture's only run.
	view := func(r reader, capture string, flags ...string) {
		data := r.TempDir()
		testkit.Run(r.T, "import", "--data", data, captureFolder(capture))
		server := testkit.ServeData(r.T, data, flags...)
		r.open(server.UI + "/#/findings?run=" + server.Report(r.T).ID)
	}

	read(t, b, "metrics alone give estimates, the load and the capacity", func(r reader) {
		view(r, "why-metrics-sweep", "--slo", "ttft=0.5s")
		r.see("[data-kind=queueing]", "--max-num-seqs")
		r.see(".headlines", "Met the limits≈")
		r.see("[data-kind=queueing] canvas", "")
		r.wantNothingMissing()
		r.click("nav a", "serving")
		for _, title := range []string{"Running and waiting", "KV cache use", "Capacity"} {
			r.see("main", title)
		}
		r.see("main", "With a queue, one served 8.8")
		r.wantNothingMissing()
	})

	read(t, b, "a request is drawn in its parts", func(r reader) {
		view(r, "why-prefill-decode")
		r.click("nav a", "serving")
		r.press("[data-picture=scatter] canvas", kb.ArrowRight+kb.Enter)
		r.see(".span", "Where the request's time went")
		r.want(`[...document.querySelectorAll("i.part")].map((part) => part.title.split(":")[0]).join()`, "queue,prefill,KV transfer,decode")
	})

	read(t, b, "cancelled requests are counted and drawn", func(r reader) {
		view(r, "why-gateway-timeouts")
		r.see(".headlines", "Cancelled113")
		r.see("[data-kind=abandoned]", "113 were cancelled")
		r.press("[data-kind=abandoned] [data-picture=scatter] canvas", kb.ArrowRight)
		r.see(".tooltip", "Cancelled after")
		r.wantNothingMissing()
	})

	read(t, b, "time before the engine leads to its trace", func(r reader) {
		view(r, "why-time-before-engine")
		r.click("[data-kind=front_end] a", "Open a trace")
		r.see("i.part[title^='front end']", "")
	})
}
