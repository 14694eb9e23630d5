package otlp

import (
	"bytes"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/steplens/steplens/internal/record"
)

func TestStalledUploadsGiveWayWhenMemoryRunsOut(t *testing.T) {
	lim := defaultLimits
	lim.heldBytes, lim.stall = maxPreallocatedBytes, time.Millisecond
	h := start(t, Config{}, lim, nil)
	stalled := h.announce(maxPreallocatedBytes)
	for h.receiver.budget.held.Load() == 0 {
		runtime.Gosched()
	}
	for began := time.Now(); h.post("/v1/traces", wire("a")).status != http.StatusOK; {
		if time.Since(began) > lim.body/2 {
			t.Fatal("a stalled upload keeps others out")
		}
	}
	if got := statusFrom(stalled); got != http.StatusServiceUnavailable {
		t.Errorf("the stalled upload got %d", got)
	}
}

func TestASenderThatReadsLastLearnsWhyItWasRefused(t *testing.T) {
	h := start(t, Config{Tokens: []string{"secret"}}, defaultLimits, nil)
	body := make([]byte, 32<<20) // more than sockets hold
	conn := h.announce(len(body))
	if _, err := conn.Write(body); err != nil {
		t.Fatal(err)
	}
	if got := statusFrom(conn); got != http.StatusUnauthorized {
		t.Errorf("status %d", got)
	}
}

func nested(content []byte, numbers ...protowire.Number) []byte {
	for _, number := range numbers {
		content = protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), content)
	}
	return content
}

func TestWeightCoversWhatSplittingKeeps(t *testing.T) {
	const n = 20_000
	var resources, scopes []byte
	for i := range n {
		name := []byte(time.Duration(i).String())
		resources = append(resources, nested(append(nested(name, 1, 1, 1), nested(nil, 2, 2)...), 1)...)
		if i < 100 {
			scopes = append(scopes, nested(append(nested(name, 3), nested(nil, 2)...), 2)...)
		}
	}
	for name, request := range map[string]record.Request{
		"empty spans":         {Proto: nested(bytes.Repeat(nested(nil, 2), n), 2, 1)},
		"retired scopes":      {Proto: nested(bytes.Repeat(nested(nil, 2), n), retiredScopes, 1)},
		"empty points":        {Signal: record.Metrics, Proto: nested(bytes.Repeat(nested(nil, 1), n), 9, 2, 2, 1)},
		"resources":           {Proto: resources},
		"scopes in a big one": {Proto: nested(append(scopes, nested(bytes.Repeat([]byte("x"), 60_000), 3)...), 1)},
	} {
		var before, after runtime.MemStats
		runtime.GC()
		runtime.GC() // The second empties the pools.
		runtime.ReadMemStats(&before)
		blocks, _, err := new(record.Splitter).Split(request)
		runtime.GC()
		runtime.ReadMemStats(&after)
		kept := int64(after.HeapAlloc) - int64(before.HeapAlloc)
		if weight := weigh(request); err != nil || len(blocks) == 0 || weight < kept || weight > 8*kept {
			t.Errorf("%s: %d bytes weigh %d and keep %d (%v)", name, len(request.Proto), weight, kept, err)
		}
		runtime.KeepAlive(blocks)
	}
}

func TestHeavyRequestsAreStoredInTurn(t *testing.T) {
	lim := defaultLimits
	lim.storingBytes, lim.queueWait = 1, time.Millisecond
	a, entered, release := blocking()
	h := start(t, Config{}, lim, a)
	first := h.exportInBackground("a")
	<-entered
	if err := <-h.exportInBackground("b"); status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), "faster than") {
		t.Errorf("the second got %v", err)
	}
	close(release)
	if err := <-first; err != nil {
		t.Error(err)
	}
}
