package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/testkit"
	"github.com/steplens/steplens/internal/testkit/browser"
	"github.com/steplens/steplens/internal/testkit/sim/trainingsim"
)

// reader is someone at the viewer. Whatever goes wrong ends the test, and shows what the page said.
type reader struct {
	*testing.T
	*browser.Browser
}

func startBrowser(t *testing.T) *browser.Browser {
	b, err := browser.Start()
	if errors.Is(err, browser.ErrMissing) {
		testkit.Missing(t, err)
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(b.Close)
	return b
}

// read runs a subtest, which also fails on any error in the browser's console but a failed request.
func read(t *testing.T, b *browser.Browser, name string, test func(reader)) {
	t.Run(name, func(t *testing.T) {
		b.Errors()
		test(reader{t, b})
		for _, text := range b.Errors() {
			if !strings.HasPrefix(text, "Failed to load resource") {
				t.Errorf("the console shows: %s", text)
			}
		}
	})
}

func (r reader) must(err error, doing string) {
	r.Helper()
	if err != nil {
		shown, _ := browser.Eval[string](r.Browser, `location.href + "\n" + document.body.innerText.slice(0, 2000)`)
		r.Fatalf("%s: %v\n%s", doing, err, shown)
	}
}

func (r reader) open(url string) {
	r.Helper()
	r.must(r.Open(url), "open "+url)
}

func (r reader) await(format string, args ...any) {
	r.Helper()
	expression := fmt.Sprintf(format, args...)
	r.must(r.Await("("+expression+") && "+browser.Settled), "await "+expression)
}

// see waits until something that the selector matches has the text.
func (r reader) see(selector, text string) {
	r.Helper()
	r.await(`[...document.querySelectorAll(%q)].some((e) => e.textContent.includes(%q))`, selector, text)
}

func (r reader) text(expression string) string {
	r.Helper()
	value, err := browser.Eval[string](r.Browser, "String("+expression+")")
	r.must(err, expression)
	return value
}

func (r reader) want(expression, want string) {
	r.Helper()
	if got := r.text(expression); got != want {
		r.Errorf("%s is %q, want %q", expression, got, want)
	}
}

// pointAt scrolls to the first thing that the selector matches and that has the text, and returns the point at those shares of its size.
func (r reader) pointAt(selector, text string, across, down float64) (x, y float64) {
	r.Helper()
	r.see(selector, text)
	point, err := browser.Eval[[2]float64](r.Browser, fmt.Sprintf(`{
		const e = [...document.querySelectorAll(%q)].find((e) => e.textContent.includes(%q));
		e.scrollIntoView({block: "nearest"});
		const box = e.getBoundingClientRect();
		[box.x + %v * box.width, box.y + %v * box.height]
	}`, selector, text, across, down))
	r.must(err, "find "+selector)
	return point[0], point[1]
}

func (r reader) click(selector, text string) {
	r.Helper()
	r.must(r.Do(chromedp.MouseClickXY(r.pointAt(selector, text, 0.5, 0.5))), "click "+selector)
}

// press gives the focus to what the selector matches, and presses some keys.
func (r reader) press(selector, keys string) {
	r.Helper()
	r.see(selector, "")
	r.text(fmt.Sprintf(`document.querySelector(%q).focus()`, selector))
	r.must(r.Do(chromedp.KeyEvent(keys)), "type in "+selector)
}

func sendTo(t *testing.T, server *testkit.Server, requests ...record.Request) {
	t.Helper()
	for _, request := range requests {
		if got := post(http.DefaultClient, server.HTTP, request); got != http.StatusOK {
			t.Fatalf("the server answered %d", got)
		}
	}
}

// simulatedAs returns a job's telemetry under an id as long as the simulator's own, which protobuf's lengths then still fit.
func simulatedAs(id string, job trainingsim.Job) []record.Request {
	requests := trainingsim.New(job).Requests()
	for i := range requests {
		requests[i].Proto = bytes.ReplaceAll(requests[i].Proto, []byte("simulated"), []byte(id))
	}
	return requests
}

func capturePaths(names ...string) (paths []string) {
	for _, name := range names {
		paths = append(paths, captureFolder(name))
	}
	return paths
}
