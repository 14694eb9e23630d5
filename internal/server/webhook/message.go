package webhook

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/steplens/steplens/internal/server/monitor"
	"github.com/steplens/steplens/internal/support/secret"
	"github.com/steplens/steplens/internal/support/words"
)

// These keep a message under the 4,000 characters that Slack advises.
const (
	maxListed       = 10
	maxNameBytes    = 80
	maxSummaryBytes = 280
	maxDetailsBytes = 2500
)

// compose writes one notice in full, or several as a digest. All that came from a job has its credentials hidden.
func compose(notices []*notice, viewer string) []byte {
	var lines []string
	if len(notices) > 1 {
		lines = append(lines, digestHeading(notices))
	}
	for _, n := range notices[:min(len(notices), maxListed)] {
		line := headline(n.Event)
		// A digest has no dates, and no message will say that this finding has ended.
		if len(notices) > 1 && n.Change == monitor.Opened && !n.Finding.Ongoing {
			line = "already over: " + line
		}
		lines = append(lines, line)
	}
	if more := len(notices) - maxListed; more > 0 {
		lines = append(lines, fmt.Sprintf("and %s more; see steplens runs", words.Number(more)))
	}
	if f := notices[0].Finding; len(notices) == 1 {
		lines = append(lines, f.When())
		if notices[0].Change == monitor.Opened {
			lines = append(lines, words.Cut(secret.Mask(strings.Join(f.Evidence, "\n")), maxDetailsBytes), oneLine(f.Advice, 2*maxSummaryBytes))
		}
	}
	lines = slices.DeleteFunc(append(lines, viewer), func(line string) bool { return line == "" })
	text := strings.ReplaceAll(strings.Join(lines, "\n"), "\n\n", "\n")
	// Slack has no escape for * _ and `, so formatting is turned off.
	fields := map[string]any{"text": escape(strings.TrimSpace(text)), "mrkdwn": false, "unfurl_links": false}
	message, _ := json.Marshal(fields) // Strings always encode.
	return message
}

func digestHeading(notices []*notice) string {
	var counts [2]int
	for _, n := range notices {
		counts[n.Change]++
	}
	var parts []string
	for change, noun := range [...]string{monitor.Opened: "new finding", monitor.Resolved: "resolved finding"} {
		if counts[change] > 0 {
			parts = append(parts, words.Count(counts[change], noun))
		}
	}
	return fmt.Sprintf("steplens has %s:", words.List(parts))
}

func headline(e monitor.Event) string {
	text := fmt.Sprintf("%s in run %s", e.Finding.Kind, oneLine(e.Run, maxNameBytes))
	if e.Change == monitor.Resolved {
		text = "resolved: " + text
	}
	if e.Finding.Summary == "" {
		return text
	}
	return text + ": " + oneLine(e.Finding.Summary, maxSummaryBytes)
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

func oneLine(text string, maxBytes int) string {
	return words.Cut(secret.Mask(strings.Join(strings.Fields(text), " ")), maxBytes)
}
