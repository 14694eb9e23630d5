package flightdump

// Nearly all the time of reading a dump goes into making values of entries that finished long before the job stopped.
// So the library is first given a pickle without most of those. Only if that does not show all that is unfinished is the whole one read.

import "slices"

const (
	// latestEntries are always read. A GPU's queue seldom holds as many collectives.
	latestEntries = 200
	// entryDepth is that of an entry's fields: within the dump, its list of entries, and the entry.
	entryDepth = 3
)

// ring finds the entries in a pickle as PyTorch writes it: the dictionaries in the one list that the dump holds.
type ring struct {
	entries []extent
	// previous is the last opcode outside any entry.
	previous       byte
	inList, within bool
	// odd says that the pickle is laid out in some other way.
	odd bool
}

type extent struct {
	from, to int
	// needed says that it is the first to have some name or frame, to which later entries only refer.
	needed bool
}

// see takes the opcodes outside the entries, and those within that remember something. Depth is that after the opcode.
func (r *ring) see(code byte, remembers bool, depth, at int) {
	switch {
	case code == opFrame:
		r.odd = true
	case r.within && remembers:
		r.entries[len(r.entries)-1].needed = true
	case r.within:
		r.entries[len(r.entries)-1].to, r.within, r.odd = at+1, false, r.odd || code != 'u'
	case r.inList && code == '}':
		r.entries, r.within = append(r.entries, extent{from: at}), true
	case r.inList:
		r.inList, r.odd = false, r.odd || code != 'e'
	case code == opMark && r.previous == ']' && depth == entryDepth-1:
		r.inList, r.odd = true, r.odd || len(r.entries) > 0
	}
	r.previous = code
}

// shorten returns the pickle with only the latest entries and those that they need, and how many of the latter there are.
func (r *ring) shorten(content []byte) (short []byte, older int, ok bool) {
	if r.odd || r.within || len(r.entries) <= 2*latestEntries {
		return nil, 0, false
	}
	first := len(r.entries) - latestEntries
	short = slices.Clone(content[:r.entries[0].from])
	for _, e := range r.entries[:first] {
		if e.needed {
			short, older = append(short, content[e.from:e.to]...), older+1
		}
	}
	return append(short, content[r.entries[first].from:]...), older, true
}

// setAside leaves the first entries to tell only whether a call is new. It reports whether the rest are enough:
// they must hold the first unfinished call of every group, and the dump must list the ranks of its groups.
func (d *Dump) setAside(older int) bool {
	if len(d.statuses) == 0 || len(d.entries) != older+latestEntries ||
		slices.ContainsFunc(d.entries, func(e entry) bool { return len(d.configs[e.groupName].ranks) == 0 }) {
		return false
	}
	d.older = older
	for _, status := range d.statuses {
		reachesBack := func(e entry) bool {
			return e.groupID == status.ID && (e.completed || !e.isExchange && e.collectives == status.Finished+1)
		}
		if status.Begun != status.Finished && !slices.ContainsFunc(d.entries[older:], reachesBack) {
			return false
		}
	}
	return true
}
