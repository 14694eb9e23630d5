package loadmodel_test

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/steplens/steplens/internal/analysis/loadmodel"
)

// server makes calls whose time grows by a tenth with each unit of load, and falls with a second term.
func server(rng *rand.Rand, index int, speed, load, loadRange float64) *loadmodel.Group {
	g := &loadmodel.Group{Server: index}
	for range 500 {
		terms := loadmodel.Terms{load + loadRange*rng.Float64(), rng.Float64()}
		seconds := speed * (1 + 0.1*terms[0] - 0.05*terms[1]) * math.Exp(0.02*rng.NormFloat64())
		g.Calls = append(g.Calls, loadmodel.Call{Seconds: seconds, Terms: terms})
	}
	return g
}

func TestSlowIsToldFromBusier(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	usual := server(rng, 0, 1, 0, 10)
	busier := server(rng, 1, 1, 40, 10)
	slow := server(rng, 2, 1.3, 10, 10)
	m := loadmodel.Fit([][]*loadmodel.Group{{usual, busier, slow}}, loadmodel.Terms{3, 3})
	for g, want := range map[*loadmodel.Group]float64{busier: 1, slow: 1.3} {
		if got := math.Exp(g.Level - usual.Level); math.Abs(got/want-1) > 0.03 {
			t.Errorf("server %d is %.2f times as slow, want %v", g.Server, got, want)
		}
	}
	if got := m.Factor(&loadmodel.Terms{0, 1}); got != 1 {
		t.Errorf("a term that shortens calls has the factor %v, want its weight held at zero", got)
	}
}

func TestLoadsThatNeverVaryLeaveDoubt(t *testing.T) {
	for loadRange, doubtful := range map[float64]bool{0: true, 10: false} {
		rng := rand.New(rand.NewPCG(1, 2))
		usual, busier := server(rng, 0, 1, 0, loadRange), server(rng, 1, 1, 40, loadRange)
		m := loadmodel.Fit([][]*loadmodel.Group{{usual, busier}}, loadmodel.Terms{3})
		busier.Slope.Add(-1, &usual.Slope)
		if doubt := m.Doubt(&busier.Slope); doubt > 0.5 != doubtful {
			t.Errorf("with loads that vary by %v, the doubt is %v", loadRange, doubt)
		}
	}
}

func TestMedianWithout(t *testing.T) {
	for value, want := range map[float64]float64{1: 4, 2: 4, 4: 2, 8: 2} {
		if got := loadmodel.MedianWithout([]float64{1, 2, 4, 8}, value); got != want {
			t.Errorf("without %v it is %v, want %v", value, got, want)
		}
	}
}
