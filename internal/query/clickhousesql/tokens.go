package clickhousesql

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// token is a piece of a statement in the form that the server writes back.
// That form has no comments, and one way to quote a text and one a name.
type token struct {
	kind tokenKind
	// text is without its quotes and escapes.
	text string
}

type tokenKind uint8

const (
	sign tokenKind = iota
	word
	quotedName
	literal
)

// tokenAt returns a token, or an empty one past either end.
func tokenAt(tokens []token, i int) token {
	if i < 0 || i >= len(tokens) {
		return token{}
	}
	return tokens[i]
}

func (t token) isName() bool { return t.kind == word || t.kind == quotedName }

// is reports whether the token is one of some keywords or signs.
func (t token) is(texts ...string) bool {
	return (t.kind == word || t.kind == sign) && slices.Contains(texts, t.text)
}

var (
	tokenPattern = regexp.MustCompile(`(?s)^\s*(?:(\w+)|` + "`((?:[^`\\\\]|\\\\.)*)`" + `|'((?:[^'\\]|\\.)*)'|(--|/\*|//|.))`)
	unescaper    = strings.NewReplacer(`\\`, `\`, `\'`, `'`, "\\`", "`", `\n`, "\n", `\t`, "\t", `\r`, "\r", `\0`, "\x00", `\b`, "\b", `\f`, "\f")
)

// signs are all that the server writes between names and texts. Any other might begin a comment or a quotation.
const signs = "()[]{},.:?+-*/%<>=!|&^@~"

func tokenize(statement string) ([]token, error) {
	var tokens []token
	for rest := strings.TrimSpace(statement); rest != ""; {
		at := tokenPattern.FindStringSubmatchIndex(rest)
		for i, kind := range [...]tokenKind{word, quotedName, literal, sign} {
			if from, to := at[2*i+2], at[2*i+3]; from >= 0 {
				tokens = append(tokens, token{kind, unescaper.Replace(rest[from:to])})
			}
		}
		if last := tokens[len(tokens)-1]; last.kind == sign && (len(last.text) > 1 || !strings.Contains(signs, last.text)) {
			return nil, fmt.Errorf("sql cannot tell whether a query with %q is read-only; write it another way", last.text)
		}
		rest = rest[at[1]:]
	}
	return tokens, nil
}
