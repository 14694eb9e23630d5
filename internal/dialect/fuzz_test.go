package dialect

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"
)

// A file is taken, or refused in words that its writer knows.
func FuzzFile(f *testing.F) {
	for _, name := range []string{"process", "training", "rollouts", "serving", "servers"} {
		text, err := os.ReadFile("builtin/" + name + ".yaml")
		if err != nil {
			f.Fatal(err)
		}
		f.Add(text)
	}
	f.Add([]byte("training: &a {step: *a}\n---\n[]"))
	f.Fuzz(func(t *testing.T, text []byte) {
		var d Dialect
		if err := d.add(text, true); err != nil && strings.Contains(err.Error(), "dialect.") && !strings.Contains(string(text), "dialect.") {
			t.Errorf("the error speaks of Go's types: %v", err)
		}
	})
}

func FuzzPatternsAgreeWithRegexp(f *testing.F) {
	f.Add("*all_reduce*", "nccl:all_reduce")
	f.Add("a*a", "a")
	f.Add("a**b*b", "abb")
	f.Fuzz(func(t *testing.T, text, name string) {
		patterns := Patterns{{parts: strings.Split(text, "*")}}
		reference, err := regexp.Compile(patterns.Regexp())
		if err != nil || !utf8.ValidString(name) {
			return
		}
		if got := patterns.Match(name); got != reference.MatchString(name) {
			t.Errorf("%q matches %q: %v", text, name, got)
		}
	})
}
