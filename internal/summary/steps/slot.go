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

// occurrences sums up some.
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

// start readies self before the first call is counted.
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
	t.self[o.row] = min(t.self[o.row]+o.self, longestSum)
}

// addSheet counts a sheet's occurrences. Their self time is for the caller to fill in.
func (t *tally) addSheet(more *occurrences, rows int) {
	if more.calls > 0 {
		t.start(rows)
		t.calls += more.calls
		t.at.add(&more.at)
	}
}

// slot collects the two columns of one name.
type slot struct {
	id          nameID
	role        dialect.Role
	holdsPasses bool
	parents     []nameID
	// last has the occurrence of each row that began last, and earlier the others.
	last, earlier tally
	// latest is in no tally yet, since a later one may come. Its order is zero if there is none.
	latest occurrence
}

// reset empties the slot for another name, and keeps its memory.
func (c *slot) reset(id nameID, role dialect.Role) {
	*c = slot{id: id, role: role, parents: c.parents[:0], last: tally{self: c.last.self}, earlier: tally{self: c.earlier.self}}
}

func (c *slot) addParent(id nameID) {
	if id != c.id && !slices.Contains(c.parents, id) {
		c.parents = append(c.parents, id)
	}
}

// add takes the occurrences of one row after another. A span ends after those within it, which may have its name.
func (c *slot) add(o *occurrence, rows int) {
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
func (c *slot) finish(rows int) {
	if c.latest.order != 0 {
		c.last.add(&c.latest, rows)
		c.latest.order = 0
	}
}

// appendColumns gives them the rows from one up to another.
func (c *slot) appendColumns(columns []Column, name string, from, to int) []Column {
	if c.last.calls == 0 {
		return columns
	}
	column := Column{Name: name, Role: c.role, Calls: float64(c.last.calls+c.earlier.calls) / float64(c.last.calls), HoldsPasses: c.holdsPasses}
	for _, t := range [...]*tally{&c.earlier, &c.last} {
		if t.calls == 0 {
			continue
		}
		column.Earlier, column.Ends, column.Seconds = t == &c.earlier, t.at.ends(t.calls), make([]float32, to-from)
		for row, self := range t.self[from:to] {
			column.Seconds[row] = float32(Seconds(self))
		}
		columns = append(columns, column)
	}
	return columns
}

// inheritRoles gives a name with no role of its own that of the spans around it,
// if they are all passes, or all of one other role that holds only its own kind of work. Then it marks the holders of passes.
func (s *sweep) inheritRoles() {
	passes := slices.DeleteFunc(slices.Clone(s.chosen), func(c *slot) bool { return !c.role.IsPass() })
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
			if holder := s.slots[id]; holder != nil && !holder.role.IsPass() {
				holder.holdsPasses = true
			}
		}
	}
}

func (s *sweep) sharedRole(parents []nameID) dialect.Role {
	shared := dialect.RoleWork
	for i, id := range parents {
		switch c := s.slots[id]; {
		case c == nil || !c.role.IsPass() && !c.role.Waits() && c.role != dialect.RoleData && c.role != dialect.RoleOptimizer && !c.role.InLoop() && c.role != dialect.RoleUpdate:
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
