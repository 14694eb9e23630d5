package foldersql

import "strings"

// node is part of a query as DuckDB has parsed it. A nil node has no fields.
type node map[string]any

func (n node) text(key string) string {
	text, _ := n[key].(string)
	return text
}

func (n node) list(key string) []any {
	list, _ := n[key].([]any)
	return list
}

func asNode(value any) node {
	n, _ := value.(map[string]any)
	return n
}

// walk visits the nodes of a tree, and those within each for which visit returns true.
func walk(tree any, visit func(node) bool) {
	switch tree := tree.(type) {
	case []any:
		for _, child := range tree {
			walk(child, visit)
		}
	case map[string]any:
		if visit(tree) {
			for _, child := range tree {
				walk(child, visit)
			}
		}
	}
}

// foldCase returns a name as DuckDB compares it, which ignores the case of ASCII letters only.
func foldCase(name any) string {
	text, _ := name.(string)
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, text)
}
