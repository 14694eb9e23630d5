package clickhousesql

import (
	"slices"

	"github.com/steplens/steplens/internal/query/views"
)

// filtersOf returns the filters on run that a condition cannot be true without.
func filtersOf(condition []term) (filters []views.Filter) {
	if len(condition) == 1 && condition[0].is("(") {
		return filtersOf(condition[0].inside)
	}
	if operands := split(condition, "AND"); len(operands) > 1 {
		for _, operand := range operands {
			if !isWhole(operand) {
				return nil
			}
			filters = append(filters, filtersOf(operand)...)
		}
		return filters
	}
	left, rest := cut(condition, "=", "IN")
	switch {
	case len(rest) < 2:
		return nil
	case rest[0].is("="):
		return append(filterOf(left, rest[1:]), filterOf(rest[1:], left)...)
	case len(rest) == 2 && rest[1].is("("):
		return filterOf(left, split(rest[1].inside, ",")...)
	}
	return filterOf(left, rest[1:])
}

// isWhole reports whether an operand is a name, a call or in brackets, and so has no operator that binds more loosely than AND.
func isWhole(operand []term) bool {
	switch len(operand) {
	case 1:
		return true
	case 2:
		return operand[0].isName() && operand[1].is("(") && !operand[0].is("SELECT", "WITH")
	}
	return len(operand) == 3 && operand[1].is(".")
}

// filterOf returns one filter if the column is run and the values are all texts, and otherwise none.
func filterOf(column []term, values ...[]term) []views.Filter {
	var filter views.Filter
	if len(column) == 3 && column[0].isName() && column[1].is(".") {
		filter.Qualifier, column = column[0].text, column[2:]
	}
	// Where an outer join finds no row, run is the empty text and not NULL. So asking for that depends on every run.
	if len(column) != 1 || !column[0].isName() || column[0].text != "run" ||
		slices.ContainsFunc(values, func(v []term) bool { return len(v) != 1 || v[0].kind != literal || v[0].text == "" }) {
		return nil
	}
	for _, value := range values {
		filter.Runs = append(filter.Runs, value[0].text)
	}
	return []views.Filter{filter}
}
