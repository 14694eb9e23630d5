package torchprofile

import (
	"slices"
	"testing"
)

func TestOnlyTheGapAtACollectivesEndIsAWait(t *testing.T) {
	for name, c := range map[string]struct{ work, want []interval }{
		"exposed":      {[]interval{{0, 30}, {101, 120}}, []interval{{30, 100}}},
		"stamped late": {[]interval{{0, 30}, {95, 120}}, []interval{{30, 95}}},
		"hidden":       {[]interval{{0, 30}, {40, 120}}, nil},
	} {
		if got := waits(c.work, []interval{{10, 100}}); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
