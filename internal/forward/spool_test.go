package forward

import (
	"os"
	"testing"

	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
)

func TestAFailedWriteKeepsTheRequestsBeforeIt(t *testing.T) {
	dir := t.TempDir()
	spool := NewSpool(dir)
	defer spool.Close()
	if err := spool.Send(t.Context(), spansOf(1, 1)); err != nil {
		t.Fatal(err)
	}
	// Writing through a read-only handle fails as on a full disk. The request is larger than the file so far.
	writable := spool.files[record.Traces]
	defer writable.Close()
	readOnly, err := os.Open(writable.Name())
	if err != nil {
		t.Fatal(err)
	}
	spool.files[record.Traces] = readOnly
	large := spansOf(10, 100)
	if spool.Send(t.Context(), large) == nil {
		t.Fatal("the write did not fail")
	}
	if err := spool.Send(t.Context(), large); err != nil {
		t.Fatal(err)
	}

	summary, err := tracefile.Read(t.Context(), []string{dir}, &recordtest.Store{}, tracefile.Options{})
	if added := summary.Outcomes[record.Traces].Added; err != nil || added != 11 {
		t.Errorf("%d spans are read back, want 11; error %v", added, err)
	}
}
