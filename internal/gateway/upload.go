package gateway

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"sync"
)

const (
	// maxHeldBytes is how much of a request is read before it is sent on. It covers a
	// prompt of 200,000 tokens; the rest of a larger one is scanned as it passes.
	maxHeldBytes = 1 << 20
	// maxEditedBytes is the limit for a request that must be changed, and so held whole. It leaves room for some photographs.
	maxEditedBytes = 64 << 20
	// smallBytes fit in one write with the headers, and cost little to keep while the answer lasts.
	smallBytes = 4 << 10
)

// An upload is a request's body: a head in memory, and perhaps a rest that the
// client is still sending. The transport reads it on a goroutine of its own,
// which can outlive the call.
type upload struct {
	head   []byte
	rest   io.Reader
	length int64 // -1 if unknown, as in http.Request

	mu sync.Mutex
	// observe, if not nil, is shown the rest as it passes.
	observe func([]byte)
	err     error // that ended the rest
}

func uploadOf(body []byte) *upload { return &upload{head: body, length: int64(len(body))} }

// readUpload reads a body into memory, up to just over limit bytes, and shows those to observe.
func readUpload(r *http.Request, limit int64, observe func([]byte)) (*upload, error) {
	u := &upload{rest: r.Body, length: r.ContentLength, observe: observe}
	if r.ContentLength == 0 {
		return uploadOf(nil), nil
	}
	if limit == 0 {
		return u, nil
	}
	// The client may claim any length, so no more than maxHeldBytes are allocated in advance.
	head := bytes.NewBuffer(make([]byte, 0, min(max(r.ContentLength, 0), maxHeldBytes)+bytes.MinRead))
	if _, err := head.ReadFrom(io.LimitReader(u, limit+1)); err != nil {
		return nil, u.failure()
	}
	u.head = head.Bytes()
	if int64(head.Len()) <= limit {
		u.rest = nil
		u.length = int64(head.Len())
	}
	return u, nil
}

func (u *upload) whole() bool { return u.rest == nil }

// Read reads the rest. Once that has ended it is left alone, since net/http closes it when the reply begins.
func (u *upload) Read(p []byte) (int, error) {
	if err := u.end(); err != nil {
		return 0, err
	}
	n, err := u.rest.Read(p)
	u.mu.Lock()
	defer u.mu.Unlock()
	u.err = err
	if u.observe != nil {
		u.observe(p[:n])
	}
	return n, err
}

func (u *upload) end() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.err
}

// pending reports whether the client has more to send.
func (u *upload) pending() bool { return !u.whole() && u.end() == nil }

// arrived reports whether the client has sent all of it.
func (u *upload) arrived() bool { return !u.pending() && u.failure() == nil }

// failure returns the client's fault, if its body could not be read.
func (u *upload) failure() error {
	if err := u.end(); err != nil && err != io.EOF { //nolint:errorlint // A reader returns it as it is.
		return badRequestf("the request's body cannot be read: %v", err)
	}
	return nil
}

// stopObserving lets the caller read what was observed.
func (u *upload) stopObserving() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.observe = nil
}

// attach gives a request the body, from its start.
func (u *upload) attach(r *http.Request) {
	r.Body = nil
	r.GetBody = nil
	r.ContentLength = u.length
	r.TransferEncoding = nil
	if u.length == 0 {
		return
	}
	r.Body = u.open()
	// With GetBody, the transport resends a request that met a closed connection. With an idempotency key it would also resend
	// one that the server may have seen.
	if u.whole() && r.Header["Idempotency-Key"] == nil && r.Header["X-Idempotency-Key"] == nil {
		r.GetBody = func() (io.ReadCloser, error) { return u.open(), nil }
	}
}

// open returns a reader of the body from its start. It uses net.Buffers, which drops its reference to what has been read.
func (u *upload) open() io.ReadCloser {
	switch {
	case !u.whole():
		return io.NopCloser(io.MultiReader(&net.Buffers{u.head}, u))
	case len(u.head) <= smallBytes:
		return io.NopCloser(bytes.NewReader(u.head))
	}
	return io.NopCloser(&net.Buffers{u.head})
}

// dropHead frees the head, so that a long answer does not keep a long prompt in memory.
func (u *upload) dropHead() { u.head = nil }
