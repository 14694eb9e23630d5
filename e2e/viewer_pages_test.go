package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/testkit"
)

// markup would change the page if it were taken for anything but text.
const markup = `</script><b id="injected">bold</b> & "quoted" <!--`

// plainSteps returns some steps of a job whose rank 2 is slow in a phase that has markup for a name.
func plainSteps(run string, from, to int) []record.Request {
	return plainJob{run: run, phase: markup, extra: slowRankTwo}.steps(from, to)
}

func TestViewerPages(t *testing.T) {
	t.Parallel()
	b, server := startBrowser(t), testkit.Serve(t)

	read(t, b, "with no data it says what to paste, until a run arrives", func(r reader) {
		r.open(server.UI)
		r.see("pre", "OTEL_EXPORTER_OTLP_ENDPOINT="+server.GRPC)
		sendTo(r.T, server, plainSteps("growing", 0, 20)...)
		r.see(".runs tr", "straggler")
	})

	read(t, b, "a live run keeps the reader's place", func(r reader) {
		r.open(server.UI + "/#/training?run=growing")
		const place = `[scrollY, document.activeElement.name, document.activeElement.value,
			document.querySelector("[data-picture=timeline] h3").textContent]`
		r.press("input[name=step]", kb.End+"777")
		r.text("scrollTo(0, 200)")
		before := r.text(place)
		sendTo(r.T, server, plainSteps("growing", 20, 40)...)
		r.see(".headlines", "Steps40")
		r.see(".status", "Live")
		r.want(place, before)
	})

	read(t, b, "telemetry stays text", func(r reader) {
		sendTo(r.T, server, plainSteps(markup, 0, 20)...)
		sendTo(r.T, server, recordtest.Logs(recordtest.Attributes{"steplens.run.id": markup, "dl.rank": 2},
			recordtest.Event{Name: "log " + markup, Trace: 20_011, Span: 20_012}))
		r.open(server.UI)
		r.click(".runs a", markup)
		r.see(".finding li", markup)
		r.click(".tabs a", "logs")
		r.click(".logs summary", "log "+markup)
		r.click(".logs a", "Open its trace")
		for _, text := range []string{markup + markup, "event " + markup, "log " + markup} {
			r.see("aside", text)
		}
		r.want(`document.getElementById("injected")`, "null")
	})

	read(t, b, "a file has the findings and their pictures, and asks for nothing", func(r reader) {
		path := filepath.Join(r.TempDir(), "report.html")
		testkit.Run(r.T, "report", "--data", server.Data, "--html", path, markup)
		r.open("file://" + path)
		r.see("h1", markup)
		r.press(".finding [data-picture=heatmap] canvas", kb.ArrowRight)
		r.see(".tooltip", "rank 2")
		r.want(`document.querySelector("#injected, .empty, .failure, a[href]")`, "null")
		r.want(`performance.getEntriesByType("resource").length`, "0")
	})

	t.Run("a file overwrites a page, but not telemetry", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "out")
		for before, allowed := range map[string]bool{"<!doctype html>": true, `{"resourceSpans": []}`: false} {
			if err := os.WriteFile(path, []byte(before), 0o600); err != nil {
				t.Fatal(err)
			}
			err := exec.Command(testkit.Binary(t), "report", "--html", path, capturePaths("train-console")[0]).Run()
			if after, _ := os.ReadFile(path); (err == nil) != allowed || (string(after) != before) != allowed {
				t.Errorf("over %s, report gives %v and leaves %.30s", before, err, after)
			}
		}
	})

	read(t, b, "a long trace has few rows in the page, and works by keyboard", func(r reader) {
		spans := []recordtest.Span{{Trace: 0xabcd, ID: 1, Name: "job", End: 5001 * time.Millisecond}}
		for i := range 5000 {
			at := time.Duration(i) * time.Millisecond
			spans = append(spans, recordtest.Span{
				Trace: 0xabcd, ID: uint64(i + 2), Parent: 1, Name: fmt.Sprint("call ", i), Start: at, End: at + time.Millisecond,
			})
		}
		sendTo(r.T, server, recordtest.Spans(recordtest.Attributes{"steplens.run.id": "long"}, spans...))
		r.open(server.UI)
		// The driver types the slash even though the page has taken it for a shortcut.
		r.press("body", "/"+kb.Backspace+"name=job"+kb.Enter)
		r.click("td a", "job")
		r.see("aside h3", "job")
		r.open(server.UI + "/trace/" + r.text(`document.querySelector("h2 .id").textContent`))
		r.press(".spans", kb.End)
		r.see("aside h3", "call 4999")
		r.see(".span-row[aria-selected=true]", "call 4999")
		r.want(`document.querySelectorAll(".span-row").length < 200`, "true")
		r.press(".spans", kb.ArrowLeft)
		r.see("aside h3", "job")
		r.press(".spans", kb.ArrowLeft)
		r.await(`document.querySelectorAll(".spans .span-row").length === 1`)
	})

	read(t, b, "the theme is kept", func(r reader) {
		r.open(server.UI)
		r.click("[aria-label='Use the dark theme']", "")
		r.open(server.UI)
		r.want("document.documentElement.dataset.theme", "dark")
	})

	read(t, b, "it works under a prefix that a proxy takes off", func(r reader) {
		target, _ := url.Parse(server.UI)
		proxy := httptest.NewServer(http.StripPrefix("/user/proxy", httputil.NewSingleHostReverseProxy(target)))
		defer proxy.Close()
		r.open(proxy.URL + "/user/proxy/trace/abc")
		r.see(".empty", `has the id "abc"`)
		r.click(".top a", "Runs")
		r.click(".runs a", "growing")
		r.see(".finding canvas", "")
	})

	read(t, b, "it takes the token as a password, and says when the server has gone", func(r reader) {
		guarded := testkit.Serve(r.T, append(capturePaths("train-console"), "--token", "secret", "--ui-url", "https://hub.example.com/lens/")...)
		r.open(strings.Replace(guarded.UI, "//", "//me:secret@", 1) + "/lens/")
		r.click(".runs a", "debug-run")
		r.see(".finding canvas", "")
		guarded.Kill()
		r.see(".notice", "cannot be reached")
		r.click(".tabs a", "metrics")
		r.see(".failure", "cannot be reached")
	})
}
