package e2e

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/testkit"
)

func textOf(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(testkit.Path(name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// matches returns the pattern's first group wherever it matches.
func matches(pattern, text string) (found []string) {
	for _, groups := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, groups[1])
	}
	return found
}

var codeBlocks = regexp.MustCompile("(?ms)^ *```.*?^ *```")

// anchorsOf returns the anchors that GitHub gives a page's headings.
func anchorsOf(page string) (anchors []string) {
	for _, heading := range matches(`(?m)^#+ (.*)`, codeBlocks.ReplaceAllString(page, "")) {
		anchors = append(anchors, regexp.MustCompile(`[^\w-]`).ReplaceAllString(strings.ReplaceAll(strings.ToLower(heading), " ", "-"), ""))
	}
	return anchors
}

func TestLinksToAndInTheManualResolve(t *testing.T) {
	check := func(from, file, anchor string) {
		if _, err := os.Stat(testkit.Path(file)); err != nil {
			t.Errorf("%s refers to %s, which is missing", from, file)
		} else if anchor != "" && !slices.Contains(anchorsOf(textOf(t, file)), anchor) {
			t.Errorf("%s refers to %s#%s, which is no heading", from, file, anchor)
		}
	}
	err := fs.WalkDir(os.DirFS(testkit.Path()), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case slices.Contains([]string{".git", ".tools", "node_modules", "bin", "dist"}, entry.Name()) && entry.IsDir():
			return fs.SkipDir
		case path.Ext(name) == ".md":
			for _, link := range matches(`\]\(([^):]+)\)`, codeBlocks.ReplaceAllString(textOf(t, name), "")) {
				if file, anchor, _ := strings.Cut(link, "#"); file == "" {
					check(name, name, anchor)
				} else {
					check(name, path.Join(path.Dir(name), file), anchor)
				}
			}
		case slices.Contains([]string{".go", ".py", ".sh", ".ts", ".tsx", ".yaml", ".yml"}, path.Ext(name)):
			for _, mention := range matches(`[ ("](docs/[\w/-]+\.md(#[\w-]+)?)`, textOf(t, name)) {
				file, anchor, _ := strings.Cut(mention, "#")
				check(name, file, anchor)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheReferenceHasEveryCommandAndFlag(t *testing.T) {
	reference := textOf(t, "docs/reference/commands.md")
	commands := matches(`(?m)^  (\w+)  +[A-Z]`, string(testkit.Run(t, "--help")))
	if !slices.Contains(commands, "serve") {
		t.Fatalf("the help lists %v", commands)
	}
	for _, command := range commands {
		if command == "help" {
			continue
		}
		if !strings.Contains(reference, "| `"+command) {
			t.Errorf("docs/reference/commands.md lacks the command %s", command)
		}
		help := string(testkit.Run(t, command, "--help"))
		for _, name := range append(matches(`(?m)^  (?:-\w,|   ) (--[\w-]+)`, help), matches(`(STEPLENS_\w+)`, help)...) {
			if !regexp.MustCompile("`" + name + "[ `]").MatchString(reference) {
				t.Errorf("docs/reference/commands.md lacks %s, of %s", name, command)
			}
		}
	}
}

func TestTheManualsDialectAndQueriesWork(t *testing.T) {
	t.Parallel()
	manual := textOf(t, "docs/reference/dialects.md") + textOf(t, "docs/reference/sql.md") + textOf(t, "docs/training.md")
	data := t.TempDir()
	dialect := filepath.Join(t.TempDir(), "names.yaml")
	if err := os.WriteFile(dialect, []byte(matches("(?s)```yaml\n(.*?)```", manual)[0]), 0o600); err != nil {
		t.Fatal(err)
	}
	testkit.Run(t, "import", "--data", data, "--dialect", dialect, testkit.Path("testdata", "captures", "file-mixed-signals"))
	queries := matches(`(?m)^steplens sql (?:--format \w+ )?"(.*)"`, manual)
	if len(queries) == 0 {
		t.Error("the manual has no query")
	}
	for _, query := range queries {
		testkit.Run(t, "sql", "--data", data, query)
	}
}

// A console block of a guide is a command on a capture, and pieces of its output with "..." between them.
func TestTheGuidesShowRealReports(t *testing.T) {
	t.Parallel()
	for _, guide := range []string{"training", "gpu", "hangs", "rollouts", "serving"} {
		blocks := matches("(?s)```console\n\\$ steplens (.*?)```", textOf(t, "docs/"+guide+".md"))
		if len(blocks) == 0 {
			t.Errorf("%s shows no report", guide)
		}
		for _, block := range blocks {
			command, shown, _ := strings.Cut(block, "\n")
			args := strings.Fields(command)
			for i, arg := range args {
				if strings.HasPrefix(arg, "testdata/") {
					args[i] = testkit.Path(arg)
				}
			}
			output := string(testkit.Run(t, args...))
			rest := output
			for piece := range strings.SplitSeq(shown, "...\n") {
				_, after, found := strings.Cut(rest, piece)
				if !found {
					t.Errorf("%s shows this for %s:\n%s\nbut it prints:\n%s", guide, command, piece, output)
					break
				}
				rest = after
			}
		}
	}
}
