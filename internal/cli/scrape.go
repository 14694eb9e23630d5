package cli

import (
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/steplens/steplens/internal/receive/scrape"
)

// scrapeFlags say which servers' metrics to read.
type scrapeFlags struct {
	command *cobra.Command
	texts   []string
	period  time.Duration
}

func addScrapeFlags(command *cobra.Command) *scrapeFlags {
	f := &scrapeFlags{command: command}
	command.Flags().StringArrayVar(&f.texts, "scrape", nil, "read the Prometheus metrics of the model server at `URL`, or NAME=URL; more may follow")
	command.Flags().DurationVar(&f.period, "scrape-every", 5*time.Second, "how often to read them")
	return f
}

// scraper returns the scraper that the flags describe, or nil without --scrape.
// It also takes the leading arguments that are targets, as in --scrape A B, and returns the rest.
func (f *scrapeFlags) scraper(args []string) (_ *scrape.Scraper, rest []string, _ error) {
	if !f.command.Flags().Changed("scrape") {
		if f.command.Flags().Changed("scrape-every") {
			return nil, nil, misusef("--scrape-every needs --scrape")
		}
		return nil, args, nil
	}
	texts := f.texts
	for ; len(args) > 0 && isTarget(args[0]); args = args[1:] {
		texts = append(texts, args[0])
	}
	targets, err := scrape.ParseTargets(texts)
	switch {
	case err != nil:
		return nil, nil, misusef("--scrape: %w", err)
	case len(targets) == 0:
		return nil, nil, misusef("--scrape is empty")
	case f.period < 100*time.Millisecond:
		return nil, nil, misusef("--scrape-every %s is under 100ms; give a time such as 5s", f.period)
	}
	return &scrape.Scraper{Targets: targets, Period: f.period, Key: strings.TrimSpace(os.Getenv("STEPLENS_SCRAPE_KEY"))}, args, nil
}

// isTarget reports whether an argument is a target and not a command or a path: whether it has a scheme or a port.
var isTarget = regexp.MustCompile(`^\S*https?://\S*$|^[^\s/]+:\d+(/\S*)?$`).MatchString
