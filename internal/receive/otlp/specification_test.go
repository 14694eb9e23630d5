package otlp

import (
	"net/http"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/record"
)

func TestUnknownMembersAreIgnoredWhateverTheyHold(t *testing.T) {
	h := start(t, Config{}, defaultLimits, nil)
	for member, want := range map[string]string{
		`"later":{"resourceSpans":5}`:         "{}",
		`"later":` + jsonBody:                 "{}",
		`"resourceLogs":[{"scopeLogs":[{}]}]`: `"only the body's traces were taken`,
	} {
		r := h.post("/v1/traces", []byte("{"+member+","+jsonBody[1:]), "Content-Type", jsonType)
		if r.status != http.StatusOK || !strings.Contains(string(r.body), want) {
			t.Errorf("%s: %d %s", member, r.status, r.body)
		}
		h.wantOnly(member, record.Traces, wire("a"))
	}
	h.post("/v1/traces", []byte(`{"result":`+jsonBody+"}"), "Content-Type", jsonType)
	h.wantOnly("a request in a wrapper", record.Traces, wire("a"))
}

func TestRepliesHaveTheTypeOfTheirRequests(t *testing.T) {
	h := start(t, Config{}, defaultLimits, nil)
	for _, contentType := range []string{protobufType, "application/protobuf", jsonType} {
		for _, body := range []string{"", "\xff"} {
			if r := h.post("/v1/traces", []byte(body), "Content-Type", contentType); r.header.Get("Content-Type") != contentType {
				t.Errorf("%s: %+v", contentType, r)
			}
		}
	}
	if r := h.post("/v1/traces", wire("a"), "Content-Encoding", "br"); r.header.Get("Accept-Encoding") != encodings {
		t.Errorf("an unknown compression: %+v", r)
	}
}
