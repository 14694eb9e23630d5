package record

// Signal is one of OTLP's three kinds of telemetry. The values are stored on disk.
type Signal uint8

// The signals. A record is a span, a metric's data point or a log record.
const (
	Traces Signal = iota
	Metrics
	Logs
)

// Signals lists every signal, indexed by its value.
var Signals = [...]Signal{Traces, Metrics, Logs}

// String returns the signal's name as it stands in OTLP's routes.
func (s Signal) String() string {
	return [...]string{"traces", "metrics", "logs"}[s]
}

// Request is one OTLP export request in protobuf, the form in which all
// telemetry reaches ingest, whatever form it arrived in.
type Request struct {
	Signal Signal
	Proto  []byte
}

// Limits on one request, from the network or from a file.
const (
	// MaxRequestBytes is the limit that the OTLP specification advises. It
	// holds before and after decompression.
	MaxRequestBytes = 64 << 20
	// MaxDepth bounds the nesting of protobuf messages. A map within an
	// attribute takes three levels, so values may nest some 30 deep.
	MaxDepth = 100
)
