package jaeger

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/steplens/steplens/internal/record"
)

const serviceKey = "service.name"

// serviceOf returns a process's service, or Jaeger's name for one that gave none that is usable.
// Dialects do not apply: Jaeger knows none.
func serviceOf(p *record.Process) string {
	for key, value := range p.Attributes() {
		if key != serviceKey {
			continue
		}
		if value.Kind() != record.String {
			return "service-name-wrong-type"
		}
		return cmp.Or(string(value.Bytes()), "empty-service-name")
	}
	return "missing-service-name"
}

// services lists those that sent spans, in order.
func services(source record.Source) []string {
	var names []string
	for _, p := range source.Processes() {
		if p.Activity[record.Traces].Count > 0 {
			names = append(names, serviceOf(p))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// spanQuery selects the spans of the processes that keep accepts.
func spanQuery(source record.Source, columns record.Columns, keep func(*record.Process) bool) record.Query {
	query := record.Query{Signal: record.Traces, Columns: columns}
	for _, p := range source.Processes() {
		if p.Activity[record.Traces].Count > 0 && keep(p) {
			query.Processes = append(query.Processes, p.ID)
		}
	}
	return query
}

type operation struct {
	Name string `json:"name"`
	Kind string `json:"spanKind"`
}

// kindName is empty for a kind that is unspecified or unknown.
func kindName(kind record.SpanKind) string {
	if names := [...]string{"", "internal", "server", "client", "producer", "consumer"}; int(kind) < len(names) {
		return names[kind]
	}
	return ""
}

// A list of operations is a menu. Only span names that hold ids or prompts reach these bounds.
const (
	maxOperations     = 10_000
	maxOperationBytes = 4 << 20
)

// operations lists a service's, in order. An empty kind means any.
func operations(ctx context.Context, source record.Source, service, kind string) ([]operation, error) {
	found, size := map[operation]bool{}, 0
	// listed has a bit for each kind of a name, which saves a look-up in found for each span.
	listed := record.NewMemo(func(string) *uint8 { return new(uint8) })
	query := spanQuery(source, record.Names|record.Details, func(p *record.Process) bool { return serviceOf(p) == service })
	_, err := record.ScanUntil(ctx, source, query, func(b *record.Block) bool {
		for i := range b.Len() {
			spanKind := record.ReadSpanDetail(b.Detail.At(i)).Kind
			kinds, bit := listed.At(&b.Name, i), uint8(1)<<min(spanKind, 7)
			if *kinds&bit != 0 {
				continue
			}
			*kinds |= bit
			if o := (operation{b.Name.At(i), kindName(spanKind)}); (kind == "" || kind == o.Kind) && !found[o] {
				size += len(o.Name)
				if len(found) == maxOperations || size > maxOperationBytes {
					return true
				}
				found[o] = true
			}
		}
		return false
	})
	if err != nil {
		return nil, err
	}
	list := slices.AppendSeq([]operation{}, maps.Keys(found))
	slices.SortFunc(list, func(a, b operation) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind)) })
	return list, nil
}
