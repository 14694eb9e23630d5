package views

// Making a view for every stored run is slow, and most queries ask about one. So each
// engine reports how a query uses the views, and they are made only for the runs that
// can reach its result. A run too many costs time, but a run too few gives a wrong
// answer: whatever an engine does not fully understand, it reports as a use of all runs.

import (
	"context"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
)

// Select is the FROM and the WHERE of one SELECT.
//
// Its joins must all be inner, cross, left, right or full. With those, what one row of a table adds
// to the result does not depend on the table's other rows. A filter on the table's run also drops
// the rows for which an outer join found no match. So the other runs' rows can be left out.
type Select struct {
	// From has the tables, from left to right.
	From []Use
	// JoinsUsingRun is how many of the joins have run in their USING.
	JoinsUsingRun int
	// Filters are those that every row of the result must pass.
	Filters []Filter
}

// Use is one table of a FROM.
type Use struct {
	// View is empty unless the table is certainly that view, whole and with its own column names.
	View string
	// Name is what the table's columns are qualified with.
	Name string
}

// Filter is the condition that a column named run equals one of some texts.
type Filter struct {
	// Qualifier is the name before the dot, if there is one.
	Qualifier string
	Runs      []string
}

// limits reports whether a filter keeps the rows of all other runs in one of the tables out of the result.
func (s Select) limits(f Filter, table int) bool {
	// A bare name is the first table's, or else is ambiguous and the query fails.
	owner := 0
	if f.Qualifier != "" {
		isNamed := func(u Use) bool { return u.Name == f.Qualifier }
		owner = slices.IndexFunc(s.From, isNamed)
		if owner < 0 || slices.ContainsFunc(s.From[owner+1:], isNamed) {
			return false
		}
	}
	// Views that are all joined by run have one run in each row. Another table might compare runs in its own way, as by a collation.
	if s.JoinsUsingRun == len(s.From)-1 && !slices.ContainsFunc(s.From, func(u Use) bool { return u.View == "" }) {
		return true
	}
	return owner == table && (f.Qualifier != "" || s.JoinsUsingRun == 0)
}

// Reads is what a query can read of the views. The zero value is nothing.
type Reads struct {
	// whole has the views in which the query can read any run.
	whole []string
	// limited has the ids of the runs that it asks each view for.
	limited map[string][]string
}

// AddWhole notes a use of a table that may read any run. A name that is not a view's is ignored.
func (r *Reads) AddWhole(name string) {
	if _, isView := Find(name); isView {
		r.whole = append(r.whole, name)
	}
}

// Add notes the uses of views in a SELECT.
func (r *Reads) Add(s Select) {
	for i, use := range s.From {
		at := slices.IndexFunc(s.Filters, func(f Filter) bool { return s.limits(f, i) })
		if at < 0 || use.View == "" {
			r.AddWhole(use.View)
			continue
		}
		if r.limited == nil {
			r.limited = map[string][]string{}
		}
		r.limited[use.View] = append(r.limited[use.View], s.Filters[at].Runs...)
	}
}

// Inputs returns, by its name, what each view must be made from.
func (r *Reads) Inputs(ctx context.Context, source record.Source, d *dialect.Dialect) (map[string]Input, error) {
	var ids []string
	for _, more := range r.limited {
		ids = append(ids, more...)
	}
	var found []*runs.Run
	var err error
	if len(r.whole) > 0 {
		found, err = runs.All(ctx, source, d)
	} else if len(ids) > 0 {
		found, err = runs.Named(ctx, source, d, ids)
	}
	inputs := map[string]Input{}
	for _, view := range All {
		in := Input{Source: source, Runs: found, Dialect: d}
		if !slices.Contains(r.whole, view.Name) {
			in.Runs = slices.DeleteFunc(slices.Clone(found), func(run *runs.Run) bool { return !slices.Contains(r.limited[view.Name], run.ID) })
		}
		inputs[view.Name] = in
	}
	return inputs, err
}
