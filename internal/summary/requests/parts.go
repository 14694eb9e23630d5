package requests

import (
	"cmp"

	"github.com/steplens/steplens/internal/support/unknown"
)

// PartNames are the parts of a request's latency, in the order in which it meets them.
var PartNames = [...]string{"routing", "front_end", "queue", "prefill", "kv_transfer", "decode"}

// Parts splits a request's latency. What is not known of the wait for the first token counts
// as prefill, and the time behind another's prompt as queue. A part may be unknown.
func (r *Request) Parts() [len(PartNames)]float32 {
	before := OrZero(r.Routing) + r.FrontEnd + OrZero(r.Queue) + r.Behind + r.Prefill + r.Transfer()
	transfer := r.KVTransfer
	if Known(transfer) {
		transfer = r.Transfer()
	}
	return [...]float32{r.Routing, cmp.Or(r.FrontEnd, unknown.Float32), r.Queue + r.Behind, r.Prefill, transfer, max(r.E2E-before, 0)}
}

// Transfer is the time that the KV transfer added to the first token. SGLang's
// transfer stage also holds the wait for the prefill server, which is no transfer.
func (r *Request) Transfer() float32 {
	if !Known(r.KVTransfer) {
		return 0
	}
	if rest := r.TTFT - r.FrontEnd - r.Behind - OrZero(r.Queue) - r.Prefill; rest < r.KVTransfer {
		return max(rest, 0)
	}
	return r.KVTransfer
}
