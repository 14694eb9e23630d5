package foldersql

import (
	"slices"

	"github.com/steplens/steplens/internal/query/views"
)

// understood is a key that readsOf adds to the node of each table that it has put in a views.Select.
const understood = "steplens_understood"

// readsOf works out which runs a parsed statement can read.
func readsOf(statement any) *views.Reads {
	var commonTables []string
	walk(statement, func(n node) bool {
		for _, entry := range asNode(n["cte_map"]).list("map") {
			commonTables = append(commonTables, foldCase(asNode(entry)["key"]))
		}
		return true
	})
	reads := &views.Reads{}
	walk(statement, func(n node) bool {
		switch n.text("type") {
		case "SHOW_REF":
			return n.text("show_type") != "DESCRIBE" // That reads no rows.
		case "SELECT_NODE":
			// USING SAMPLE draws its rows before the WHERE.
			if from := (fromClause{commonTables: commonTables}); n["sample"] == nil && from.add(asNode(n["from_table"])) {
				from.Filters = filtersOf(asNode(n["where_clause"]))
				reads.Add(from.Select)
				for _, table := range from.viewNodes {
					table[understood] = true
				}
			}
		case "BASE_TABLE":
			if n[understood] == nil {
				reads.AddWhole(foldCase(n["table_name"]))
			}
		}
		return true
	})
	return reads
}

// fromClause gathers the tables of one SELECT.
type fromClause struct {
	views.Select
	viewNodes []node
	// commonTables are the names that any WITH of the query defines, and that may so hide a view.
	commonTables []string
}

// add takes in a table or a join, and reports whether it is of a kind that a views.Select may have.
func (f *fromClause) add(table node) bool {
	if table.text("type") == "JOIN" {
		if slices.ContainsFunc(table.list("using_columns"), func(name any) bool { return foldCase(name) == "run" }) {
			f.JoinsUsingRun++
		}
		return table["sample"] == nil && table.text("alias") == "" &&
			slices.Contains([]string{"REGULAR", "CROSS"}, table.text("ref_type")) &&
			slices.Contains([]string{"INNER", "LEFT", "RIGHT", "FULL"}, table.text("join_type")) &&
			f.add(asNode(table["left"])) && f.add(asNode(table["right"]))
	}
	name, use := foldCase(table["table_name"]), views.Use{Name: foldCase(table["alias"])}
	if use.Name == "" {
		use.Name = name
	}
	if _, isView := views.Find(name); isView && table.text("type") == "BASE_TABLE" &&
		table["sample"] == nil && len(table.list("column_name_alias")) == 0 && !slices.Contains(f.commonTables, name) {
		use.View = name
		f.viewNodes = append(f.viewNodes, table)
	}
	f.From = append(f.From, use)
	return true
}

// filtersOf returns the filters on run that a condition cannot be true without.
func filtersOf(condition node) (filters []views.Filter) {
	switch condition.text("type") {
	case "CONJUNCTION_AND":
		for _, child := range condition.list("children") {
			filters = append(filters, filtersOf(asNode(child))...)
		}
	case "COMPARE_EQUAL":
		left, right := condition["left"], condition["right"]
		filters = append(filterOf(left, right), filterOf(right, left)...)
	case "COMPARE_IN":
		if children := condition.list("children"); len(children) > 1 {
			filters = filterOf(children[0], children[1:]...)
		}
	}
	return filters
}

// filterOf returns one filter if the column is run and the values are all texts, and otherwise none.
// A cast or a collation is a node of its own, and so counts as neither the column nor a text.
func filterOf(column any, values ...any) []views.Filter {
	names := asNode(column).list("column_names")
	if asNode(column).text("type") != "COLUMN_REF" || len(names) == 0 || len(names) > 2 || foldCase(names[len(names)-1]) != "run" {
		return nil
	}
	var filter views.Filter
	if len(names) == 2 {
		filter.Qualifier = foldCase(names[0])
	}
	for _, value := range values {
		literal := asNode(asNode(value)["literal"])
		if literal.text("kind") != "STRING" {
			return nil
		}
		filter.Runs = append(filter.Runs, literal.text("text"))
	}
	return []views.Filter{filter}
}
