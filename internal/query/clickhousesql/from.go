package clickhousesql

import (
	"cmp"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/query/views"
)

// joinWords are all the keywords of any join, and plainJoins the joins that a views.Select may have.
var (
	joinWords = []string{
		",", "JOIN", "INNER", "LEFT", "RIGHT", "FULL", "OUTER", "CROSS", "ALL", "GLOBAL", "LOCAL",
		"ANY", "SEMI", "ANTI", "ASOF", "PASTE", "NATURAL", "ARRAY",
	}
	plainJoins = []string{",", "CROSS JOIN", "INNER JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL OUTER JOIN"}
)

// selectOf reads a FROM, and returns the indexes of the tokens that name views. It fails for a join that views.Select cannot describe.
func (s *statement) selectOf(from []term) (selected views.Select, places []int, ok bool) {
	for join := ","; len(from) > 0; join, from = cutJoin(from) {
		var table []term
		table, from = cut(from, joinWords...)
		if join == "ARRAY JOIN" || join == "LEFT ARRAY JOIN" {
			// ARRAY JOIN treats each row on its own, so filters still hold. But without an alias, an element could be named run.
			if len(table) < 3 || !table[len(table)-2].is("AS") || len(from) > 0 {
				return selected, nil, false
			}
			continue
		}
		table, condition := cut(table, "ON", "USING")
		use, isPlain := s.useOf(table)
		if !isPlain || !slices.Contains(plainJoins, strings.TrimPrefix(join, "ALL ")) {
			return selected, nil, false
		}
		if len(condition) > 0 && condition[0].is("USING") {
			if len(condition) != 2 {
				return selected, nil, false
			}
			columns := split(condition[1].inside, ",")
			if slices.ContainsFunc(columns, func(c []term) bool { return len(c) != 1 }) {
				return selected, nil, false
			}
			if slices.ContainsFunc(columns, func(c []term) bool { return c[0].text == "run" }) {
				selected.JoinsUsingRun++
			}
		}
		selected.From = append(selected.From, use)
		if use.View != "" {
			places = append(places, table[0].at)
		}
	}
	return selected, places, true
}

// cutJoin returns the keywords with which some terms begin, and the rest.
func cutJoin(terms []term) (join string, rest []term) {
	var words []string
	for ; len(terms) > 0 && terms[0].is(joinWords...); terms = terms[1:] {
		words = append(words, terms[0].text)
	}
	return strings.Join(words, " "), terms
}

// useOf reads a name, a subquery or a table function, with an alias or none.
func (s *statement) useOf(terms []term) (use views.Use, ok bool) {
	table, as := cut(terms, "AS")
	if len(table) == 0 || len(as) != 0 && len(as) != 2 {
		return use, false
	}
	var alias string
	if as != nil {
		alias = as[1].text
	}
	if len(table) > 1 || !table[0].isName() {
		return views.Use{Name: alias}, len(table) <= 2 && table[len(table)-1].is("(")
	}
	name := table[0].text
	use.Name = cmp.Or(alias, name)
	if s.isPlainView(name, alias) {
		use.View = name
	}
	return use, true
}

// isPlainView reports whether a table is a view, its qualifier can mean no other table, and its alias is not read elsewhere.
func (s *statement) isPlainView(name, alias string) bool {
	// A WITH may define the name anew. And a table that has an alias still answers to its own name.
	isAmbiguous := func(i int) bool { return s.at(i+1).is("AS") && (alias == "" || s.at(i+2).is("(", "MATERIALIZED")) }
	// An alias can itself be read as a table, elsewhere and without the filter.
	standsAlone := func(i int) bool { return !s.at(i-1).is("AS") && !s.at(i+1).is(".") }
	_, isView := views.Find(name)
	return isView && s.count(name, isAmbiguous) == 0 && s.count(alias, standsAlone) == 0
}
