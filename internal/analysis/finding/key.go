package finding

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A key names a finding in a link, which is opened when the report may have changed. It is made from
// the finding alone, so no other finding can take it over: its identity, and when it began.
//
//	straggler-r4.5-t1773151210     ranks 4 and 5, from that Unix second
//	hang-s40-t1773151260           in step 40
//	slow_code-n6b1f03aa-t17731…    with a name that has this checksum
//
// A growing finding may gain ranks or get a better start, and so another key. Find allows for that.

const (
	// maxKeyRanks keeps a link short. One rank in common is enough to find a finding again.
	maxKeyRanks = 8
	// maxStartShift is the most by which a finding's start is taken to move. Faults that are further apart are separate findings.
	maxStartShift = 10 * time.Minute
)

// keyIdentity returns the identity as a key holds it. The name is a checksum, since it may be long or hold a secret.
func (f Finding) keyIdentity() Identity {
	id := f.Identity()
	if id.Ranks == nil && id.Step == nil && !f.Kind.Urgent() {
		// Two teams of ranks can have the same fault at once.
		id.Ranks = f.Ranks
	}
	if id.Name != "" {
		id.Name = fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(id.Name)))
	}
	return id
}

func (f Finding) key() string {
	id := f.keyIdentity()
	parts := []string{string(id.Kind)}
	if len(id.Ranks) > 0 {
		var ranks []string
		for _, rank := range id.Ranks[:min(len(id.Ranks), maxKeyRanks)] {
			ranks = append(ranks, strconv.Itoa(rank))
		}
		parts = append(parts, "r"+strings.Join(ranks, "."))
	}
	if id.Step != nil {
		parts = append(parts, fmt.Sprint("s", *id.Step))
	}
	if id.Name != "" {
		parts = append(parts, "n"+id.Name)
	}
	if !f.Began.IsZero() {
		parts = append(parts, fmt.Sprint("t", f.Began.Unix()))
	}
	return strings.Join(parts, "-")
}

// Keys returns a distinct key for each of a run's findings.
func Keys(findings []Finding) []string {
	keys := make([]string, len(findings))
	sharers := map[string][]int{}
	for i, f := range findings {
		keys[i] = f.key()
		sharers[keys[i]] = append(sharers[keys[i]], i)
	}
	// Any that are still alike are numbered in an order that their costs do not change.
	for _, indexes := range sharers {
		slices.SortStableFunc(indexes, func(i, j int) int {
			a, b := findings[i], findings[j]
			return cmp.Or(slices.Compare(a.Ranks, b.Ranks), cmp.Compare(a.Phase, b.Phase), cmp.Compare(a.Cause, b.Cause), a.Began.Compare(b.Began))
		})
		for n, i := range indexes[1:] {
			keys[i] += fmt.Sprint("-x", n+2)
		}
	}
	return keys
}

// parseKey is the reverse of Finding.key. It refuses a key that Keys has numbered, which holds only as long as it is exact.
func parseKey(key string) (id Identity, began time.Time, ok bool) {
	parts := strings.Split(key, "-")
	id.Kind = Kind(parts[0])
	ok = true
	number := func(text string) int64 {
		n, err := strconv.ParseInt(text, 10, 64)
		ok = ok && err == nil
		return n
	}
	for _, part := range parts[1:] {
		switch {
		case strings.HasPrefix(part, "r"):
			for rank := range strings.SplitSeq(part[1:], ".") {
				id.Ranks = append(id.Ranks, int(number(rank)))
			}
		case strings.HasPrefix(part, "s"):
			id.Step = new(number(part[1:]))
		case strings.HasPrefix(part, "n"):
			id.Name = part[1:]
		case strings.HasPrefix(part, "t"):
			began = time.Unix(number(part[1:]), 0)
		default:
			ok = false
		}
	}
	return id, began, ok
}

// Find returns the index of the finding that a key from an earlier report of the run names, or -1 if there is none.
// A bare kind is a key too, if the run has just one finding of that kind.
func Find(findings []Finding, key string) int {
	if exact := slices.Index(Keys(findings), key); exact >= 0 {
		return exact
	}
	id, began, ok := parseKey(key)
	if !ok {
		return -1
	}
	var candidates []int
	for i, f := range findings {
		// An incident is placed by its step. Its start moves as the ranks' last reports arrive.
		if id.Matches(f.keyIdentity()) && (began.IsZero() || id.Step != nil || f.mayHaveBegunAt(began)) {
			candidates = append(candidates, i)
		}
	}
	if len(candidates) == 0 || len(candidates) > 1 && began.IsZero() {
		return -1
	}
	return slices.MinFunc(candidates, func(i, j int) int {
		return cmp.Compare(findings[i].Began.Sub(began).Abs(), findings[j].Began.Sub(began).Abs())
	})
}

// mayHaveBegunAt reports whether an earlier report could have given the finding that start.
func (f Finding) mayHaveBegunAt(at time.Time) bool {
	// A key's time is rounded down to a second.
	shift := time.Second + min(f.Ended.Sub(f.Began)/2, maxStartShift)
	return !at.Before(f.Began.Add(-shift)) && !at.After(f.Ended)
}
