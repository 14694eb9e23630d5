package dialect

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Keys lists the attributes that can hold one thing, the preferred one first.
// In a file it is a name or a list of names.
type Keys []string

// Has reports whether a key is listed.
func (k Keys) Has(key string) bool { return slices.Contains(k, key) }

// UnmarshalYAML implements yaml.Unmarshaler.
func (k *Keys) UnmarshalYAML(node *yaml.Node) error {
	items := []*yaml.Node{node}
	if node.Kind == yaml.SequenceNode {
		items = node.Content
	}
	for _, item := range items {
		if item.Kind == yaml.AliasNode {
			item = item.Alias
		}
		if item.Kind != yaml.ScalarNode || item.Value == "" {
			return &yaml.TypeError{Errors: []string{fmt.Sprintf("line %d: want a name or a list of names", item.Line)}}
		}
		*k = append(*k, item.Value)
	}
	return nil
}

// Patterns lists span names, in which * stands for any text. In a file it is
// a pattern or a list of patterns.
type Patterns []pattern

type pattern struct {
	parts    []string // the text between the stars
	fromUser bool     // from a file given with --dialect
}

// UnmarshalYAML implements yaml.Unmarshaler.
func (p *Patterns) UnmarshalYAML(node *yaml.Node) error {
	var texts Keys
	err := texts.UnmarshalYAML(node)
	for _, text := range texts {
		*p = append(*p, pattern{parts: strings.Split(text, "*")})
	}
	return err
}

// Match reports whether any pattern matches the name.
func (p Patterns) Match(name string) bool { return Best(name, p) == 0 }

// Regexp returns a regular expression in RE2's syntax that does what Match does.
func (p Patterns) Regexp() string {
	choices := []string{`[^\s\S]`} // This matches nothing, as an empty list must.
	for _, each := range p {
		choices = append(choices, strings.ReplaceAll(regexp.QuoteMeta(strings.Join(each.parts, "*")), `\*`, ".*"))
	}
	return "(?s)^(?:" + strings.Join(choices, "|") + ")$"
}

// Best returns the index of the list that matches a name best, or -1. A user's
// pattern beats a built-in one, then a plain name beats one with a star, and
// then the earlier list wins.
func Best(name string, lists ...Patterns) int {
	best, bestScore := -1, 0
	for i, list := range lists {
		for _, p := range list {
			if score := p.score(); score > bestScore && p.match(name) {
				best, bestScore = i, score
			}
		}
	}
	return best
}

// score is higher for a pattern that beats another.
func (p pattern) score() int {
	score := 1
	if len(p.parts) == 1 {
		score++
	}
	if p.fromUser {
		score += 2
	}
	return score
}

func (p pattern) match(name string) bool {
	last := len(p.parts) - 1
	rest, ok := strings.CutPrefix(name, p.parts[0])
	if !ok || last == 0 {
		return ok && rest == ""
	}
	for _, part := range p.parts[1:last] {
		_, rest, ok = strings.Cut(rest, part)
		if !ok {
			return false
		}
	}
	return strings.HasSuffix(rest, p.parts[last])
}
