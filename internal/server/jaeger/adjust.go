package jaeger

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

// sdkKeys describe a process, though some clients put them on spans.
var sdkKeys = []string{"telemetry.sdk.language", "telemetry.sdk.name", "telemetry.sdk.version", "telemetry.distro.name", "telemetry.distro.version"}

// adjust makes the small changes that Jaeger makes unless it is asked for raw
// traces. If no span was left out, a missing parent gets a warning.
func (t *trace) adjust(whole bool) {
	ids := t.byID()
	resources := map[*resourcepb.Resource]bool{}
	for _, s := range t.spans {
		if whole && len(s.ParentSpanId) > 0 && ids[string(s.ParentSpanId)] == nil {
			s.warnings = append(s.warnings, fmt.Sprintf("Its parent, %x, has not arrived.", s.ParentSpanId))
		}
		links := len(s.Links)
		s.Links = slices.DeleteFunc(s.Links, func(l *tracepb.Span_Link) bool { return idOf(l.TraceId) == traceID{} })
		if len(s.Links) < links {
			s.warnings = append(s.warnings, "Links that have no trace id are left out.")
		}
		s.moveSDKAttributes()
		resources[s.resource.Resource] = true
		spellAddresses(s.Attributes)
		sortAttributes(s.Attributes)
		sortAttributes(s.scope.GetScope().GetAttributes())
		for _, event := range s.Events {
			sortAttributes(event.Attributes)
		}
		for _, link := range s.Links {
			sortAttributes(link.Attributes)
		}
	}
	for resource := range resources {
		spellAddresses(resource.Attributes)
		sortAttributes(resource.Attributes)
	}
}

func (s *span) moveSDKAttributes() {
	resource := s.resource.Resource
	s.Attributes = slices.DeleteFunc(s.Attributes, func(a *commonpb.KeyValue) bool {
		if !slices.Contains(sdkKeys, a.Key) {
			return false
		}
		if known := find(resource.Attributes, a.Key); known != nil {
			return proto.Equal(known, a.Value)
		}
		resource.Attributes = append(resource.Attributes, a)
		return true
	})
}

// spellAddresses writes out the IPv4 addresses that Jaeger's old clients sent as numbers.
func spellAddresses(attributes []*commonpb.KeyValue) {
	for _, a := range attributes {
		if n, ok := a.Value.GetValue().(*commonpb.AnyValue_IntValue); ok && (a.Key == "ip" || a.Key == "peer.ipv4") {
			a.Value = stringValue(netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, uint32(n.IntValue)))).String())
		}
	}
}

func sortAttributes(attributes []*commonpb.KeyValue) {
	slices.SortStableFunc(attributes, func(a, b *commonpb.KeyValue) int { return cmp.Compare(a.Key, b.Key) })
}

// find returns nil if there is no such attribute.
func find(attributes []*commonpb.KeyValue, key string) *commonpb.AnyValue {
	for _, a := range attributes {
		if a.Key == key {
			return a.Value
		}
	}
	return nil
}

func stringValue(text string) *commonpb.AnyValue {
	return &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: text}}
}

func idOf(bytes []byte) (id traceID) {
	copy(id[:], bytes)
	return id
}
