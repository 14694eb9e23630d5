package gateway

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	lru "github.com/hashicorp/golang-lru/v2"
	"go.opentelemetry.io/otel/trace"

	"github.com/steplens/steplens/internal/instrument"
	"github.com/steplens/steplens/rollout"
)

const (
	rolloutPrefix = "/rollouts/"
	rolloutHeader = "Steplens-Rollout"
	stepHeader    = "Steplens-Step"
	groupHeader   = "Steplens-Group"
)

// An identity says which rollout a call is of. Any part may be empty.
type identity struct{ rollout, step, group string }

// readIdentity reads /rollouts/ID/step/N/group/G off the path, or else the
// headers, and returns what is left of the URL. The path is empty if nothing follows.
func readIdentity(r *http.Request, otherHeader string) (id identity, target *url.URL, _ *problem) {
	target = r.URL
	if rest, ok := strings.CutPrefix(r.URL.EscapedPath(), rolloutPrefix); ok {
		next := func() string {
			var segment string
			segment, rest, _ = strings.Cut(rest, "/")
			segment, _ = url.PathUnescape(segment) // EscapedPath is well formed.
			return segment
		}
		id.rollout = next()
		if id.rollout == "" {
			return id, nil, badRequestf("the path has no rollout id: use %sID/v1", rolloutPrefix)
		}
		for strings.HasPrefix(rest, "step/") || strings.HasPrefix(rest, "group/") {
			if next() == "step" {
				id.step = next()
			} else {
				id.group = next()
			}
		}
		target = &url.URL{RawQuery: r.URL.RawQuery}
		rest = strings.TrimLeft(rest, "/")
		if rest != "" {
			target.RawPath = "/" + rest
			target.Path, _ = url.PathUnescape(target.RawPath)
		}
	}
	id.fill(identity{cmp.Or(r.Header.Get(rolloutHeader), r.Header.Get(otherHeader)), r.Header.Get(stepHeader), r.Header.Get(groupHeader)})
	return id, target, id.check()
}

func (id *identity) fill(from identity) {
	*id = identity{cmp.Or(id.rollout, from.rollout), cmp.Or(id.step, from.step), cmp.Or(id.group, from.group)}
}

// check refuses what reports could not show, and writes the step in one way.
func (id *identity) check() *problem {
	for _, name := range []string{id.rollout, id.group} {
		if len(name) > maxNameBytes || !utf8.ValidString(name) {
			return badRequestf("a rollout's id and group must be UTF-8 of at most %d bytes", maxNameBytes)
		}
	}
	if id.step != "" {
		step, err := strconv.ParseUint(id.step, 10, 31)
		if err != nil {
			return badRequestf("a rollout's step must be a whole number from 0 up, not %.40q", id.step)
		}
		id.step = strconv.FormatUint(step, 10)
	}
	return nil
}

// contradicts reports whether the same id is being used again, for another rollout.
func (id identity) contradicts(other identity) bool {
	differ := func(a, b string) bool { return a != b && a != "" && b != "" }
	return differ(id.step, other.step) || differ(id.group, other.group)
}

// enter returns ctx as a part of the rollout, and in its trace unless the caller sent one.
func (id identity) enter(ctx context.Context) context.Context {
	var options []rollout.Option
	if step, err := strconv.Atoi(id.step); err == nil {
		options = append(options, rollout.WithStep(step))
	}
	if id.group != "" {
		options = append(options, rollout.WithGroup(id.group))
	}
	if !trace.SpanContextFromContext(ctx).IsValid() {
		ctx = trace.ContextWithSpanContext(ctx, trace.SpanContext{}.WithTraceID(rollout.TraceID(instrument.CurrentRun().ID, id.rollout)))
	}
	return rollout.Join(ctx, id.rollout, options...)
}

// maxSessions is several steps of the largest RL jobs, in some 20 MB. Beyond it, the session that was idle longest loses its
// replica and its start time. Its calls still join its rollout.
const maxSessions = 1 << 16

// sessions are the rollouts that have called lately.
type sessions struct {
	mu   sync.Mutex
	byID *lru.Cache[string, *session]
}

type session struct {
	front, decode pin
	// The lock of the sessions guards the rest.
	identity
	// start is the time of the first of the calls since the last outcome.
	start time.Time
	calls int
}

func newSessions() *sessions {
	byID, _ := lru.New[string, *session](maxSessions) // Only a size below one fails.
	return &sessions{byID: byID}
}

// find returns a session or nil.
func (s *sessions) find(rollout string) *session {
	found, _ := s.byID.Peek(rollout)
	return found
}

// join counts a call, and completes its identity from the calls before it.
func (s *sessions) join(id identity, arrival time.Time) (*session, identity) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found, ok := s.byID.Get(id.rollout)
	if !ok || found.contradicts(id) {
		// The strings are copied so that the session does not keep the whole request in memory.
		found = &session{identity: identity{rollout: strings.Clone(id.rollout), group: strings.Clone(id.group)}}
		s.byID.Add(found.rollout, found)
	}
	found.fill(id)
	if found.calls == 0 || arrival.Before(found.start) {
		found.start = arrival
	}
	found.calls++
	return found, found.identity
}

// takeCalls returns the number of a rollout's calls since its last outcome and the start of the first, and resets the count. It
// completes id from the session.
func (s *sessions) takeCalls(id *identity) (calls int, start time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found, ok := s.byID.Get(id.rollout)
	if !ok || found.contradicts(*id) {
		return 0, time.Time{}
	}
	found.fill(*id)
	*id = found.identity
	calls = found.calls
	found.calls = 0
	return calls, found.start
}
