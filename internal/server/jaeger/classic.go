package jaeger

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/steplens/steplens/internal/record"
)

// How far back Jaeger looks, unless it is told.
const (
	searchLookback       = 48 * time.Hour
	dependenciesLookback = 24 * time.Hour
)

// notFound is matched as text by some of Jaeger's clients.
const notFound = "trace not found"

type classicReply struct {
	Data   any            `json:"data"`
	Total  int            `json:"total"`
	Limit  int            `json:"limit"`
	Offset int            `json:"offset"`
	Errors []classicFault `json:"errors"`
}

type classicFault struct {
	Code    int    `json:"code,omitempty"`
	Message string `json:"msg"`
	TraceID string `json:"traceID,omitempty"`
}

func classicError(status int, message string) any {
	return classicReply{Errors: []classicFault{{Code: status, Message: message}}}
}

func classicList[T any](items []T) classicReply {
	return classicReply{Data: append([]T{}, items...), Total: len(items)}
}

func classicServices(_ *http.Request, source record.Source) (any, error) {
	return classicList(services(source)), nil
}

func classicOperationNames(r *http.Request, source record.Source) (any, error) {
	found, err := operations(r.Context(), source, r.PathValue("service"), "")
	var names []string
	for _, o := range found {
		names = append(names, o.Name)
	}
	return classicList(slices.Compact(names)), err
}

func classicOperations(r *http.Request, source record.Source) (any, error) {
	p := paramsOf(r)
	service := p.required("service")
	if p.err != nil {
		return nil, p.err
	}
	found, err := operations(r.Context(), source, service, p.text("spanKind"))
	return classicList(found), err
}

func (p *params) classicWindow(fallback window) window {
	return window{p.nanoseconds("start", time.Microsecond, fallback.first), p.nanoseconds("end", time.Microsecond, fallback.last)}
}

func classicTrace(r *http.Request, source record.Source) (any, error) {
	p := paramsOf(r)
	id := p.traceID(r.PathValue("id"))
	how := replyOptions{p.flag("raw"), p.classicWindow(always)}
	if p.err != nil {
		return nil, p.err
	}
	traces, err := gather(r.Context(), source, []traceID{id}, maxReplyBytes)
	if err == nil && len(traces) == 0 {
		err = &refusal{http.StatusNotFound, notFound}
	}
	return classicTraces(traces, how, nil), err
}

func classicSearch(r *http.Request, source record.Source) (_ any, err error) {
	p, now := paramsOf(r), time.Now()
	s := search{
		operation: p.text("operation"), began: p.classicWindow(window{now.Add(-searchLookback).UnixNano(), now.UnixNano()}),
		minDuration: p.duration("minDuration"), maxDuration: p.duration("maxDuration"), tags: p.tags("tags"), limit: p.limit("limit"),
	}
	for _, pair := range p.values["tag"] {
		key, value, ok := strings.Cut(pair, ":")
		s.tags[key] = value
		if !ok {
			p.fail("parameter 'tag' is %.80q; want KEY:VALUE", pair)
		}
	}
	how := replyOptions{p.flag("raw"), s.began}
	var ids []traceID
	for _, text := range p.values["traceID"] {
		ids = append(ids, p.traceID(text))
	}
	if len(ids) == 0 {
		s.service = p.required("service")
	}
	s.check(p)
	if p.err != nil {
		return nil, p.err
	}
	if len(ids) == 0 {
		ids, err = s.run(r.Context(), source)
		if err != nil {
			return nil, err
		}
	}
	traces, err := gather(r.Context(), source, ids, maxReplyBytes)
	return classicTraces(traces, how, ids), err
}

// classicTraces lists as errors the wanted traces that it does not have.
func classicTraces(traces []*storedTrace, how replyOptions, wanted []traceID) stream {
	var faults []classicFault
	found := map[traceID]bool{}
	for _, t := range traces {
		// Viewers fail on a trace without spans.
		found[t.id] = true
		if len(t.spans) == 0 {
			const message = "its spans are too large for this reply; ask for it alone, or use steplens export"
			faults = append(faults, classicFault{Message: message, TraceID: traceText(t.id)})
		}
	}
	for _, id := range wanted {
		if !found[id] {
			faults = append(faults, classicFault{Message: notFound, TraceID: traceText(id)})
		}
	}
	encoded, _ := json.Marshal(faults) // Strings always encode.
	return stream{`{"data":`, `,"total":0,"limit":0,"offset":0,"errors":` + string(encoded) + "}", func(yield func(any) bool) {
		for _, t := range traces {
			if len(t.spans) > 0 && !yield(t.decode(how).classic(how.raw)) {
				return
			}
		}
	}}
}

func classicDependencies(r *http.Request, source record.Source) (any, error) {
	p := paramsOf(r)
	end := max(0, p.nanoseconds("endTs", time.Millisecond, time.Now().UnixNano()))
	lookback := max(0, p.nanoseconds("lookback", time.Millisecond, int64(dependenciesLookback)))
	if p.err != nil {
		return nil, p.err
	}
	links, err := dependencies(r.Context(), source, window{end - lookback, end}, maxLinkedSpans)
	if service := p.text("service"); service != "" {
		links = slices.DeleteFunc(links, func(l dependency) bool { return l.Parent != service && l.Child != service })
	}
	return classicReply{Data: links}, err
}
