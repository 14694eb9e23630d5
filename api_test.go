package steplens_test

import (
	"flag"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const promisesFile = "testdata/api.txt"

var promise = flag.Bool("promise", false, "add new exported names to "+promisesFile)

func TestExportedNamesAreThoseThatWerePromised(t *testing.T) {
	text, err := os.ReadFile(promisesFile)
	if err != nil {
		t.Fatal(err)
	}
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	var exported []string
	for _, dir := range []string{".", "rollout", "serving", "telemetry"} {
		exported = append(exported, exportsOf(t, dir)...)
	}
	for _, line := range promised {
		if !slices.Contains(exported, line) {
			t.Errorf("users rely on this, which is gone or has changed:\n%s", line)
		}
	}
	added := slices.DeleteFunc(exported, func(line string) bool { return slices.Contains(promised, line) })
	if *promise {
		all := slices.Sorted(slices.Values(append(promised, added...)))
		if err := os.WriteFile(promisesFile, []byte(strings.Join(all, "\n")+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	} else if len(added) > 0 {
		t.Errorf("these are new; to keep them for ever, run this test with -promise:\n%s", strings.Join(added, "\n"))
	}
}

// exportsOf returns a line for each exported name of a package, with its type and, for a constant, its value.
func exportsOf(t *testing.T, dir string) (lines []string) {
	add := func(parts ...string) {
		lines = append(lines, strings.Join(strings.Fields(path.Join("steplens", dir)+": "+strings.Join(parts, " ")), " "))
	}
	addFields := func(owner string, fields *ast.StructType) {
		for _, field := range fields.Fields.List {
			if field.Names == nil {
				add("field", owner, "embeds", source(field.Type))
			}
			for _, name := range field.Names {
				if name.IsExported() {
					add("field", owner+"."+name.Name, source(field.Type))
				}
			}
		}
	}
	visit := func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncDecl:
			if receiver := typesOf(node.Recv); node.Name.IsExported() && (receiver == "" || ast.IsExported(strings.TrimLeft(receiver, "(*"))) {
				add("func", receiver, node.Name.Name+source(node.Type))
			}
		case *ast.TypeSpec:
			if fields, ok := node.Type.(*ast.StructType); ok && node.Name.IsExported() {
				add("type", node.Name.Name+typesOf(node.TypeParams), "struct")
				addFields(node.Name.Name, fields)
			} else if node.Name.IsExported() {
				add("type", node.Name.Name, source(node.Type))
			}
		case *ast.ValueSpec:
			for i, name := range node.Names {
				if !name.IsExported() {
					continue
				}
				value := ""
				switch given := node.Values[i].(type) {
				case *ast.BasicLit:
					value = "= " + given.Value
				case *ast.CompositeLit:
					addFields(name.Name, given.Type.(*ast.StructType))
				}
				add("value", name.Name, source(node.Type), value)
			}
		default:
			return true
		}
		return false
	}
	files, _ := filepath.Glob(filepath.Join(dir, "*.go")) // The pattern is valid.
	for _, name := range slices.DeleteFunc(files, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		ast.Inspect(file, visit)
	}
	return lines
}

// source writes a type without the names of its parameters, which are no promise.
func source(expr ast.Expr) string {
	switch expr := expr.(type) {
	case nil:
		return ""
	case *ast.FuncType:
		return typesOf(expr.TypeParams) + typesOf(expr.Params) + " " + typesOf(expr.Results)
	}
	return types.ExprString(expr)
}

func typesOf(list *ast.FieldList) string {
	if list == nil {
		return ""
	}
	var all []string
	for _, field := range list.List {
		all = append(all, slices.Repeat([]string{types.ExprString(field.Type)}, max(len(field.Names), 1))...)
	}
	return "(" + strings.Join(all, ", ") + ")"
}
