package gateway

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/steplens/steplens/rollout"
)

const rolloutID, rolloutStep, rolloutGroup = "steplens.rollout.id", "steplens.rollout.step", "steplens.rollout.group"

func TestWaysToNameARollout(t *testing.T) {
	server := upstream(t, func(w http.ResponseWriter, r *http.Request) {
		equal(t, "what the upstream sees", r.RequestURI+r.Header.Get(rolloutHeader), chatPath+"?a=1")
		replying(chatReply)(w, r)
	})
	f := start(t, Config{RolloutHeader: "x-session-id"}, server)
	for _, c := range []struct {
		prefix      string
		header      []string
		id          string
		step, group any
	}{
		{prefix: "/rollouts/a", id: "a"},
		{prefix: "/rollouts/b%2F%20%C3%A9/group/v1/step/03/", id: "b/ é", step: int64(3), group: "v1"},
		{header: []string{rolloutHeader, "c", stepHeader, "0", groupHeader, "g"}, id: "c", step: int64(0), group: "g"},
		{header: []string{rolloutHeader, "c"}, id: "c", step: int64(0), group: "g"}, // It is remembered.
		{prefix: "/rollouts/c/step/1", header: []string{rolloutHeader, "x"}, id: "c", step: int64(1)},
		{header: []string{"X-Session-Id", "d"}, id: "d"},
		{header: []string{"Baggage", "steplens.rollout.id=e,steplens.rollout.step=4"}, id: "e", step: int64(4)},
	} {
		f.post(200, c.prefix+chatPath+"?a=1", chatBody, c.header...)
		span := f.last(values{
			rolloutID: c.id, rolloutStep: c.step, rolloutGroup: c.group, "steplens.rollout.stage": "generation",
			"steplens.rollout.worker": server.Host,
		})
		equal(t, "trace", span.SpanContext().TraceID(), rollout.TraceID("", c.id))
	}
	for _, prefix := range []string{
		"/rollouts/", "/rollouts/a/step/x", "/rollouts/a/step/-1", "/rollouts/%ff", "/rollouts/" + strings.Repeat("a", 300),
	} {
		f.refused(400, "invalid_request", prefix+chatPath, chatBody)
	}
}

func TestOutcomes(t *testing.T) {
	const status, reward = "steplens.rollout.status", "steplens.rollout.reward"
	f := start(t, Config{}, upstream(t, replying(chatReply)))
	f.servedBy("/rollouts/r/step/2/group/g"+chatPath, chatBody, 2)
	equal(t, "reply", f.post(200, "/rollouts/r", `{"reward": 0}`), `{"calls":2,"id":"r"}`+"\n")
	root := f.last(values{"steplens.rollout.root": true, status: "completed", reward: 0.0, rolloutStep: int64(2), rolloutGroup: "g"})
	calls := f.spans()
	equal(t, "trace", root.SpanContext().TraceID(), calls[0].SpanContext().TraceID())
	equal(t, "covers the calls", !root.StartTime().After(calls[0].StartTime()) && root.EndTime().After(calls[1].EndTime()), true)

	f.post(200, "/rollouts/r/", `{"reward": 0.5}`)
	equal(t, "a later reward", f.last(values{status: nil, reward: 0.5, rolloutStep: int64(2)}).Name(), "rollout.outcome")

	f.servedBy("/rollouts/r"+chatPath, chatBody, 1)
	f.post(200, "/rollouts/r", `{"error": "sandbox died"}`)
	retry := f.last(values{"steplens.rollout.root": true, status: "failed", "error.message": "sandbox died", reward: nil})
	equal(t, "a retry starts anew", retry.StartTime().After(root.EndTime()), true)

	f.post(200, "/rollouts/never-called/step/1", `{"status": "aborted", "start": "2026-01-01T00:00:00Z", "end": "2026-01-01T01:01:00+01:00"}`)
	timed := f.last(values{status: "aborted", rolloutStep: int64(1)})
	equal(t, "length", timed.EndTime().Sub(timed.StartTime()), time.Minute)

	before := len(f.spans())
	for _, body := range []string{
		"", "[]", `{"status":"done"}`, `{"reward":"1"}`, `{"rewards":1}`, `{}{}`, `{"start":"2026-01-02T00:00:00Z","end":"2026-01-01T00:00:00Z"}`,
	} {
		f.refused(400, "invalid_request", "/rollouts/r", body)
	}
	f.refused(413, "too_large", "/rollouts/r", `{"error":"`+strings.Repeat("x", maxOutcomeBytes)+`"}`)
	f.refused(403, "invalid_request", "/rollouts/r", "{}", "Sec-Fetch-Site", "cross-site")
	equal(t, "spans of what was refused", len(f.spans()), before)
}
