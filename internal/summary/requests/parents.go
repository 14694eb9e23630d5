package requests

import (
	"context"
	"sync"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary"
	"github.com/steplens/steplens/internal/summary/codec"
)

// A second kind of summary has the parent of every span. Few runs need it, so it is first made when one does.

type parentLink struct{ self, parent uint64 }

type parentLinks []parentLink

func (p *parentLinks) code(c *codec.Coder) {
	codec.Length(c, (*[]parentLink)(p))
	codec.Field(c, *p, func(p *parentLink) *uint64 { return &p.self })
	codec.Field(c, *p, func(p *parentLink) *uint64 { return &p.parent })
}

func (p *parentLinks) Add(b *record.Block, from, to int) {
	for i := from; i < to; i++ {
		if b.ParentID[i] != 0 {
			self, parent := spanKeys(b, i)
			*p = append(*p, parentLink{self, parent})
		}
	}
}

func (p *parentLinks) Finish() (head, body []byte) { return nil, codec.Encode(p.code) }

// findParents fills in the key of the parent of each of some spans, where there is one.
func findParents(ctx context.Context, source record.Source, run *runs.Run, d *dialect.Dialect, window summary.Window, keys map[uint64]uint64) error {
	kind := summary.Kind{
		Name: "parents", Dialect: d, Signal: record.Traces, Columns: record.IDs | record.Times,
		NewSummarizer: func() summary.Summarizer { return func(*runs.Process) summary.Builder { return &parentLinks{} } },
	}
	var mu sync.Mutex
	visit := func(_ *runs.Process, pieces []summary.Piece) error {
		mu.Lock()
		defer mu.Unlock()
		var list parentLinks
		for _, piece := range pieces {
			if err := codec.Decode(piece.Body, list.code); err != nil {
				return err
			}
			for _, p := range list {
				if other, wanted := keys[p.self]; wanted {
					keys[p.self] = max(other, p.parent) // Ids may repeat.
				}
			}
		}
		return nil
	}
	return summary.Read(ctx, source, kind, run.Processes, window, func() summary.Visitor { return visit })
}
