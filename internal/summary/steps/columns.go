package steps

import (
	"slices"

	"github.com/steplens/steplens/internal/dialect"
)

// occurrence is the self time of one span.
type occurrence struct {
	id         nameID
	row, order int
	self       int64
	at         position
}

// occurrences counts some spans of one name, and sums their positions.
type occurrences struct {
	calls int
	at    position
}

// tally sums some occurrences of a name.
type tally struct {
	occurrences
	// self has nanoseconds for each row, once there is a call.
	self []int64
}

// start clears self before the first call is counted.
func (t *tally) start(rows int) {
	if t.calls == 0 {
		t.self = slices.Grow(t.self[:0], rows)[:rows]
		clear(t.self)
	}
}

func (t *tally) add(o *occurrence, rows int) {
	t.start(rows)
	t.calls++
	t.at.add(&o.at)
	t.self[o.row] = min(t.self[o.row]+o.self, maxSum)
}

// addOccurrences counts a segment's occurrences. Their self time is for the caller to fill in.
func (t *tally) addOccurrences(more *occurrences, rows int) {
	if more.calls > 0 {
		t.start(rows)
		t.calls += more.calls
		t.at.add(&more.at)
	}
}

// columnPair collects the two columns of one name.
type columnPair struct {
	id          nameID
	role        dialect.Role
	holdsPasses bool
	parents     []nameID
	// last has the occurrence of each row that began last, and earlier the others.
	last, earlier tally
	// latest is in no tally yet, since a later one may come. Its order is zero if there is none.
	latest occurrence
}

// reset empties the pair for another name, and keeps its memory.
func (c *columnPair) reset(id nameID, role dialect.Role) {
	*c = columnPair{id: id, role: role, parents: c.parents[:0], last: tally{self: c.last.self}, earlier: tally{self: c.earlier.self}}
}

func (c *columnPair) addParent(id nameID) {
	if id != c.id && !slices.Contains(c.parents, id) {
		c.parents = append(c.parents, id)
	}
}

// add takes the occurrences row by row, in the order in which they end. A span ends after those within it, which may have the
// same name.
func (c *columnPair) add(o *occurrence, rows int) {
	switch {
	case c.latest.order == 0:
	case c.latest.row != o.row:
		c.last.add(&c.latest, rows)
	case c.latest.order > o.order:
		c.earlier.add(o, rows)
		return
	default:
		c.earlier.add(&c.latest, rows)
	}
	c.latest = *o
}

// finish tallies the last occurrence of all.
func (c *columnPair) finish(rows int) {
	if c.latest.order != 0 {
		c.last.add(&c.latest, rows)
		c.latest.order = 0
	}
}

// appendColumns appends the name's columns, with the rows from one up to another.
func (c *columnPair) appendColumns(columns []Column, name string, from, to int) []Column {
	if c.last.calls == 0 {
		return columns
	}
	column := Column{Name: name, Role: c.role, Calls: float64(c.last.calls+c.earlier.calls) / float64(c.last.calls), HoldsPasses: c.holdsPasses}
	for _, t := range [...]*tally{&c.earlier, &c.last} {
		if t.calls == 0 {
			continue
		}
		column.Earlier = t == &c.earlier
		column.Ends = t.at.ends(t.calls)
		column.Seconds = make([]float32, to-from)
		for row, self := range t.self[from:to] {
			column.Seconds[row] = float32(Seconds(self))
		}
		columns = append(columns, column)
	}
	return columns
}

// inheritRoles gives a name without a role the role of its parents, if they are all passes, or all have one role that
// passesToChildren. It then marks the names that are parents of passes.
func (s *sweep) inheritRoles() {
	passes := slices.DeleteFunc(slices.Clone(s.chosen), func(c *columnPair) bool { return !c.role.IsPass() })
	for changed := true; changed; {
		changed = false
		for _, c := range s.chosen {
			if c.role == dialect.RoleWork {
				c.role = s.sharedRole(c.parents)
				changed = changed || c.role != dialect.RoleWork
			}
		}
	}
	for _, pass := range passes {
		for _, id := range pass.parents {
			if holder := s.pairs[id]; holder != nil && !holder.role.IsPass() {
				holder.holdsPasses = true
			}
		}
	}
}

func (s *sweep) sharedRole(parents []nameID) dialect.Role {
	shared := dialect.RoleWork
	for i, id := range parents {
		switch c := s.pairs[id]; {
		case c == nil || !passesToChildren(c.role):
			return dialect.RoleWork
		case i == 0 || c.role == shared:
			shared = c.role
		case c.role.IsPass() && shared.IsPass():
			shared = dialect.RoleForward
		default:
			return dialect.RoleWork
		}
	}
	return shared
}

// passesToChildren reports whether all the work within a span of that role is of the same kind.
func passesToChildren(role dialect.Role) bool {
	return role.IsPass() || role.Waits() || role.InLoop() ||
		role == dialect.RoleData || role == dialect.RoleOptimizer || role == dialect.RoleUpdate
}
