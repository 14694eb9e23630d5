package steps

import (
	"slices"

	"github.com/steplens/steplens/internal/dialect"
)

// tally sums some occurrences of a name.
type tally struct {
	calls int
	at    Position
	// self has nanoseconds for each step, once there is a call.
	self []int64
}

// count notes some calls, and returns where their self time goes.
func (t *tally) count(calls int, at *Position, steps int) []int64 {
	if t.calls == 0 {
		t.start(steps)
	}
	t.calls += calls
	t.at.add(at)
	return t.self
}

func (t *tally) start(steps int) {
	t.self = slices.Grow(t.self[:0], steps)[:steps]
	clear(t.self)
}

func (t *tally) in(row int) int64 {
	if t.calls == 0 {
		return 0
	}
	return t.self[row]
}

// side tallies a name's occurrences in steps' own rows, or else in the batches fetched ahead of them.
type side struct {
	// last has the occurrence of each row that began last.
	last, earlier tally
	// latest is in no tally yet, since a later one may come. Its order is zero if there is none.
	latest occurrence
}

// The sides of a slot.
const (
	own = iota
	ahead
)

type occurrence struct {
	row, order int
	self       int64
	at         Position
}

func (t *tally) add(o *occurrence, steps int) {
	if t.calls == 0 {
		t.start(steps)
	}
	t.calls++
	t.at.add(&o.at)
	t.self[o.row] = min(t.self[o.row]+o.self, longestSum)
}

// add takes the frames of one row after another.
func (s *side) add(f *frame, steps []Step) {
	o := &s.latest
	// A frame ends after those within it, which may have its name.
	outer := o.row == f.row && o.order > f.order
	if outer {
		o = new(occurrence)
	} else {
		s.makeRoom(f.row, len(steps))
	}
	o.row, o.order, o.self = f.row, f.order, max(0, f.duration()-f.covered)
	if o.at.set(f, steps[f.row].Start); outer {
		s.earlier.add(o, len(steps))
	}
}

// makeRoom tallies latest, for one of that row that began later to take its place.
func (s *side) makeRoom(row, steps int) {
	switch {
	case s.latest.order == 0:
	case s.latest.row != row:
		s.last.add(&s.latest, steps)
	default:
		s.earlier.add(&s.latest, steps)
	}
}

// slot collects the two columns of one name.
type slot struct {
	id          nameID
	role        dialect.Role
	holdsPasses bool
	parents     []nameID
	sides       [2]side
}

// reset empties the slot for another name, and keeps its memory.
func (c *slot) reset(id nameID, role dialect.Role) {
	c.id, c.role, c.holdsPasses, c.parents = id, role, false, c.parents[:0]
	for i := range c.sides {
		s := &c.sides[i]
		*s = side{last: tally{self: s.last.self}, earlier: tally{self: s.earlier.self}}
	}
}

func (c *slot) addParent(id nameID) {
	if id != c.id && !slices.Contains(c.parents, id) {
		c.parents = append(c.parents, id)
	}
}

func (c *slot) appendColumns(columns []Column, name string, steps int) []Column {
	for i := range c.sides {
		if s := &c.sides[i]; s.latest.order != 0 {
			s.last.add(&s.latest, steps)
		}
	}
	last, fetched := c.sides[own].last, &c.sides[ahead].last
	rows := last.calls + fetched.calls
	if rows == 0 {
		return columns
	}
	early := c.sides[own].earlier
	early.calls += c.sides[ahead].earlier.calls
	early.at.add(&c.sides[ahead].earlier.at)
	calls := rows + early.calls

	// What was fetched ahead is a step's last occurrence only if the step has none of its own.
	displaced := func(row int) bool { return fetched.in(row) > 0 && c.sides[own].last.in(row) > 0 }
	both := 0
	seconds := make([]float32, steps)
	for row := range seconds {
		self := last.in(row)
		if displaced(row) {
			both++
		} else {
			self += fetched.in(row)
		}
		seconds[row] = float32(Seconds(self))
	}
	rows -= both
	if both > 0 {
		early.calls += fetched.calls
		early.at.add(&fetched.at)
	}
	if 2*both < fetched.calls {
		last.calls += fetched.calls
		last.at.add(&fetched.at)
	}

	column := Column{Name: name, Role: c.role, Calls: float64(calls) / float64(rows), HoldsPasses: c.holdsPasses}
	if calls > rows {
		earlier := column
		earlier.Earlier, earlier.Seconds, earlier.Ends = true, make([]float32, steps), early.at.ends(early.calls)
		for row := range earlier.Seconds {
			self := Seconds(c.sides[own].earlier.in(row)) + Seconds(c.sides[ahead].earlier.in(row))
			if both > 0 && displaced(row) {
				self += Seconds(fetched.in(row))
			}
			earlier.Seconds[row] = float32(self)
		}
		columns = append(columns, earlier)
	}
	column.Seconds, column.Ends = seconds, last.at.ends(last.calls)
	return append(columns, column)
}

// inheritRoles gives a name with no role of its own that of the spans around it,
// if they are all passes, or all waits of one kind. Then it marks the holders of passes.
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
		case c == nil || !c.role.IsPass() && !c.role.Waits() && c.role != dialect.RoleData:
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
