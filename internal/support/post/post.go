// Package post helps to POST to a URL that the user gave, which may be a secret.
package post

import (
	"crypto/tls"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// NewClient returns a client with connections of its own. The TLS configuration may be nil.
// It follows no redirect, which would turn a POST into a GET whose success means nothing.
func NewClient(timeout time.Duration, config *tls.Config) *http.Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig = config.Clone()
	return &http.Client{
		Timeout: timeout, Transport: transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// WithoutURL returns the cause of a client's error, whose own text has the URL.
func WithoutURL(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return wrapped.Err
	}
	return err
}

// RetryAfter returns how long a reply asks its client to wait, or zero.
func RetryAfter(reply *http.Response) time.Duration {
	text := reply.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if at, err := http.ParseTime(text); err == nil {
		return max(0, time.Until(at))
	}
	return 0
}
