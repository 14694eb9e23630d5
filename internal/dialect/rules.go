package dialect

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
)

// Rule gives a role, by its key in a dialect file, to the span names that a pattern matches.
type Rule struct {
	Pattern, Role string
	// Loose says that the pattern is built in and has a wildcard, so it may match a name by accident.
	Loose bool
}

// Rules lists the patterns of all roles, in an order in which the first to match a name gives the same role as Role.
// It is for the Python hook, which then need not know which pattern beats which.
func (t *Training) Rules() []Rule {
	type scored struct {
		Rule
		score int
	}
	var all []scored
	// The lists of span names are declared in the order of their roles.
	for field, value := range reflect.ValueOf(*t).Fields() {
		role := field.Tag.Get("yaml")
		if list, ok := value.Interface().(Patterns); ok && !strings.HasSuffix(role, "_metric") {
			for _, p := range list {
				all = append(all, scored{Rule{strings.Join(p.parts, "*"), role, !p.fromUser && len(p.parts) > 1}, p.score()})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b scored) int { return cmp.Compare(b.score, a.score) })
	rules := make([]Rule, len(all))
	for i, each := range all {
		rules[i] = each.Rule
	}
	return rules
}
