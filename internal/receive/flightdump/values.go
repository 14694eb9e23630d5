package flightdump

// These functions read the values from the pickle decoder and the JSON decoder alike. A value of the wrong type reads as
// empty.

import (
	"iter"
	"strconv"
	"strings"
	"unicode"

	"github.com/nlpodyssey/gopickle/types"

	"github.com/steplens/steplens/internal/support/words"
)

const (
	// maxKeys bounds the keys that are read of a dictionary, since a pickle can refer to one huge value a million times.
	maxKeys = 256
	// maxTextBytes holds any name, and the path of any file.
	maxTextBytes = 500
)

func fields(value any) iter.Seq2[string, any] {
	return func(yield func(string, any) bool) {
		switch dict := value.(type) {
		case *types.Dict:
			for _, entry := range (*dict)[:min(len(*dict), maxKeys)] {
				if key, _ := entry.Key.(string); !yield(key, entry.Value) {
					return
				}
			}
		case map[string]any:
			for key, field := range dict {
				if !yield(key, field) {
					return
				}
			}
		}
	}
}

func field(value any, name string) any {
	for key, found := range fields(value) {
		if key == name {
			return found
		}
	}
	return nil
}

func items(value any) []any {
	switch list := value.(type) {
	case *types.List:
		return *list
	case *types.Tuple:
		return *list
	case []any:
		return list
	}
	return nil
}

func rawText(value any) string {
	text, _ := value.(string)
	return text[:min(len(text), maxTextBytes)]
}

// oneLine makes text valid, and fit to be stored and shown within one line.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// number also takes text, in which JSON dumps give a group's status.
func number(value any) (n int64, ok bool) {
	switch v := value.(type) {
	case int:
		return int64(v), true
	case float64:
		return int64(v), v > -1<<63 && v < 1<<63
	case string:
		n, err := strconv.ParseInt(words.Cut(v, maxTextBytes), 10, 64)
		return n, err == nil
	}
	return 0, false
}

// countOf reads a number, and returns zero if it is negative or no number.
func countOf(value any) int64 {
	if n, ok := number(value); ok && n > 0 {
		return n
	}
	return 0
}
