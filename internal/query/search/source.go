// Package search reads stored records for the viewer: traces and their spans,
// searches, logs and metrics. Each reply is bounded, however much is stored.
package search

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

// ErrNotFound means that nothing stored has what was asked for.
var ErrNotFound = errors.New("not found")

// Scope is the runs to look in.
type Scope struct {
	Source  record.Source
	Runs    []*runs.Run
	Dialect *dialect.Dialect
}

// Origin says who sent a record.
type Origin struct {
	Run     string `json:"run"`
	Service string `json:"service,omitempty"`
	Host    string `json:"host,omitempty"`
	Rank    *int   `json:"rank,omitempty"`
	// Sender is a runs.Sender's Key.
	Sender string `json:"sender"`
}

type sender struct {
	*runs.Process
	run *runs.Run
}

// origin takes the rank of the record, which its process may lack.
func (s sender) origin(rank int) Origin {
	o := Origin{Run: s.run.ID, Service: s.Service, Host: s.Host, Sender: runs.Sender{Process: s.Process, Rank: rank}.Key()}
	if rank != unknown.Int {
		o.Rank = &rank
	}
	return o
}

// mayHaveRank keeps the processes that can have records of a rank. A nil rank keeps all.
func mayHaveRank(rank *int64) func(*runs.Process) bool {
	return func(p *runs.Process) bool { return rank == nil || p.Rank == unknown.Int || int64(p.Rank) == *rank }
}

// senderWithKey is the inverse of runs.Sender's Key.
func (s Scope) senderWithKey(key string) (runs.Sender, bool) {
	process, rankText, _ := strings.Cut(key, "-")
	rank, err := strconv.Atoi(rankText)
	if err != nil {
		rank = unknown.Int
	}
	for _, run := range s.Runs {
		for _, p := range run.Processes {
			if runs.ProcessKey(p.ID) == process {
				return runs.Sender{Process: p, Rank: rank}, true
			}
		}
	}
	return runs.Sender{}, false
}

// senders returns the processes that sent a signal and pass a test, which may be nil.
func (s Scope) senders(signal record.Signal, keep func(*runs.Process) bool) (ids []record.ProcessID, byID map[record.ProcessID]sender) {
	byID = map[record.ProcessID]sender{}
	for _, run := range s.Runs {
		for _, p := range run.Processes {
			if p.Activity[signal].Count > 0 && (keep == nil || keep(p)) {
				ids = append(ids, p.ID)
				byID[p.ID] = sender{p, run}
			}
		}
	}
	return ids, byID
}

// ScanInShares scans on every core, each with a visitor of its own. newVisitor is never called twice at once.
func ScanInShares(ctx context.Context, source record.Source, query record.Query, newVisitor func() func(*record.Block)) error {
	group, ctx := errgroup.WithContext(ctx)
	query.Parts = runtime.GOMAXPROCS(0)
	for query.Part = 0; query.Part < query.Parts; query.Part++ {
		share, visit := query, newVisitor()
		group.Go(func() error {
			return source.Scan(ctx, share, func(b *record.Block) error {
				visit(b)
				return nil
			})
		})
	}
	return group.Wait()
}

// maxTextBytes keeps one huge attribute or log from swelling a reply. It is enough for a deep stack.
const maxTextBytes = 16 << 10

func clip(text string) string {
	if len(text) <= maxTextBytes {
		return text
	}
	return words.Cut(text, maxTextBytes) + " (cut; steplens export has it whole)"
}

// Attribute is an attribute with its value as text, in which JavaScript cannot round a number.
type Attribute struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

// maxAttributes is twice the SDKs' default limit.
const maxAttributes = 256

func attributesOf(all func(func(string, record.Value) bool)) []Attribute {
	list := []Attribute{}
	for key, value := range all {
		if len(list) < maxAttributes {
			list = append(list, Attribute{clip(key), clip(value.Text())})
		}
	}
	slices.SortStableFunc(list, func(a, b Attribute) int { return cmp.Compare(a.Key, b.Key) })
	return list
}
