package internal_test

import (
	"go/build"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
)

// beneath has each folder here, with those that it builds on. It may import them, and what they may import.
var beneath = map[string][]string{
	"support":    {},
	"instrument": {"support"},
	"record":     {"support"},
	"dialect":    {"support"},
	"runs":       {"record", "dialect"},
	"receive":    {"runs"},
	"forward":    {"record"},
	"store":      {"record"},
	"summary":    {"runs", "store"},
	"analysis":   {"summary"},
	"query":      {"analysis"},
	"report":     {"query"},
	"server":     {"report", "forward"},
	"launch":     {"receive"},
	"gateway":    {"instrument"},
	"cli":        {"server", "launch", "gateway"},
	"testkit":    {"cli"},
}

func mayImport(from, to string) bool {
	return from == to || slices.ContainsFunc(beneath[from], func(lower string) bool { return mayImport(lower, to) })
}

func TestImportsRunOneWay(t *testing.T) {
	err := fs.WalkDir(os.DirFS("."), ".", func(dir string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() || dir == "." {
			return err
		}
		from, _, _ := strings.Cut(dir, "/")
		if _, known := beneath[from]; !known {
			t.Errorf("%s is no layer; put it in one, or add it to this test and to docs/architecture.md", from)
			return fs.SkipDir
		}
		// A package such as storetest is test code of its layer.
		if strings.HasSuffix(dir, "test") {
			return nil
		}
		pkg, _ := build.ImportDir(dir, 0) // A folder without Go has no imports.
		for _, imported := range pkg.Imports {
			name, ours := strings.CutPrefix(imported, "github.com/steplens/steplens/internal/")
			if to, _, _ := strings.Cut(name, "/"); ours && !mayImport(from, to) {
				t.Errorf("%s imports %s, which is not beneath it", dir, name)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
