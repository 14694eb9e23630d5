package clickhousesql

// The server writes a query back in a regular form: keywords are in capitals, every alias has
// its AS, and an operand of AND that has an operator of its own is in brackets. That is what
// lets a few patterns of tokens stand in for a parser. What fits none of them reads all runs.

import (
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/query/views"
)

// statement is a query whose uses of views are being worked out.
type statement struct {
	tokens []token
	reads  views.Reads
	// understood has the places of the views' names that are in a views.Select.
	understood []int
}

func (s *statement) at(i int) token { return tokenAt(s.tokens, i) }

// count returns how many times a name stands at an index for which fits is true.
func (s *statement) count(name string, fits func(i int) bool) (n int) {
	for i, t := range s.tokens {
		if t.isName() && t.text == name && fits(i) {
			n++
		}
	}
	return n
}

// readsOf works out which runs a query can read.
func readsOf(tokens []token) *views.Reads {
	s := &statement{tokens: tokens}
	if !s.hidesAliases() {
		terms, _ := nest(tokens, 0)
		s.addSelects(terms)
	}
	for i, t := range tokens {
		if t.isName() && (s.at(i-1).is(beforeTable...) || s.at(i-1).is(".")) && !s.at(i+1).is(".") && !slices.Contains(s.understood, i) {
			s.reads.AddWhole(t.text)
		}
	}
	return &s.reads
}

// hidesAliases reports whether the query may give a name to something without saying AS and that
// name: by a list of column names, by the structure of a table function, or by a dot within a name.
func (s *statement) hidesAliases() bool {
	for i, t := range s.tokens {
		before, opens := s.at(i-1), s.at(i+1).is("(")
		switch {
		case opens && t.isName() && before.is("AS"), // AS t(a, b)
			opens && t.is("AS") && before.is(")"), // WITH t(a, b) AS (...)
			opens && before.is("FROM", "JOIN", ",") && slices.Contains([]string{"values", "format", "null"}, strings.ToLower(t.text)),
			t.kind == quotedName && strings.HasSuffix(t.text, ".run"):
			return true
		}
	}
	return false
}

// afterFrom are the keywords that can end a FROM or a WHERE.
var afterFrom = []string{
	"PREWHERE", "WHERE", "GROUP", "WITH", "HAVING", "WINDOW", "QUALIFY",
	"ORDER", "LIMIT", "OFFSET", "UNION", "INTERSECT", "EXCEPT", "SELECT",
}

// addSelects adds each SELECT that has a WHERE, at any depth.
func (s *statement) addSelects(terms []term) {
	for i, t := range terms {
		s.addSelects(t.inside)
		// IS DISTINCT FROM is an operator.
		if !t.is("FROM") || s.at(t.at-1).is("DISTINCT") {
			continue
		}
		from, rest := cut(terms[i+1:], afterFrom...)
		if len(rest) == 0 || !rest[0].is("WHERE") {
			continue
		}
		if selected, places, ok := s.selectOf(from); ok {
			where, _ := cut(rest[1:], afterFrom...)
			selected.Filters = slices.DeleteFunc(filtersOf(where), s.mayBeAlias)
			s.reads.Add(selected)
			s.understood = append(s.understood, places...)
		}
	}
}

// mayBeAlias reports whether a filter may be on something else than a table's column.
// ClickHouse prefers an alias to a column, wherever in the query that is defined, and s.run may be a field of a tuple s.
func (s *statement) mayBeAlias(f views.Filter) bool {
	if f.Qualifier == "" {
		return s.count("run", func(i int) bool { return s.at(i - 1).is("AS") }) > 0
	}
	// Only a view's alias after FROM or JOIN is certainly not an expression's.
	return s.count(f.Qualifier, func(i int) bool {
		_, isView := views.Find(s.at(i - 2).text)
		isTable := isView && s.at(i-2).isName() && s.at(i-3).is("FROM", "JOIN") && !s.at(i-4).is("ARRAY", "DISTINCT")
		return s.at(i-1).is("AS") && !isTable
	}) > 0
}
