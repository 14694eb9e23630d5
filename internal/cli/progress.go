package cli

import (
	"fmt"
	"io"
	"time"

	"github.com/steplens/steplens/internal/support/words"
)

// progressLine shows how far a long read has come, on a terminal only.
type progressLine struct {
	w io.Writer
	// next is the earliest time of the next update.
	began, next time.Time
	// shown says that the line is on the screen.
	shown, everShown bool
}

func (a *app) newProgressLine() *progressLine {
	now := time.Now()
	a.progress = &progressLine{w: a.Err, began: now, next: now.Add(500 * time.Millisecond)}
	if !isTerminal(a.Err) {
		a.progress.w = io.Discard
	}
	return a.progress
}

func (p *progressLine) update(doneBytes, totalBytes int64) {
	now := time.Now()
	if now.Before(p.next) {
		return
	}
	p.next = now.Add(100 * time.Millisecond)
	text := words.Bytes(doneBytes)
	if 0 < doneBytes && doneBytes <= totalBytes {
		left := now.Sub(p.began).Seconds() * float64(totalBytes-doneBytes) / float64(doneBytes)
		text += fmt.Sprintf(" of %s (%d%%), about %.0f s left", words.Bytes(totalBytes), 100*doneBytes/totalBytes, max(left, 1))
	}
	p.show("reading: " + text)
}

func (p *progressLine) show(text string) {
	p.shown, p.everShown = true, true
	fmt.Fprintf(p.w, "\r\x1b[K%s", text)
}

func (p *progressLine) clear() {
	if p.shown {
		fmt.Fprint(p.w, "\r\x1b[K")
		p.shown = false
	}
}

// goOnTo names the work that follows the read until done is called, if the read was long enough to be shown. p may be nil.
func (p *progressLine) goOnTo(work string) (done func()) {
	if p == nil || !p.everShown {
		return func() {}
	}
	p.show(work)
	return p.clear
}
