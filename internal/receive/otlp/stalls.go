package otlp

import (
	"net/http"
	"sync"
	"time"
)

// uploads tracks the requests whose bodies are still arriving. Each holds memory, so when the budget runs out, those that
// have stalled are cut off. Otherwise the ranks behind one dead switch would keep all others out until they timed out.
type uploads struct {
	stall time.Duration

	mu      sync.Mutex
	began   map[*http.ResponseController]time.Time
	checked time.Time
}

// begin notes an upload. End must be called before the handler returns.
func (u *uploads) begin(w http.ResponseWriter) (end func()) {
	upload := http.NewResponseController(w)
	u.mu.Lock()
	defer u.mu.Unlock()
	u.began[upload] = time.Now()
	return func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		delete(u.began, upload)
	}
}

// cutStalled fails the reads of stalled uploads, whose senders are then told to retry.
func (u *uploads) cutStalled() {
	u.mu.Lock()
	defer u.mu.Unlock()
	// Thousands of requests may be refused at once, and one check serves them all.
	now := time.Now()
	if now.Sub(u.checked) < u.stall/10 {
		return
	}
	u.checked = now
	for upload, began := range u.began {
		if now.Sub(began) >= u.stall {
			_ = upload.SetReadDeadline(began) // It fails only if the connection has gone.
			delete(u.began, upload)
		}
	}
}
