package webhook

import (
	"encoding/json"
	"fmt"
	"strings"
	"unicode"

	"github.com/steplens/steplens/internal/support/secret"
	"github.com/steplens/steplens/internal/support/words"
)

// These keep a message under the 4,000 characters that Slack advises.
const (
	mostListed    = 10
	nameLength    = 80
	summaryLength = 280
	detailsLength = 2500
)

// compose writes one finding in full, or several as a digest. All that came from a job has its credentials hidden.
func compose(entries []*entry, viewer string) []byte {
	var lines []string
	if len(entries) > 1 {
		lines = append(lines, fmt.Sprintf("steplens has %s:", words.Count(len(entries), "new finding")))
	}
	for _, e := range entries[:min(len(entries), mostListed)] {
		lines = append(lines, fmt.Sprintf("%s in run %s: %s", e.Kind, oneLine(e.run, nameLength), oneLine(e.finding.Summary, summaryLength)))
	}
	if more := len(entries) - mostListed; more > 0 {
		lines = append(lines, fmt.Sprintf("and %s more; see steplens runs", words.Number(more)))
	}
	if f := entries[0].finding; len(entries) == 1 {
		lines = append(lines, words.Cut(secret.Mask(strings.Join(f.Evidence, "\n")), detailsLength), oneLine(f.Advice, 2*summaryLength))
	}
	text := strings.ReplaceAll(strings.Join(append(lines, viewer), "\n"), "\n\n", "\n")
	// Slack has no escape for * _ and `, so formatting is turned off.
	message, _ := json.Marshal(map[string]any{"text": escape(strings.TrimSpace(text)), "mrkdwn": false, "unfurl_links": false}) // Strings always encode.
	return message
}

// Slack reads <!channel>, <@user> and <url|label>, unless they are written as entities.
// Mattermost, Discord and Rocket.Chat, which take the same messages, read a bare @name, unless a joiner splits it.
var escaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "@", "@\u2060")

func escape(text string) string {
	return escaper.Replace(strings.Map(func(r rune) rune {
		if r != '\n' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) {
			return ' '
		}
		return r
	}, text))
}

func oneLine(text string, length int) string {
	return words.Cut(secret.Mask(strings.Join(strings.Fields(text), " ")), length)
}
