package e2e

import (
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/testkit"
)

func TestViewerSearchAndLogLinks(t *testing.T) {
	type attributes = recordtest.Attributes
	b, server := startBrowser(t), testkit.Serve(t)

	mixed := attributes{"run.id": "mixed", "host.name": "node-b"}
	sendTo(t, server,
		recordtest.Spans(mixed,
			recordtest.Span{Trace: 1, ID: 1, Name: "forward", End: 3 * time.Minute, Attributes: attributes{"dl.rank": 2, "flag": true}},
			recordtest.Span{Trace: 1, ID: 2, Name: "judger.run", End: time.Second, Attributes: attributes{"xtuner.status": "failed"}}),
		recordtest.Spans(attributes{"run.id": "mixed"}, recordtest.Span{Trace: 1, ID: 3, Name: "impossible", End: -time.Second}),
		recordtest.Logs(mixed, recordtest.Event{Name: "of rank two", Attributes: attributes{"dl.rank": 2}}, recordtest.Event{Name: "of nobody"}))

	// Every rank draws the same ids. Rank 2 logs an error, and so does rank 3, whose span is lost.
	for rank := range 4 {
		resource, start := attributes{"run.id": "seeded", "dl.rank": rank}, time.Duration(rank)*time.Microsecond
		if rank < 3 {
			sendTo(t, server, recordtest.Spans(resource, recordtest.Span{
				Trace: 7, ID: 1, Name: "load", Start: start, End: time.Second, Attributes: attributes{"shard": fmt.Sprint("shard-", rank)},
			}))
		}
		if rank >= 2 {
			sendTo(t, server, recordtest.Logs(resource, recordtest.Event{Name: fmt.Sprint("bad batch ", rank), At: time.Millisecond, Trace: 7, Span: 1}))
		}
	}

	const hits = `[...document.querySelectorAll("td.name a")].map((a) => a.textContent).join()`
	search := func(r reader, text string) {
		r.Helper()
		r.open(server.UI + "/#/search?run=mixed&text=" + url.QueryEscape(text))
	}
	read(t, b, "a search is understood in the forms that people type", func(r reader) {
		for text, want := range map[string]string{
			"status=ERROR": "judger.run", "name='forward'": "forward", "name==forward": "forward", "host=node-b": "forward,judger.run",
			"flag=True": "forward", "duration>2min": "forward", "rank=2": "forward", "duration<2s": "judger.run",
		} {
			search(r, text)
			r.await(`document.querySelector(".query")?.value === %q && %s === %q`, text, hits, want)
		}
		search(r, "")
		r.await(`document.querySelector(".query")?.value === ""`)
		r.press(".query", "judger"+kb.Enter)
		r.await(`%s === "judger.run"`, hits)
	})

	read(t, b, "a search that finds nothing says why", func(r reader) {
		search(r, "hostname=node-b")
		r.see(".note", `No span or resource has the key "hostname". The nearest keys are "host"`)
		search(r, "name=Forward")
		r.see(".note", `The nearest values of name are "forward"`)
		search(r, "status=failed")
		r.see(".failure", "write status=error")
	})

	read(t, b, "logs are filtered by a rank on the record", func(r reader) {
		r.open(server.UI + "/#/logs?run=mixed&rank=2")
		r.see(".logs .who", "rank 2")
		r.want(`[...document.querySelectorAll(".logs .line")].map((e) => e.textContent).join()`, "of rank two")
	})

	openTraceOf := func(r reader, rank int) {
		r.Helper()
		r.open(fmt.Sprint(server.UI, "/#/logs?run=seeded&rank=", rank))
		r.click(".logs summary", fmt.Sprint("bad batch ", rank))
		r.click(".logs a", "Open its trace")
	}
	const spanLogs = `[...document.querySelectorAll("aside .logs .line")].map((e) => e.textContent).join()`
	read(t, b, "a log opens its own span, and only that span lists it", func(r reader) {
		openTraceOf(r, 2)
		r.see("aside", "shard-2")
		r.want(spanLogs, "bad batch 2")
		r.press("[aria-activedescendant]", kb.ArrowUp)
		r.see("aside", "shard-1")
		r.want(spanLogs, "")
	})

	read(t, b, "a log whose span was lost opens no other rank's", func(r reader) {
		openTraceOf(r, 3)
		r.see(".note", "has not arrived")
		r.want(`document.querySelector("aside")`, "null")
		r.click(".span-row", "load")
		r.see("aside", "shard-0")
	})

	read(t, b, "a search result opens its own span", func(r reader) {
		r.open(server.UI + "/#/search?run=seeded&text=" + url.QueryEscape("rank=1"))
		r.click("td.name a", "load")
		r.see("aside", "shard-1")
	})
}
