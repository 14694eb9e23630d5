package jsonscan_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/steplens/steplens/internal/gateway/jsonscan"
)

var paths = []string{"", "a", "a.b", "a.#", "a.#.b", "c", "#"}

func scan(text []byte, piece, limit int) (seen []string, done bool) {
	wanted := jsonscan.Paths[[]string]{}
	for _, path := range paths {
		wanted[path] = func(seen *[]string, v jsonscan.Value) {
			shown := map[jsonscan.Kind]string{
				jsonscan.Literal: string(v.Raw), jsonscan.String: "'" + v.Text(), jsonscan.Object: "}", jsonscan.Array: "]",
			}
			*seen = append(*seen, path+"="+shown[v.Kind])
		}
	}
	scanner := jsonscan.Compile(wanted).Scanner(&seen, limit)
	for p := range slices.Chunk(text, piece) {
		scanner.Scan(p)
	}
	return seen, scanner.Done()
}

// decode is what scan must agree with, by way of encoding/json.
func decode(d *json.Decoder, path []string, seen *[]string) {
	token, _ := d.Token()
	shown := fmt.Sprint(token)
	switch token := token.(type) {
	case nil:
		shown = "null"
	case string:
		shown = "'" + token
	case json.Delim:
		for d.More() {
			name := "#"
			if token == '{' {
				key, _ := d.Token()
				name = key.(string)
				if name == "" || strings.ContainsAny(name, ".#") {
					name = "other"
				}
			}
			decode(d, append(path, name), seen)
		}
		end, _ := d.Token()
		shown = fmt.Sprint(end)
	}
	if len(path) <= 3 && slices.Contains(paths, strings.Join(path, ".")) {
		*seen = append(*seen, strings.Join(path, ".")+"="+shown)
	}
}

func FuzzScanAgreesWithTheDecoder(f *testing.F) {
	for _, text := range []string{
		`{"a":{"b":1,"x":{"b":2}},"c":"\\"}`, ` { "x" : [ "}", {"c":"\"]"} ] , "a" : [ {"b":null}, -1e3, "" , [1]] } `,
		`{"\u0063":"\u00e9\ud83d\ude00\\\"é","":true}`, `[true,{"a":1},[]]`, `{"a":`, `}{"`, `"text"`, `{"c" "a"}]`,
	} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		text = append(text, ' ') // A bare literal has no other end.
		whole, done := scan(text, len(text), len(text))
		for _, piece := range []int{1, 2, 3, 7} {
			if got, _ := scan(text, piece, len(text)); !slices.Equal(got, whole) {
				t.Fatalf("in pieces of %d: %q; whole: %q", piece, got, whole)
			}
		}
		if !json.Valid(text) || !utf8.Valid(text) {
			return
		}
		var want []string
		d := json.NewDecoder(bytes.NewReader(text))
		d.UseNumber()
		decode(d, nil, &want)
		if !slices.Equal(whole, want) || !done {
			t.Fatalf("got %q (done: %v), want %q", whole, done, want)
		}
	})
}

func TestLongValuesAreCutAndDeepOnesSkipped(t *testing.T) {
	const depth = 1 << 20
	text := "\uFEFF" + `{"x":` + strings.Repeat("[", depth) + strings.Repeat("]", depth) + `,"a":"abcde\u00e9 and on","c":1}`
	for _, piece := range []int{5, len(text)} {
		if got, _ := scan([]byte(text), piece, 8); !slices.Equal(got, []string{"a='abcde", "c=1", "=}"}) {
			t.Errorf("got %q", got)
		}
	}
}

func TestNumbers(t *testing.T) {
	for raw, want := range map[string]string{
		"9007199254740993": "9007199254740993 true", "3.0": "3 true", "3.5": "0 false", "1e300": "0 false", "NaN": "0 false", "null": "0 false",
	} {
		if got := fmt.Sprint(jsonscan.Value{Kind: jsonscan.Literal, Raw: []byte(raw)}.Int()); got != want {
			t.Errorf("%s: got %s, want %s", raw, got, want)
		}
	}
}

func TestContainersAsText(t *testing.T) {
	const text = `{"a":{"x":["}\"",{}]},"a":[1, 2],"a":"s","b":3}`
	for limit, want := range map[int]string{100: `{"x":["}\"",{}]}|[1, 2]|s|3`, 3: `{"x|[1,|s|3`} {
		for piece := 1; piece <= len(text); piece++ {
			var seen []string
			keep := func(seen *[]string, v jsonscan.Value) { *seen = append(*seen, string(v.Raw)) }
			scanner := jsonscan.Compile(jsonscan.Paths[[]string]{"a.*": keep, "b": keep}).Scanner(&seen, limit)
			for p := range slices.Chunk([]byte(text), piece) {
				scanner.Scan(p)
			}
			if got := strings.Join(seen, "|"); got != want || !scanner.Done() {
				t.Errorf("in pieces of %d: got %s, want %s", piece, got, want)
			}
		}
	}
}
