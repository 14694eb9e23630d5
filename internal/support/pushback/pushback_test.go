package pushback_test

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/steplens/steplens/internal/support/pushback"
)

func TestReturnedBytesComeBeforeAnErrorThatRepeats(t *testing.T) {
	// The source fails at its second read, and would then go on.
	r := pushback.NewReader(iotest.TimeoutReader(iotest.OneByteReader(strings.NewReader("cde"))))
	seen, _ := io.ReadAll(r)
	r.Unread(seen)
	r.Unread([]byte("ab"))
	clear(seen)
	if again, err := io.ReadAll(r); string(again) != "abc" || !errors.Is(err, iotest.ErrTimeout) {
		t.Errorf("read %q, %v", again, err)
	}
}
