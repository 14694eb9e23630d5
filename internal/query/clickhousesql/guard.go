package clickhousesql

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/query/views"
)

// The setting readonly keeps a query from writing. But it still lets one read
// any table, read a file or call out through some functions, and change settings
// in a subquery. So the server first parses the query and writes it back in its
// own form, and that text is both what is checked here and what is run.

// harmlessTables are the table functions that read nothing but their arguments.
var harmlessTables = []string{"numbers", "zeros", "generate_series", "generateseries", "values", "null", "format", "view"}

// forbiddenFunction matches the scalar functions that read files, other tables or secrets, or that call other servers.
var forbiddenFunction = regexp.MustCompile(`^(ai[A-Z]\w*|(?i:file|dict(Get|Has|IsIn)\w*|joinGet\w*|catboostEvaluate|generateSerialID|` +
	`hasColumnInTable|logTrace|showCertificate|getServerSetting|getMacro))$`)

// takesFunction matches the names after which a function may be named with no brackets.
var takesFunction = regexp.MustCompile(`^(APPLY$|array|map)`)

var errNotOneSelect = errors.New("sql is read-only: give one SELECT, DESCRIBE or SHOW TABLES statement")

// server lists what exists on the ClickHouse server and must be kept from queries.
type server struct {
	// readOnly means that the user's own profile has that setting.
	readOnly bool
	// tables are those of our database.
	databases, tables []string
	// functions are its table functions, and those that its users defined.
	functions []string
}

// check refuses a query that could reach past the views.
func (s *server) check(tokens []token) error {
	at := func(i int) token { return tokenAt(tokens, i) }
	if first := slices.IndexFunc(tokens, func(t token) bool { return !t.is("(") }); !at(first).is("SELECT", "WITH") {
		return errNotOneSelect
	}
	for i, t := range tokens {
		before, after := at(i-1), at(i+1)
		switch {
		case !t.isName():
		case t.is("SETTINGS", "FORMAT", "OUTFILE") && !after.is("("):
			return fmt.Errorf("sql is read-only and prints its own rows, so %s is not allowed", t.text)
		case after.is("(") && s.readsBeyondViews(t.text),
			forbiddenFunction.MatchString(t.text) && (before.is("APPLY") || before.is("(") && takesFunction.MatchString(at(i-2).text)):
			return notAllowed(t.text + "()")
		case after.is(".") && slices.Contains(s.databases, t.text) && !isViewColumn(t.text, at(i+2).text):
			return notAllowed("the database " + t.text)
		}
	}
	return nil
}

func notAllowed(what string) error {
	return fmt.Errorf("sql is read-only and reads only its views, so %s is not allowed; SHOW TABLES lists the views", what)
}

// readsBeyondViews reports whether a function can read anything but its arguments.
func (s *server) readsBeyondViews(function string) bool {
	return forbiddenFunction.MatchString(function) || !slices.Contains(harmlessTables, strings.ToLower(function)) &&
		slices.ContainsFunc(s.functions, func(name string) bool { return strings.EqualFold(name, function) })
}

// isViewColumn reports whether view.name is a column, so that logs.body is allowed even if the server has a database named logs.
func isViewColumn(view, name string) bool {
	table, _ := views.Find(view)
	return slices.ContainsFunc(table.Columns, func(c views.Column) bool { return c.Name == name || name == "*" })
}

// beforeTable is what can stand before the name of a table.
var beforeTable = []string{"FROM", "JOIN", "IN", ",", "(", "WITH"}

// namesTable reports whether a name stands where a table could.
func namesTable(tokens []token, name string) bool {
	for i, t := range tokens {
		if t.isName() && t.text == name && i > 0 && tokens[i-1].is(beforeTable...) {
			return true
		}
	}
	return false
}
