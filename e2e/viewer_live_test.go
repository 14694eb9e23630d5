package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/steplens/steplens/internal/testkit"
)

func TestViewerKeepsTheMeaningOfAFindingsLink(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	server := testkit.Serve(t)
	// Rank 3 is slow first. Rank 1 follows, costs more, and comes before it by number too.
	job := plainJob{run: "two-slow", extra: func(rank, step int) time.Duration {
		switch {
		case rank == 3 && step < 30:
			return 250 * time.Millisecond
		case rank == 1 && step >= 30:
			return 550 * time.Millisecond
		}
		return 0
	}}
	const openCard = ".finding:has([aria-expanded=true])"

	var link string
	read(t, b, "the open card stays with its finding when a costlier one arrives", func(r reader) {
		sendTo(r.T, server, job.steps(0, 20)...)
		r.open(server.UI + "/#/findings?run=two-slow")
		r.see(openCard, "Rank 3")
		link = r.text(`document.querySelector(".actions a:last-child").href`)
		sendTo(r.T, server, job.steps(20, 70)...)
		r.see(".headlines", "Steps70")
		r.see(".finding:first-of-type", "Rank 1")
		r.wantText(openCard+" h2", "Rank 3")
		r.want(`Number(document.querySelector("[data-picture=timeline] h3").textContent.match(/\d+/)[0]) < 30`, "true")

		r.click(".finding button", "Rank 1")
		r.see(openCard+" h2", "Rank 1")
		r.want(`Number(document.querySelector("[data-picture=timeline] h3").textContent.match(/\d+/)) >= 30`, "true")
	})

	read(t, b, "an old link opens the same finding, although that has grown", func(r reader) {
		r.open(link)
		r.wantText(".note.blamed", "Rank 3")
		r.wantNoText("main", "not among")
	})

	read(t, b, "a link to a finding that is gone says so, and opens no other", func(r reader) {
		mended := testkit.Serve(r.T)
		sendTo(r.T, mended, job.steps(30, 70)...)
		old, _ := url.Parse(link)
		r.open(mended.UI + "/#" + old.EscapedFragment())
		r.wantNoText(".note.blamed", "Rank 1")
		r.wantText(".note", "not among this run's findings")
		r.text(`location.hash = location.hash.replace("training", "findings")`)
		r.see(".finding", "Rank 1")
		r.wantText(".note", "not among this run's findings")
		r.want(fmt.Sprintf("document.querySelector(%q)", openCard), "null")
	})
}

func TestViewerSaysWhenItsDataIsStale(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	server := testkit.Serve(t, "--token", "secret")
	job := plainJob{run: "watched", extra: slowRankTwo}
	send := func(t *testing.T, from, to int) {
		for _, request := range job.steps(from, to) {
			if got := post(http.DefaultClient, server.HTTP, request, "Authorization", "Bearer secret"); got != http.StatusOK {
				t.Fatalf("the server answered %d", got)
			}
		}
	}
	// The proxy gives the token, as one with a login does. It holds back a slow route's replies until the server has been probed twice.
	var tokenExpired, slow atomic.Bool
	probes := make(chan struct{})
	target, _ := url.Parse(server.UI)
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			p.SetURL(target)
			if !tokenExpired.Load() {
				p.Out.Header.Set("Authorization", "Bearer secret")
			}
		},
		ModifyResponse: func(reply *http.Response) error {
			// A headless browser cannot answer the prompt for a password.
			reply.Header.Del("WWW-Authenticate")
			switch path := reply.Request.URL.Path; {
			case path == "/healthz":
				select {
				case probes <- struct{}{}:
				default:
				}
			case path == "/data/logs" && slow.Load():
				for range 2 {
					select {
					case <-probes:
					case <-reply.Request.Context().Done():
					}
				}
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	})
	t.Cleanup(func() {
		proxy.CloseClientConnections()
		proxy.Close()
	})
	page := proxy.URL + "/#/training?run=watched"
	send(t, 0, 20)

	read(t, b, "a server that has stopped answering is not live, and the page recovers with it", func(r reader) {
		r.open(page)
		send(r.T, 20, 30)
		r.see(".status", "Live")
		r.text("scrollTo(0, 600)")
		r.must(server.Process.Signal(syscall.SIGSTOP), "stop the server")
		resume := func() { r.must(server.Process.Signal(syscall.SIGCONT), "resume the server") }
		defer resume()
		r.see(".notice", "cannot be reached")
		r.want(inView(".notice"), "true")
		r.wantNoText(".top", "Live")
		r.click(".tabs a", "metrics")
		resume()
		r.see(".empty", "no metrics")
		r.await(`!document.querySelector(".notice")`)
	})

	read(t, b, "a slow reply from a server that is up is awaited", func(r reader) {
		slow.Store(true)
		defer slow.Store(false)
		r.open(proxy.URL + "/#/logs?run=watched")
		r.wantText(".empty", "no logs")
		r.want(`document.querySelector(".notice")`, "null")
	})

	read(t, b, "ages tick while nothing arrives", func(r reader) {
		for _, address := range []string{page, proxy.URL} {
			r.open(address)
			r.see("main", "days ago")
			r.text(`Date.now = () => Date.parse("2026-03-01T12:08:00Z")`)
			r.see("main", "7 min ago")
		}
	})

	read(t, b, "a refused token is told from a server that is away", func(r reader) {
		r.open(page)
		r.text("scrollTo(0, 600)")
		tokenExpired.Store(true)
		r.see(".notice", "")
		r.wantText(".notice", "refuses this page's token")
		r.want(inView(".notice"), "true")
	})
}

