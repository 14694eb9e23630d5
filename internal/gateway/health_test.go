package gateway

import (
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestAHungReplicaLosesItsRollouts(t *testing.T) {
	// The clients leave at once. Whether that counts as a long silence depends on the gateway's longSilence.
	for longSilence, want := range map[time.Duration]string{0: "bb", time.Hour: "aa"} {
		p := newPuppet(t)
		f := start(t, Config{}, upstream(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.RawQuery == "hang" {
				p.serve(w, r)
			} else {
				replying(`{"id":"a"}`)(w, r)
			}
		}), named(t, "b"))
		f.gateway.longSilence = longSilence
		for range maxStalls {
			conn := must(net.Dial("tcp", strings.TrimPrefix(f.url, "http://")))
			fmt.Fprint(conn, "POST /rollouts/1"+chatPath+"?hang HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{}")
			<-p.called
			equal(t, "its other routes still work", f.post(200, "/rollouts/1/tokenize", ""), `{"id":"a"}`)
			conn.Close()
			f.last(values{finish: []string{"cancelled"}, "steplens.gateway.client_left": true})
		}
		f.gateway.front.check(t.Context(), f.gateway.front.replicas[0], f.gateway.transport)
		equal(t, "after a good health check", f.servedBy("/rollouts/1"+chatPath, chatBody, 2), want)
	}
}

func TestWhichAnswersCountAgainstAReplica(t *testing.T) {
	for reply, want := range map[string][2]int{ // stalls and failures, where there was one stall before
		chatReply: {0, 0},
		strings.Replace(chatReply, "stop", "abort", 1): {2, 0},
		"400": {1, 0},
		"429": {1, 0},
		"500": {1, 1},
		events(`{"error":{"type":"BadRequestError","code":400}}`):     {1, 0},
		events(`{"object":"error","code":422}`):                       {1, 0},
		events(`{"error":{"type":"invalid_request_error"}}`):          {1, 0},
		events(`{"error":{"type":"InternalServerError","code":500}}`): {1, 1},
	} {
		f := start(t, Config{}, upstream(t, func(w http.ResponseWriter, r *http.Request) {
			var status int
			if _, err := fmt.Sscan(reply, &status); err == nil {
				w.WriteHeader(status)
			} else {
				replying(reply)(w, r)
			}
		}))
		r := f.gateway.front.replicas[0]
		r.stalls = 1
		got := f.open(http.MethodPost, chatPath, strings.NewReader(chatBody))
		must(io.ReadAll(got.Body))
		got.Body.Close()
		f.spans()
		equal(t, reply, [2]int{r.stalls, r.failures}, want)
	}
}

// twoReplicas returns a pool whose replicas are never called, and a function that stalls one until it is set aside.
func twoReplicas() (p *pool, a, b *replica, stall func(*replica)) {
	p = newPool([]*url.URL{{Host: "127.0.0.1:1"}, {Host: "127.0.0.1:2"}}, slog.New(slog.DiscardHandler))
	return p, p.replicas[0], p.replicas[1], func(r *replica) {
		for range maxStalls {
			p.release(p.acquire(&pin{replica: r, required: true}, nil, true), stalled)
		}
	}
}

func TestAReplicaComesBackByATrial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, a, b, stall := twoReplicas()
		b.busy = 100 // It loses unless the other is in trouble.
		pick := func() *replica { return p.acquire(&pin{}, nil, true) }
		stall(a)
		equal(t, "set aside", pick(), b)
		equal(t, "for a response that it stores", p.acquire(&pin{replica: a, required: true}, nil, false), a)
		for _, trial := range []callResult{stalled, served} {
			time.Sleep(trialPeriod)
			equal(t, "for a call that proves nothing", p.acquire(&pin{}, nil, false), b)
			equal(t, "the trial", pick(), a)
			equal(t, "during the trial", pick(), b)
			p.release(a, trial)
			pick() // It would be one more trial at most.
			equal(t, "is back", pick() == a, trial == served)
		}
	})
}

func TestReplicasThatAllStallAllServe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, a, b, stall := twoReplicas()
		stall(a)
		stall(b)
		for _, want := range []*replica{a, b, a, b} {
			equal(t, "a call", p.acquire(&pin{}, nil, true), want)
		}
		for range 3 {
			equal(t, "a rollout", p.acquire(&pin{replica: b}, nil, true), b)
		}
	})
}

func TestCallsThatAreAbortedTogetherCountOnce(t *testing.T) {
	p := &pool{}
	r := &replica{}
	began := time.Now()
	got := [3]bool{p.isNewAbort(r, began), p.isNewAbort(r, began), p.isNewAbort(r, time.Now())}
	equal(t, "new aborts", got, [3]bool{true, false, true})
}
