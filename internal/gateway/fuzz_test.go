package gateway

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
)

// A rollout's name comes back from its path as it was, and what follows it stays the same path.
func FuzzRolloutPaths(f *testing.F) {
	f.Add("a/b c", "step/007/group/g/v1/chat%2Fcompletions?x=1")
	f.Add("step", "step/-1")
	f.Add("%", "/v1")
	f.Fuzz(func(t *testing.T, name, rest string) {
		u, err := url.ParseRequestURI(rolloutPrefix + url.PathEscape(name) + "/" + rest)
		// Go writes a path anew if it has characters that need escaping.
		if err != nil || u.RawPath != "" && u.EscapedPath() != u.RawPath {
			return
		}
		id, target, problem := readIdentity(&http.Request{URL: u}, "")
		if problem == nil && (id.rollout != name || !strings.HasSuffix(u.Path, target.Path) || target.RawQuery != u.RawQuery) {
			t.Errorf("%v gives %+v and %v", u, id, target)
		}
	})
}

// A prefill worker's reply is refused, or leads to a request for generation only.
func FuzzHandoff(f *testing.F) {
	f.Add(`{"choices":[{"finish_reason":"length","disaggregated_params":{"ctx_request_id":9007199254740993,"ctx_usage":null}}],"usage":{"prompt_tokens":3},"prompt_token_ids":[1]}`)
	f.Add(`{"finish_reason":"length","disaggregated_params":null,"choices":[null]}`)
	f.Fuzz(func(t *testing.T, reply string) {
		for _, api := range []*api{completionsAPI, responsesAPI} {
			if h, err := readHandoff([]byte(reply), api); err == nil && h.pending() {
				request, id := object{}, string(h.params["ctx_request_id"])
				h.apply(request)
				if params := parseObject(parseObject(encode(request))[paramsMember]); params.text("request_type") != "generation_only" || id[0] <= '9' && id[0] != '"' && string(params["ctx_request_id"]) != id {
					t.Errorf("the request is %s", encode(request))
				}
			}
		}
	})
}