func TestViewerDoesWhatTheReaderAsks(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	server := testkit.Serve(t)
	job := plainJob{run: "busy", extra: slowRankTwo}
	sendTo(t, server, append(job.steps(0, 40), plainRollouts("agents", 1, 9, 8))...)

	read(t, b, "a step that is opened comes into view", func(r reader) {
		for page, canvas := range map[string]string{
			"training": "[data-picture=steps] .lines",
			"findings": "[data-picture=heatmap] canvas",
		} {
			r.open(server.UI + "/#/" + page + "?run=busy")
			r.text(fmt.Sprintf("document.querySelector(%q).scrollIntoView()", canvas))
			r.press(canvas, kb.ArrowRight+kb.Enter)
			r.await(`location.hash.includes("step=")`)
			r.want(inView("[data-picture=timeline] canvas"), "true")
		}
	})

	steps := 40
	for picture, selector := range map[string]string{"steps": "[data-picture=steps] .lines", "heatmap": "[data-picture=heatmap] canvas"} {
		read(t, b, "a drag to zoom outlasts an update of "+picture, func(r reader) {
			r.open(server.UI + "/#/training?run=busy")
			x, y := r.pointAt(selector, "", 0.2, 0.5)
			r.must(r.Do(
				chromedp.MouseEvent(chromedp.MouseMoved, x, y),
				chromedp.MouseEvent(chromedp.MousePressed, x, y, chromedp.ButtonLeft, chromedp.ClickCount(1)),
				chromedp.MouseEvent(chromedp.MouseMoved, x+100, y, chromedp.ButtonLeft),
			), "begin to drag")
			shown := steps
			steps *= 3
			sendTo(r.T, server, job.steps(shown, steps)...)
			r.see(".headlines", fmt.Sprint("Steps", steps))
			r.await(`performance.getEntriesByType("resource").filter((e) => e.name.includes("/data/%s?")).length > 1`, picture)
			r.must(r.Do(
				chromedp.MouseEvent(chromedp.MouseMoved, x+300, y, chromedp.ButtonLeft),
				chromedp.MouseEvent(chromedp.MouseReleased, x+300, y, chromedp.ButtonLeft, chromedp.ClickCount(1)),
			), "end the drag")
			r.await("true")
			// The drag ended at about 45% of the steps that were shown when it began.
			share := r.text(fmt.Sprintf(`location.hash.match(/steps=\d+\.\.(\d+)/)?.[1] / %d`, shown))
			r.want(fmt.Sprintf("%s > 0.35 && %[1]s < 0.55", share), "true")
		})
	}

	read(t, b, "quick clicks on Next step all count", func(r reader) {
		for page, want := range map[string]string{"training?run=busy": "Every rank in step 7", "rollouts?run=agents": "The rollouts of step 7"} {
			r.open(server.UI + "/#/" + page + "&step=2")
			r.text(`[1, 2, 3, 4, 5].forEach(() => document.querySelector("[aria-label='Next step']").click())`)
			r.see("h3", want)
		}
	})
}
