package requests

import (
	"cmp"
	"slices"

	"github.com/steplens/steplens/internal/support/unknown"
)

// pickLegs gives each child of a row a role, and returns the child that answered in each role, or none. A leg whose span gives
// no role is a prefill leg if it made at most one token.
func (j *joiner) pickLegs(at int32) (prefill, decode int32) {
	prefill, decode = none, none
	first := j.families[at].firstChild
	oneToken := false
	for child := first; child != none; child = j.families[child].nextSibling {
		oneToken = oneToken || j.row(child).Role != Decode && j.row(child).OutputTokens == 1
	}
	for child := first; child != none; child = j.families[child].nextSibling {
		row := j.row(child)
		role := row.Role
		if role == Whole {
			// A decode leg that was cancelled or failed has no tokens, and comes after the prefill leg's one.
			role = Decode
			if row.OutputTokens == 1 || row.OutputTokens < 1 && !oneToken && j.isEarliest(child, first) {
				role = Prefill
			}
			j.descend(child, 0, func(r *Request) { r.Role = role })
		}
		if role == Prefill {
			prefill = j.better(prefill, child)
		} else {
			decode = j.better(decode, child)
		}
	}
	return prefill, decode
}

// isEarliest reports whether a row arrived no later than its siblings. It looks only at the first few, since a router has two
// legs, and a few more if it retried.
func (j *joiner) isEarliest(at, first int32) bool {
	for other, seen := first, 0; other != none && seen < maxAlike; other, seen = j.families[other].nextSibling, seen+1 {
		if j.row(other).Arrival < j.row(at).Arrival {
			return false
		}
	}
	return true
}

// foldRouter replaces a router's row by the whole request that it and its legs make.
func (j *joiner) foldRouter(at int32) {
	router := j.row(at)
	prefill, decode := j.pickLegs(at)
	if prefill != none {
		j.learnName(prefill, router.prefillServer)
	}
	if decode != none {
		j.learnName(decode, router.Replica)
		j.passID(router, j.row(decode))
	}
	if prefill != none {
		j.passID(router, j.row(prefill))
	}
	whole := j.joinLegs(j.rowOrNil(prefill), j.rowOrNil(decode), router.Routing)
	if decode == none && Known(router.E2E) {
		// The router timed the whole request, and the decode server did not export.
		whole.TTFT = router.TTFT
		whole.TPOT = router.TPOT
		whole.E2E = router.E2E
		whole.OutputTokens = router.OutputTokens
		whole.Finish = router.Finish
	}
	if decode == none && router.Error != 0 && whole.Error == 0 && Known(router.Routing) {
		whole.Replica = cmp.Or(router.Replica, whole.Replica) // It failed after the decode server was chosen.
	}
	whole.TTFT = either(whole.TTFT, router.TTFT)
	whole.E2E = either(whole.E2E, router.E2E)
	whole.TPOT = either(whole.TPOT, router.TPOT)
	whole.fillFrom(router)
	whole.Arrival = router.Arrival
	whole.Error = cmp.Or(router.Error, whole.Error)
	whole.Ending = cmp.Or(router.Ending, whole.Ending)
	whole.CutOff = cmp.Or(router.CutOff, whole.CutOff)
	whole.Gap = router.Gap
	whole.kind = router.kind
	whole.marks = router.marks
	*router = whole
}

// joinLegs returns the request that two legs make, of which one may be nil. lead is the router's time until it chose the decode
// server, and may be unknown. Only lengths of time are added up: the clocks of two servers are never compared.
func (j *joiner) joinLegs(prefill, decode *Request, lead float32) Request {
	if decode == nil {
		whole := *prefill
		whole.Role = Whole
		return whole
	}
	whole := *decode
	if prefill == nil {
		if Known(lead) {
			whole.Role = Whole
			whole.TTFT = lead + decode.TTFT
			whole.E2E = lead + decode.E2E
			whole.Queue = unknown.Float32
			whole.Prefill = restOfFirstToken(&whole)
		}
		return whole
	}
	whole.Role = Whole
	whole.InputTokens = max(decode.InputTokens, prefill.InputTokens)
	whole.Model = cmp.Or(decode.Model, prefill.Model)
	whole.CachedTokens = prefill.CachedTokens
	if prefill.Error != 0 {
		whole.Error = prefill.Error
		whole.Replica = prefill.Replica
	}
	if decode.kind == rootSpan {
		// SGLang sends both legs at once, so the decode leg's times already hold the prefill.
		whole.Queue = prefill.Queue
		whole.Prefill = prefill.Prefill
		return whole
	}
	whole.Routing = max(lead-prefill.E2E, 0)
	lead = either(lead, prefill.E2E)
	whole.Arrival = prefill.Arrival
	whole.TTFT = lead + decode.TTFT
	whole.E2E = lead + decode.E2E
	whole.Queue = prefill.Queue + decode.Queue
	whole.FrontEnd = prefill.FrontEnd + decode.FrontEnd
	whole.Behind = prefill.Behind + decode.Behind
	whole.Prefill = restOfFirstToken(&whole)
	return whole
}

