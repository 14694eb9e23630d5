package steps

import "testing"

func TestOnlyASeriesThatChangesIsProgress(t *testing.T) {
	roots, children := series{"started", "parent", "none"}, series{"started", "parent", "local"}
	p := &lateMetrics{progress: map[series]uint64{}}
	p.note(roots, 2)
	p.note(children, 400)
	p.note(roots, 2) // the first part of the next export
	if p.advancing {
		t.Error("half an export is taken for progress")
	}
	p.note(children, 401)
	if !p.advancing {
		t.Error("a count that rose is not")
	}
}
