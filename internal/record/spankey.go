package record

import "encoding/binary"

// SpanKey is a span's ids in 64 bits, and zero if it has no span id. Within a trace no two are alike.
func SpanKey(trace *[16]byte, span uint64) uint64 {
	if span == 0 {
		return 0
	}
	return Mix(TraceKey(trace) + span)
}

// Mix spreads a number over all 64 bits, and gives no two the same result.
func Mix(x uint64) uint64 {
	const odd = 0x9e3779b97f4a7c15
	x = (x ^ x>>32) * odd
	x = (x ^ x>>29) * odd
	return x ^ x>>32
}

// TraceKey is a trace's id in 64 bits.
func TraceKey(trace *[16]byte) uint64 {
	return Mix(Mix(binary.LittleEndian.Uint64(trace[:])) + binary.LittleEndian.Uint64(trace[8:]))
}
