package clickhousesql

import "slices"

// term is a token, or a bracket with all that it encloses.
type term struct {
	token
	// at is the token's place in the statement.
	at     int
	inside []term
}

// nest returns the terms from a token on, and the place of the bracket that closes them.
func nest(tokens []token, at int) (terms []term, end int) {
	for ; at < len(tokens) && !tokens[at].is(")", "]", "}"); at++ {
		t := term{token: tokens[at], at: at}
		if t.is("(", "[", "{") {
			t.inside, at = nest(tokens, at+1)
		}
		terms = append(terms, t)
	}
	return terms, at
}

// cut splits terms before the first of some keywords or signs. Without one, rest is empty.
func cut(terms []term, texts ...string) (before, rest []term) {
	if i := slices.IndexFunc(terms, func(t term) bool { return t.is(texts...) }); i >= 0 {
		return terms[:i], terms[i:]
	}
	return terms, nil
}

// split returns what lies between the terms that are a keyword or a sign.
func split(terms []term, text string) (parts [][]term) {
	for {
		part, rest := cut(terms, text)
		parts = append(parts, part)
		if rest == nil {
			return parts
		}
		terms = rest[1:]
	}
}
