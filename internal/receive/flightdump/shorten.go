package flightdump

// Reading a dump is dominated by building values for entries that finished long before the job stopped. So the library is
// first given a pickle without most of those. The whole pickle is read only if the short one may lack an unfinished call.

import "slices"

const (
	// latestEntries are always read. A GPU's queue seldom holds as many collectives.
	latestEntries = 200
	// entryDepth is that of an entry's fields: within the dump, its list of entries, and the entry.
	entryDepth = 3
)

// entryFinder finds the entries in a pickle as PyTorch writes it: the dictionaries in the one list that the dump holds.
type entryFinder struct {
	entries []entryBytes
	// previous is the last opcode outside any entry.
	previous        byte
	inList, inEntry bool
	// unusual says that the pickle is not laid out as PyTorch's are, and so cannot be shortened.
	unusual bool
}

// entryBytes is the bytes of one entry within the pickle.
type entryBytes struct {
	from, to int
	// needed says that the entry defines a value, such as a name or a frame, that later entries refer to.
	needed bool
}

// see is called for each opcode outside the entries, and for those within that later ones may depend on. depth is the
// nesting after the opcode.
func (r *entryFinder) see(code byte, remembers bool, depth, at int) {
	switch {
	case code == opFrame:
		r.unusual = true
	case r.inEntry && remembers:
		r.entries[len(r.entries)-1].needed = true
	case r.inEntry:
		r.entries[len(r.entries)-1].to = at + 1
		r.inEntry = false
		r.unusual = r.unusual || code != 'u'
	case r.inList && code == '}':
		r.entries = append(r.entries, entryBytes{from: at})
		r.inEntry = true
	case r.inList:
		r.inList, r.unusual = false, r.unusual || code != 'e'
	case code == opMark && r.previous == ']' && depth == entryDepth-1:
		r.inList, r.unusual = true, r.unusual || len(r.entries) > 0
	}
	r.previous = code
}

// shorten returns the pickle with only the latest entries and those that they need, and how many of the latter there are.
func (r *entryFinder) shorten(content []byte) (short []byte, older int, ok bool) {
	if r.unusual || r.inEntry || len(r.entries) <= 2*latestEntries {
		return nil, 0, false
	}
	first := len(r.entries) - latestEntries
	short = slices.Clone(content[:r.entries[0].from])
	for _, e := range r.entries[:first] {
		if e.needed {
			short = append(short, content[e.from:e.to]...)
			older++
		}
	}
	return append(short, content[r.entries[first].from:]...), older, true
}

// markOlder marks the first entries as only a sample of the ring's start, and reports whether the others are enough. They are
// if they hold the first unfinished call of every group, and the dump lists the ranks of its groups.
func (d *Dump) markOlder(older int) bool {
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
