package rollouts

import (
	"slices"

	"github.com/steplens/steplens/internal/record"
)

// What each of the three scans uses, for a store that can drop the rest.

const spanColumns = record.AllColumns &^ record.Envelopes

// naming takes the spans that say by themselves which rollout they are of, or are one.
func (r *reduction) naming() record.Choice {
	choice := record.Choice{
		Names: r.names.Spans.Unnamed.Texts(),
		Marks: []record.Mark{{Keys: r.names.ID}, {Keys: r.names.Session, Parentless: true}},
	}
	for i, p := range r.processes {
		if p.id != "" {
			choice.Processes = append(choice.Processes, r.run.Processes[i].ID)
		}
	}
	return choice
}

func (r *reduction) keys() []string { return slices.Concat(fieldsOf(r.names)...) }

// spansQuery is for scanner.spans.
func (r *reduction) spansQuery() record.Query {
	need := &record.Need{Only: r.naming(), Keys: r.keys()}
	need.Only.Names = append(need.Only.Names, r.names.Spans.Step.Texts()...)
	return record.Query{Signal: record.Traces, Processes: r.run.ProcessIDs(), Columns: spanColumns, Need: need}
}

// openSpansQuery is for scanner.openSpans.
func (r *reduction) openSpansQuery() record.Query {
	need := &record.Need{
		Only: record.Choice{Marks: []record.Mark{{Keys: r.names.ID}}},
		Keys: append(r.keys(), openName, openStart, openParent),
	}
	return record.Query{Signal: record.Logs, Processes: r.run.ProcessIDs(), Columns: spanColumns &^ record.Details, Need: need}
}

// heirsQuery is for the other spans, in some processes, of the rollouts' traces.
func (r *reduction) heirsQuery(processes []record.ProcessID) record.Query {
	need := &record.Need{Only: r.naming(), Except: r.naming(), Kin: r.run.ProcessIDs(), Keys: r.keys()}
	return record.Query{Signal: record.Traces, Processes: processes, Columns: spanColumns, Need: need}
}
