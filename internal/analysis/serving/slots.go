package serving

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/steplens/steplens/internal/summary/requests"
)

// member is a station as one of a group of peers.
type member struct {
	station int
	model   requests.Label
	// rows are its requests for the group's model, and served all of them, which make its load.
	rows, served []*request
}

// peerGroups returns the groups of two or more stations that served one model in one role. Where no model is named, they share a service.
func (a *analysis) peerGroups(include func(station) bool) (groups [][]*member) {
	type key struct {
		role           requests.Role
		model, service string
	}
	byKey := map[key][]*member{}
	for i, s := range a.stations {
		if !include(s) {
			continue
		}
		byModel := map[requests.Label][]*request{}
		if slices.ContainsFunc(s.served, func(row *request) bool { return row.Model != s.served[0].Model }) {
			for _, row := range s.served {
				byModel[row.Model] = append(byModel[row.Model], row)
			}
		} else {
			byModel[s.served[0].Model] = s.served
		}
		for model, rows := range byModel {
			k := key{role: s.role, model: cmp.Or(a.Models[model], a.meteredModel(i))}
			if k.model == "" && isNamedService(s.service) {
				k.service = s.service
			}
			byKey[k] = append(byKey[k], &member{i, model, rows, s.served})
		}
	}
	for _, k := range slices.SortedFunc(maps.Keys(byKey), func(a, b key) int {
		return cmp.Or(cmp.Compare(a.role, b.role), cmp.Compare(a.model, b.model), cmp.Compare(a.service, b.service))
	}) {
		if len(byKey[k]) > 1 {
			groups = append(groups, byKey[k])
		}
	}
	return groups
}

// slot is what each member of a group was sent in one short time. Those in one slot served at the same time.
type slot []allotment

// allotment is one member's part of a slot.
type allotment struct {
	member *member
	rows   []*request
}

const (
	// A slot lasts until some member has had slotRequests, which give a median to a few percent,
	// and for slotLength, which outlasts a batch. A short run still gets minSlots.
	slotRequests = 16
	slotLength   = int64(30 * time.Second)
	minSlots     = 16
	// stretchSlots, four hours or more, bound the time and the memory that judging a stretch takes.
	stretchSlots = 512
)

// stretchesOf cuts a group's time into stretches. The cuts are made from the start, so only the last stretch changes as a run grows.
func stretchesOf(group []*member) (stretches []*stretch) {
	slots := slotsOf(group)
	several := len(slots) >= stretchSlots*3/2
	for len(slots) >= stretchSlots*3/2 {
		stretches = append(stretches, &stretch{slots: slots[:stretchSlots], oneOfMany: true})
		slots = slots[stretchSlots:]
	}
	return append(stretches, &stretch{slots: slots, oneOfMany: several, latest: true})
}

func slotsOf(group []*member) (slots []slot) {
	// Both lists have the rows that are in no slot yet: of the members that have not begun, and of those that have.
	var waiting, serving []allotment
	last := int64(0)
	for _, m := range group {
		waiting = append(waiting, allotment{m, m.rows})
		last = max(last, m.rows[len(m.rows)-1].Arrival)
	}
	slices.SortStableFunc(waiting, func(a, b allotment) int { return cmp.Compare(a.rows[0].Arrival, b.rows[0].Arrival) })
	length := min(slotLength, (last-waiting[0].rows[0].Arrival)/minSlots)
	for len(waiting)+len(serving) > 0 {
		start, full := last, last
		consider := func(s allotment) {
			start = min(start, s.rows[0].Arrival)
			if len(s.rows) >= slotRequests {
				full = min(full, s.rows[slotRequests-1].Arrival)
			}
		}
		for _, s := range serving {
			consider(s)
		}
		for ; len(waiting) > 0 && waiting[0].rows[0].Arrival <= max(full, start+length); waiting = waiting[1:] {
			consider(waiting[0])
			serving = append(serving, waiting[0])
		}
		end := max(full, start+length)
		next := make(slot, 0, len(serving))
		for i, s := range serving {
			if n := countUntil(s.rows, end); n > 0 {
				next = append(next, allotment{s.member, s.rows[:n]})
				serving[i].rows = s.rows[n:]
			}
		}
		slots = append(slots, next)
		serving = slices.DeleteFunc(serving, func(s allotment) bool { return len(s.rows) == 0 })
	}
	return slots
}

// countUntil counts the rows that arrived by a time. Those are few, so it first finds an upper bound by doubling from the start.
func countUntil(rows []*request, end int64) int {
	limit := slotRequests
	for limit < len(rows) && rows[limit].Arrival <= end {
		limit *= 2
	}
	return sort.Search(min(limit, len(rows)), func(i int) bool { return rows[i].Arrival > end })
}
