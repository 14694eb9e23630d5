package cli

import (
	"fmt"
	"io"
	"time"

	"github.com/steplens/steplens/internal/support/words"
)

// progressLine shows how far a long read has come, on a terminal only.
type progressLine struct {
	w           io.Writer
	began, next time.Time
	// shown says that it is there now, and wasLong that it has been.
	shown, wasLong bool
}

func (a *app) newProgressLine() *progressLine {
	if a.progress = (&progressLine{w: a.Err, began: time.Now()}); !isTerminal(a.Err) {
		a.progress.w = io.Discard
	}
	a.progress.next = a.progress.began.Add(500 * time.Millisecond)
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
	p.shown, p.wasLong = true, true
	fmt.Fprintf(p.w, "\r\x1b[K%s", text)
}

func (p *progressLine) clear() {
	if p.shown {
		fmt.Fprint(p.w, "\r\x1b[K")
		p.shown = false
	}
}

// goOnTo says what follows a read that took long, until done is called. The line may be nil.
func (p *progressLine) goOnTo(work string) (done func()) {
	if p == nil || !p.wasLong {
		return func() {}
	}
	p.show(work)
	return p.clear
}
