package internal_test

import (
	"go/build"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// layer is a row of the table in docs/architecture.md, which so cannot go stale.
type layer struct {
	name string
	// packages are patterns, and take in the packages below them.
	packages []string
	// mayImport has the layer itself, those that its row names, and theirs.
	mayImport []string
}

func readLayers(t *testing.T) (layers []layer) {
	page, err := os.ReadFile("../docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range regexp.MustCompile(`(?m)^\| \*\*(\w+)\*\* \|(.*?)\|(.*)\|$`).FindAllStringSubmatch(string(page), -1) {
		l := layer{name: row[1], mayImport: []string{row[1]}}
		for _, name := range strings.Fields(strings.ReplaceAll(row[2], ",", "")) {
			at := slices.IndexFunc(layers, func(lower layer) bool { return lower.name == name })
			if at < 0 {
				t.Fatalf("the layer %s imports %s, which is not an earlier row", l.name, name)
			}
			l.mayImport = append(l.mayImport, layers[at].mayImport...)
		}
		for _, quoted := range regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(row[3], -1) {
			l.packages = append(l.packages, quoted[1])
		}
		layers = append(layers, l)
	}
	return layers
}

// layerOf returns the layer that names the package, or else its nearest parent.
func layerOf(layers []layer, pkg string) *layer {
	for ; pkg != "."; pkg = path.Dir(pkg) {
		for i, l := range layers {
			for _, pattern := range l.packages {
				if matches, _ := path.Match(pattern, pkg); matches {
					return &layers[i]
				}
			}
		}
	}
	return nil
}

func TestImportsRunOneWay(t *testing.T) {
	layers := readLayers(t)
	err := fs.WalkDir(os.DirFS("."), ".", func(dir string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		pkg, _ := build.ImportDir(dir, 0) // A folder without Go has no files.
		if len(pkg.GoFiles)+len(pkg.CgoFiles) == 0 {
			return nil
		}
		from := layerOf(layers, dir)
		if from == nil {
			t.Errorf("%s is in no layer; add it to the table in docs/architecture.md", dir)
			return nil
		}
		for _, imported := range pkg.Imports {
			name, ours := strings.CutPrefix(imported, "github.com/steplens/steplens/internal/")
			if to := layerOf(layers, name); ours && to != nil && !slices.Contains(from.mayImport, to.name) {
				t.Errorf("%s (%s) imports %s (%s), which docs/architecture.md does not allow", dir, from.name, name, to.name)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