// joinLooseLegs deals with the legs that have no router's span above them.
// Those that share an id, or a parent and a prompt's length, are paired in
// order of arrival. Of the rest the decode leg counts as the request.
func (j *joiner) joinLooseLegs(isUnfinished func(finish Label) bool) {
	type pairKey struct {
		shared uint64
		tokens int32
	}
	keyOf := func(at int32) pairKey {
		if row := j.row(at); row.kind != rootSpan {
			if pair, ok := j.pairs[at]; ok {
				return pairKey{pair, unknown.Int}
			}
			return pairKey{j.link(at).parent, row.InputTokens}
		}
		return pairKey{shared: cmp.Or(j.link(at).shared, j.link(at).parent)}
	}
	prefills, decodes := j.looseLegs()
	waiting := map[pairKey][]int32{}
	for _, at := range prefills {
		if key := keyOf(at); key.shared != 0 && j.handedOn(j.row(at), isUnfinished) {
			waiting[key] = append(waiting[key], at)
		}
	}
	for _, at := range decodes {
		key := keyOf(at)
		if queue := waiting[key]; len(queue) > 0 {
			prefill, decode := j.row(queue[0]), j.row(at)
			waiting[key] = queue[1:]
			whole := j.add(new(j.joinLegs(prefill, decode, unknown.Float32)), link{})
			whole.marks = outer
			j.passID(whole, decode)
			j.passID(whole, prefill)
			prefill.marks |= inner
			decode.marks |= inner
		}
	}
	// Each decode leg that is still alone accounts for one prefill leg.
	alone := 0
	for _, at := range decodes {
		if j.row(at).marks&inner == 0 {
			alone++
		}
	}
	for _, at := range prefills {
		if row := j.row(at); row.marks&inner == 0 && row.Error == 0 && j.handedOn(row, isUnfinished) && alone > 0 {
			row.marks |= inner
			j.gaps.LoosePrefills++
		}
	}
	j.dropLooseRouters(len(prefills) + len(decodes))
}

// handedOn reports whether a prefill leg left its answer for a decode leg to finish.
func (j *joiner) handedOn(row *Request, isUnfinished func(Label) bool) bool {
	return row.kind == rootSpan || row.Finish == 0 || isUnfinished(row.Finish)
}

// looseLegs lists the legs that are part of no request yet, in order of
// arrival. TensorRT-LLM does not mark a prefill leg: where there are decode
// legs, a server that never made a second token is taken for a prefill server.
func (j *joiner) looseLegs() (prefills, decodes []int32) {
	generates := make([]bool, len(j.replicas))
	for at, row := range j.all() {
		j.roles[row.Replica] = max(j.roles[row.Replica], row.Role)
		if row.Role == Decode && row.marks&inner == 0 {
			decodes = append(decodes, at)
		}
		generates[row.Replica] = generates[row.Replica] || row.Role == Whole && row.OutputTokens > 1 && row.marks&outer == 0
	}
	for at, row := range j.all() {
		if row.marks&(inner|outer) != 0 {
			continue
		}
		if row.Role == Whole && row.kind == serverSpan && len(decodes) > 0 && !generates[row.Replica] && row.OutputTokens == 1 {
			row.Role = Prefill
		}
		if row.Role == Prefill {
			prefills = append(prefills, at)
		}
	}
	for _, legs := range [][]int32{prefills, decodes} {
		slices.SortFunc(legs, j.compare)
	}
	return prefills, decodes
}

// dropLooseRouters drops up to one router's span without legs for each leg without a router, since the two are probably one
// request. Routers that failed are kept, because a server writes no span for a failure.
func (j *joiner) dropLooseRouters(looseLegs int) {
	var loose []int32
	for at, row := range j.all() {
		if row.kind != routerSpan || row.marks&outer != 0 {
			continue
		}
		row.Routing = unknown.Float32
		row.Prefill = row.TTFT
		if row.Error == 0 && row.marks&inner == 0 {
			loose = append(loose, at)
		}
	}
	if len(loose) > looseLegs {
		slices.SortFunc(loose, j.compare)
	}
	for n, at := range loose {
		if row := j.row(at); n < looseLegs {
			j.gaps.LooseRouters++
			row.kind = noSpan
		} else if !Known(row.E2E) {
			j.gaps.BareRouters++
		}
	}
}
