package steps

import (
	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/codec"
)

// CountSegments counts those of a source's first process, taken as one stretch.
func CountSegments(source *record.Memory) (segments int) {
	p, _ := runs.Describe(source.Processes()[0], dialect.Builtin())
	b := spansKind(dialect.Builtin(), true).NewSummarizer()(p)
	for _, block := range source.Blocks(record.Traces, p.ID) {
		b.Add(block, 0, block.Len())
	}
	head, _ := b.Finish()
	var s stretch
	if err := codec.Decode(head, s.head); err != nil {
		panic(err)
	}
	for _, l := range s.ranks {
		segments += len(l.segments)
	}
	return segments
}
