package torchprofile

import (
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

// maxNameBytes is the longest name that a file can have.
const maxNameBytes = 255

var (
	// endings are the extensions, and the time that tensorboard_trace_handler puts after the worker's name.
	endings = regexp.MustCompile(`(\.\d{9,}\.pt\.trace)?(\.(pt|trace|json|gz|zst))*$`)
	// namedRank matches a rank in a name. Its first group is set if a word such as "local" makes it another kind of rank.
	namedRank = regexp.MustCompile(`(?i)(?:^|[^a-z])(?:(local|node|lora|dp|tp|pp)[-_]?|global|world)?rank[-_]?(\d{1,7})`)
)

// name returns what the trace's file is called, without its endings. A trace
// that was piped in, or joined to others, may still say what it was written as.
func (t *Trace) name(file string) string {
	name := endings.ReplaceAllString(file, "")
	if !strings.ContainsAny(name, "0123456789") && t.originalPath != "" {
		name = endings.ReplaceAllString(path.Base(t.originalPath), "")
	}
	return words.Cut(name, maxNameBytes)
}

// rankIn returns the rank that a name such as "rank3" states, or unknown.Int.
func rankIn(name string) int64 {
	for _, match := range namedRank.FindAllStringSubmatch(name, -1) {
		if match[1] == "" {
			rank, _ := strconv.ParseInt(match[2], 10, 64) // Seven digits fit.
			return rank
		}
	}
	return unknown.Int
}
