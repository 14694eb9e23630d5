package cli

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyALongReadShowsProgress(t *testing.T) {
	const erase = "\r\x1b[K"
	for took, want := range map[time.Duration]string{
		100 * time.Millisecond: "",
		2 * time.Second:        erase + "reading: 1 MiB of 4 MiB (25%), about 6 s left" + erase + erase + "making the report" + erase,
	} {
		synctest.Test(t, func(t *testing.T) {
			var shown strings.Builder
			line := (&app{}).newProgressLine()
			line.w = &shown
			time.Sleep(took)
			line.update(1<<20, 4<<20)
			line.clear()
			done := line.goOnTo("making the report")
			done()
			if shown.String() != want {
				t.Errorf("after %v: got %q, want %q", took, &shown, want)
			}
		})
	}
}
