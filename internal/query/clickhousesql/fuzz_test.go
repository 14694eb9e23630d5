package clickhousesql

import (
	"slices"
	"testing"

	"github.com/steplens/steplens/internal/store/clickhouse/remote"
)

// Any text can be split, and in quotes it is one token that hides nothing after it.
func FuzzTokenize(f *testing.F) {
	for _, text := range []string{"SELECT `a\\`b`, 'c\\'' FROM t -- d", `\`, "\x00'", "\xff\u00a0"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if tokens, err := tokenize(text); err == nil {
			_ = new(server).check(tokens)
			readsOf(tokens)
		}
		if got, err := tokenize(remote.Quote(text) + " file"); err != nil || !slices.Equal(got, []token{{literal, text}, {word, "file"}}) {
			t.Errorf("%q in quotes gives %q (%v)", text, got, err)
		}
	})
}
