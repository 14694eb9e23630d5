// Package webhook posts the findings of live runs as they open and resolve, in a form that Slack accepts.
//
// What has been posted is written in a ledger in the store, so that a restart repeats
// nothing. Of the servers that share a store, one at a time does all this.
package webhook

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/server/monitor"
	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/support/post"
)

const (
	// period is the pause between looks. Each posts one message at most, and Slack allows one a second.
	period      = 2 * time.Second
	maxPostTime = 10 * time.Second
	// maxAttempts, with pauses that double up to maxPause, ride out about half an hour.
	maxAttempts = 14
	maxPause    = 5 * time.Minute
	// A burst of messages may go at once, and then one in each messagePeriod. What waits is sent as one digest.
	burst         = 10
	messagePeriod = 30 * time.Second
	// Up to maxSeparate findings that are due together get a message each. More share a digest.
	maxSeparate = 3
)

// Config says where findings go.
type Config struct {
	// URL is a secret: no error or log line has it.
	URL string
	// Store has the ledger.
	Store store.Store
	// Viewer, if set, is an address that the message's readers can open.
	Viewer string
	Log    *slog.Logger
}

// Counts says what has become of the findings since the start.
type Counts struct {
	Posted, Lost, Waiting int64
	// Failures counts the attempts that failed.
	Failures int64
}

// Notifier posts findings.
type Notifier struct {
	config   Config
	client   *http.Client
	messages *rate.Limiter
	ledger   *ledger
	// due waits to be posted, the urgent first.
	due []*notice
	// No attempt is made before notBefore.
	notBefore time.Time
	failing   bool

	posted, lost, waiting, failures atomic.Int64
}

// notice is an event with the attempts that have been made to post it.
type notice struct {
	monitor.Event
	attempts int
}

// New checks the URL. The Notifier does nothing until Run is called.
func New(config Config) (*Notifier, error) {
	if u, err := url.Parse(config.URL); err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("want an http or https URL, such as that of an incoming webhook of Slack")
	}
	return &Notifier{config: config, client: post.NewClient(maxPostTime, nil), messages: rate.NewLimiter(rate.Every(messagePeriod), burst)}, nil
}

// Counts may be called from any goroutine.
func (n *Notifier) Counts() Counts {
	return Counts{n.posted.Load(), n.lost.Load(), n.waiting.Load(), n.failures.Load()}
}

// Run looks at the live runs until ctx ends. What it has not posted by then is found again after a restart.
func (n *Notifier) Run(ctx context.Context, look func(context.Context) monitor.State) {
	defer n.client.CloseIdleConnections()
	n.config.Store.Alone(ctx, "webhook", func(ctx context.Context) { n.watch(ctx, look) })
}

func (n *Notifier) watch(ctx context.Context, look func(context.Context) monitor.State) {
	defer n.waiting.Store(0)
	n.due = nil
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	var err error
	for {
		n.ledger, err = readLedger(ctx, n.config.Store)
		// Beginning without the ledger would post everything again, so an outage is waited out.
		if !errors.Is(err, record.ErrUnavailable) {
			break
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
	if err != nil && ctx.Err() == nil {
		n.config.Log.Warn("findings that were posted before may be posted again", "error", err)
	}
	for saved := true; ctx.Err() == nil; {
		// A large run's analysis must not hold up what is already due.
		brief, cancel := context.WithTimeout(ctx, period)
		n.enqueue(n.ledger.Observe(look(brief)))
		cancel()
		n.postDue(ctx)
		err := n.ledger.save(ctx)
		if err != nil && saved {
			n.config.Log.Warn("findings may be posted again after a restart", "error", err)
		}
		saved = err == nil
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}

func (n *Notifier) enqueue(events []monitor.Event) {
	for _, event := range events {
		if event.Change != monitor.Reblamed {
			n.due = append(n.due, &notice{Event: event})
		}
	}
	// Urgent findings go first, but a hang that returns must not overtake the message that it had resolved.
	isUrgent := func(notice *notice) bool { return notice.Change == monitor.Opened && notice.Finding.Kind.Urgent() }
	isQueuedBehind := func(at int) bool {
		return slices.ContainsFunc(n.due[:at], func(earlier *notice) bool {
			return earlier.Change == monitor.Resolved && earlier.Run == n.due[at].Run
		})
	}
	var urgent, rest []*notice
	for at, notice := range n.due {
		if isUrgent(notice) && !isQueuedBehind(at) {
			urgent = append(urgent, notice)
		} else {
			rest = append(rest, notice)
		}
	}
	n.due = append(urgent, rest...)
}

func (n *Notifier) postDue(ctx context.Context) {
	due := n.due
	defer func() { n.waiting.Store(int64(len(n.due))) }()
	if len(due) == 0 || time.Now().Before(n.notBefore) || !n.failing && !n.messages.Allow() {
		return
	}
	if len(due) <= maxSeparate {
		due = due[:1]
	}
	wait, err := n.send(ctx, compose(due, n.config.Viewer))
	if err == nil {
		n.failing = false
		n.posted.Add(int64(len(due)))
		for _, notice := range due {
			notice.Delivered()
		}
		n.due = n.due[len(due):]
		return
	}
	if ctx.Err() != nil {
		return
	}
	n.failures.Add(1)
	attempts := 0
	var abandoned []*notice
	for _, notice := range due {
		notice.attempts++
		attempts = max(attempts, notice.attempts)
		if notice.attempts >= maxAttempts || errors.Is(err, errRefused) {
			abandoned = append(abandoned, notice)
		}
	}
	if len(abandoned) > 0 {
		n.lost.Add(int64(len(abandoned)))
		n.due = slices.DeleteFunc(n.due, func(e *notice) bool { return slices.Contains(abandoned, e) })
		n.config.Log.Warn("gave up posting to the webhook", "findings", len(abandoned), "first", abandoned[0].Finding.Summary, "cause", err)
	} else if !n.failing {
		n.config.Log.Warn("cannot post to the webhook; will keep trying", "cause", err)
	}
	n.failing = true
	n.notBefore = time.Now().Add(min(max(wait, time.Second<<(attempts-1)), maxPause))
}

var errRefused = errors.New("check its URL")

// send posts a message. With an error, it returns how long the receiver asks it to wait.
func (n *Notifier) send(ctx context.Context, message []byte) (time.Duration, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, n.config.URL, bytes.NewReader(message))
	if err != nil {
		return 0, post.WithoutURL(err)
	}
	request.Header.Set("Content-Type", "application/json")
	reply, err := n.client.Do(request)
	if err != nil {
		// Some services keep the secret in the host's name, which errors of DNS and TLS repeat.
		return 0, errors.New(strings.ReplaceAll(post.WithoutURL(err).Error(), request.URL.Hostname(), "HOST"))
	}
	defer reply.Body.Close()
	// The body is not shown, since error pages tend to repeat the path.
	_, _ = io.CopyN(io.Discard, reply.Body, 64<<10) // Only so that the connection is kept.
	code := reply.StatusCode
	answer := fmt.Sprintf("it answered %d %s", code, http.StatusText(code))
	switch {
	case code < 300:
		return 0, nil
	case code == http.StatusRequestTimeout, code == http.StatusTooManyRequests, code >= 500:
		return post.RetryAfter(reply), errors.New(answer)
	}
	return 0, fmt.Errorf("%s; %w", answer, errRefused)
}
