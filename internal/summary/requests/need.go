package requests

import (
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
)

// needOf is all that a reader uses: the spans that reader.block takes, and their fields.
func needOf(n *dialect.Serving) *record.Need {
	return &record.Need{
		Only: record.Choice{
			Names: slices.Concat(n.RequestSpans, n.RouterSpans, n.Stages.Queue, n.Stages.Prefill, n.Stages.KVTransfer, n.Stages.DecodeQueue).Texts(),
			Marks: []record.Mark{
				{Keys: n.Calls.Attribute, Texts: n.Calls.Values}, {Keys: n.Roots.Attribute, Texts: n.Roots.Values}, {Keys: n.Threads.Label},
			},
		},
		Keys:   slices.Concat(slices.Concat(marksOf(n), fieldsOf(n), threadFieldsOf(&n.Threads))...),
		Events: slices.Concat(n.Events.KVTransfer, n.Events.PrefillSelected, n.Events.DecodeSelected),
	}
}
