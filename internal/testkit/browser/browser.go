// Package browser drives a real Chromium, for the viewer's tests and its benchmark.
package browser

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"time"

	"github.com/chromedp/chromedp"
)

// ErrMissing means that no Chromium is installed.
var ErrMissing = errors.New("no Chromium on PATH; install it, or name it in STEPLENS_TEST_BROWSER")

// patience bounds every wait. It allows for a loaded machine, and is reached only if a test fails.
const patience = 3 * time.Minute

// Browser is a headless Chromium with one tab.
type Browser struct {
	ctx   context.Context
	Close func()

	mu     sync.Mutex
	errors []string
}

// Start starts a browser, which must be closed.
func Start() (*Browser, error) {
	var path string
	for _, name := range []string{os.Getenv("STEPLENS_TEST_BROWSER"), "chromium", "chromium-browser", "google-chrome"} {
		if found, err := exec.LookPath(name); err == nil && path == "" {
			path = found
		}
	}
	if path == "" {
		return nil, ErrMissing
	}
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1280, 900), chromedp.WSURLReadTimeout(patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0))...)
	ctx, closeTab := chromedp.NewContext(ctx)
	var listening sync.WaitGroup
	b := &Browser{ctx: ctx, Close: func() {
		closeTab()
		stop()
		listening.Wait()
	}}
	if err := chromedp.Do(ctx); err != nil {
		b.Close()
		return nil, fmt.Errorf("start %s: %w", path, err)
	}
	messages := chromedp.Console(ctx)
	listening.Go(func() {
		for message, err := range messages {
			if err != nil {
				return
			}
			b.mu.Lock()
			if message.Type == "error" || message.Type == chromedp.ConsoleException {
				b.errors = append(b.errors, message.Text)
			}
			b.mu.Unlock()
		}
	})
	return b, nil
}

// Errors returns what the console has shown as errors since the last call: exceptions, refusals by the page's policy and failed requests.
func (b *Browser) Errors() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	shown := b.errors
	b.errors = nil
	return shown
}

// Do acts on the tab.
func (b *Browser) Do(actions ...chromedp.Action[chromedp.Void]) error {
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	return chromedp.Do(ctx, actions...)
}

// Eval returns the value of an expression, or what it promises.
func Eval[T any](b *Browser, expression string) (T, error) {
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	return chromedp.Run(ctx, chromedp.Evaluate[T](expression, chromedp.EvalAwaitPromise))
}

// Await waits until an expression is true in two frames running, so that what it shows has been painted.
func (b *Browser) Await(expression string) error {
	_, err := Eval[bool](b, `(async () => {
		for (let held = 0; held < 2; held = (`+expression+`) ? held + 1 : 0) await new Promise(requestAnimationFrame);
		return true;
	})()`)
	return err
}

// Settled is true once the viewer has all that it asked for.
const Settled = `document.querySelector("main > *") && !document.querySelector("[aria-busy=true]")`

// Open loads a page of the viewer afresh, and waits until it has settled.
func (b *Browser) Open(url string) error {
	if err := b.Do(chromedp.Navigate("about:blank"), chromedp.Navigate(url)); err != nil {
		return err
	}
	return b.Await(Settled)
}
