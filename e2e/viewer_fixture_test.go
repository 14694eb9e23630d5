package e2e

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/testkit"
	"github.com/steplens/steplens/internal/testkit/browser"
	"github.com/steplens/steplens/internal/testkit/sim/trainingsim"
)

// reader acts on the viewer as a user would. A failed action ends the test, and shows the page's text.
type reader struct {
	*testing.T
	*browser.Browser
}

func startBrowser(t *testing.T) *browser.Browser {
	b, err := browser.Start()
	if errors.Is(err, browser.ErrMissing) {
		testkit.Missing(t, err)
	}
	if err != nil {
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

// goTo changes the page without loading the viewer again, and waits until it has settled.
func (r reader) goTo(page string) {
	r.Helper()
	r.text(fmt.Sprintf(`new Promise((done) => {
		addEventListener("hashchange", () => setTimeout(done), {once: true});
		location.hash = %q;
	})`, "#/"+page))
	r.await("true")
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

// text returns the value of a JavaScript expression, or what it promises, as text.
func (r reader) text(expression string) string {
	r.Helper()
	value, err := browser.Eval[string](r.Browser, "Promise.resolve("+expression+").then(String)")
	r.must(err, expression)
	return value
}

func (r reader) want(expression, want string) {
	r.Helper()
	if got := r.text(expression); got != want {
		r.Errorf("%s is %q, want %q", expression, got, want)
	}
}

// wantText checks that what the selector matches has the text, without waiting for it.
func (r reader) wantText(selector, text string) {
	r.Helper()
	if got := r.textOf(selector); !strings.Contains(got, text) {
		r.Errorf("%s lacks %q: %.500q", selector, text, got)
	}
}

func (r reader) wantNoText(selector, text string) {
	r.Helper()
	if got := r.textOf(selector); strings.Contains(got, text) {
		r.Errorf("%s has %q: %.500q", selector, text, got)
	}
}

func (r reader) textOf(selector string) string {
	r.Helper()
	return r.text(fmt.Sprintf(`[...document.querySelectorAll(%q)].map((e) => e.innerText).join("\n")`, selector))
}

// wantNothingMissing checks that no part of the page is empty or has failed.
func (r reader) wantNothingMissing() {
	r.Helper()
	if got := r.textOf(".empty, .failure"); got != "" {
		r.Errorf("the page says %q", got)
	}
}

// inView returns an expression that is true if the window shows the middle of what the selector matches.
func inView(selector string) string {
	return fmt.Sprintf(`[...document.querySelectorAll(%q)].some((e) => {
		const box = e.getBoundingClientRect();
		return e.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
	})`, selector)
}

// recordCanvasText makes each canvas keep the texts that it shows in its property "texts".
// A text has its place, its colour, and the pixel that was behind its middle. Symbols that stand for points of data are not texts.
const recordCanvasText = `(() => {
	const context = CanvasRenderingContext2D.prototype;
	const {fillText, clearRect} = context;
	const width = Object.getOwnPropertyDescriptor(HTMLCanvasElement.prototype, "width");
	Object.defineProperty(HTMLCanvasElement.prototype, "width", {...width, set(value) {
		this.texts = [];
		width.set.call(this, value);
	}});
	context.clearRect = function (...box) {
		this.canvas.texts = [];
		clearRect.apply(this, box);
	};
	context.fillText = function (text, x, y) {
		const {width} = this.measureText(text);
		const left = x - width * ({center: 0.5, right: 1}[this.textAlign] ?? 0);
		const behind = [...this.getImageData(left + width / 2, y, 1, 1).data];
		if (!["", "✕", "○"].includes(text)) {
			this.canvas.texts.push({text, x, y, left, right: left + width, align: this.textAlign, colour: this.fillStyle, behind});
		}
		fillText.call(this, text, x, y);
	};
})()`

// openRecording loads the viewer, on no page, with recordCanvasText.
func (r reader) openRecording(server *testkit.Server) {
	r.Helper()
	r.open(server.UI + "/#/no-such-page")
	r.text(recordCanvasText)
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

// plainJob is four ranks whose steps take a second each.
type plainJob struct {
	run string
	// phase names the span that holds the work. It is "forward" if empty.
	phase string
	// extra, if set, returns what a rank works in a step beyond the usual 400 ms.
	extra func(rank, step int) time.Duration
}

func slowRankTwo(rank, _ int) time.Duration {
	if rank == 2 {
		return 400 * time.Millisecond
	}
	return 0
}

// steps returns the telemetry of the steps from one up to another.
func (j plainJob) steps(from, to int) (requests []record.Request) {
	phase := cmp.Or(j.phase, "forward")
	for rank := range 4 {
		var spans []recordtest.Span
		for step := from; step < to; step++ {
			id := uint64(10_000*rank + 10*step + 1)
			start := time.Duration(step) * time.Second
			worked := start + time.Duration(400+(rank*7+step*3)%5)*time.Millisecond
			if j.extra != nil {
				worked += j.extra(rank, step)
			}
			spans = append(spans,
				recordtest.Span{Trace: id, ID: id, Name: "step", Start: start, End: start + time.Second,
					Attributes: recordtest.Attributes{"dl.iteration": step, "dl.loss": 2.3, "dl.tokens": 4096}},
				recordtest.Span{Trace: id, ID: id + 1, Parent: id, Name: phase, Start: start + time.Millisecond, End: worked,
					Attributes: recordtest.Attributes{phase: phase}, Events: []recordtest.Event{{Name: "event " + phase, At: start}}},
				recordtest.Span{Trace: id, ID: id + 2, Parent: id, Name: "all_reduce", Start: worked, End: start + time.Second})
		}
		requests = append(requests, recordtest.Spans(recordtest.Attributes{"steplens.run.id": j.run, "dl.rank": rank}, spans...))
	}
	return requests
}

// rolloutID is too long for a picture's usual margin, and differs from the others only at its end.
func rolloutID(step, index int) string {
	return fmt.Sprintf("WORKSHOP-MATH-step%d-sample%03d", step, index)
}

// plainRollouts returns so many rollouts for each of the steps from one up to another. They end in order, and the fourth fails.
func plainRollouts(run string, from, to, perStep int) record.Request {
	var spans []recordtest.Span
	for step := from; step < to; step++ {
		for i := range perStep {
			id := uint64(1000*step + i + 1)
			start := time.Duration(step) * 10 * time.Second
			span := recordtest.Span{
				Trace: id, ID: id, Name: "rollout", Start: start, End: start + 5*time.Second + time.Duration(i)*10*time.Millisecond,
				Attributes: recordtest.Attributes{
					"steplens.rollout.id": rolloutID(step, i), "steplens.rollout.step": step, "steplens.rollout.root": true,
				},
			}
			if i == 3 {
				span.Error = "the sandbox ran out of disk"
			}
			spans = append(spans, span)
		}
	}
	return recordtest.Spans(recordtest.Attributes{"steplens.run.id": run}, spans...)
}

func sendTo(t *testing.T, server *testkit.Server, requests ...record.Request) {
	t.Helper()
	for _, request := range requests {
		if got := post(http.DefaultClient, server.HTTP, request); got != http.StatusOK {
			t.Fatalf("the server answered %d", got)
		}
	}
}

// simulatedAs returns a job's telemetry under another run id. The id must be nine bytes long, since it replaces one in encoded protobuf.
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
