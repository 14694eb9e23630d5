package serving

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"github.com/steplens/steplens/internal/support/stats"
)

// points are one replica's observations in order of arrival: the logarithm of
// a time, and a row of covariates for each.
type points struct {
	y []float64
	x [][]float64
}

// fit is an analysis of covariance: y = level of the replica + slopes · x.
//
// The slopes come only from how each replica's own requests differ, so a slow
// replica cannot pass for a loaded one. In logarithms a replica that is some
// times slower has the same slopes as the others, and a higher level.
type fit struct {
	// levels, centres and counts have an entry for each replica.
	levels  []float64
	centres [][]float64
	counts  []float64
	// noise is the deviation that one observation adds to a level, allowing for its likeness to its neighbours.
	noise float64
	// spread is the factored matrix of the covariates' sums of squares within replicas.
	spread mat.Cholesky
}

const (
	// Residuals are clipped at clipAt deviations and the fit repeated, so that a stall or a warm-up moves little.
	clipAt = 2.5
	refits = 3
	// ridge keeps a covariate that never varies within a replica from explaining anything.
	ridge = 1e-4
	// madToDeviation turns a median absolute value into a normal deviation.
	madToDeviation = 1.4826
	// medianToMean is how much noisier a median is than a mean.
	medianToMean = 1.2533
)

// fitLevels uses the first few covariates of the points. It returns nil if they hold a value too large to square.
func fitLevels(replicas []points, covariates int) *fit {
	f := &fit{}
	squares, total := mat.NewSymDense(covariates, nil), 0
	centred, y := make([][][]float64, len(replicas)), make([][]float64, len(replicas))
	scale := make([]float64, covariates)
	for r, p := range replicas {
		centre := make([]float64, covariates)
		for _, x := range p.x {
			floats.AddScaled(centre, 1/float64(len(p.x)), x[:covariates])
		}
		for _, x := range p.x {
			d := floats.SubTo(make([]float64, covariates), x[:covariates], centre)
			squares.SymRankOne(squares, 1, mat.NewVecDense(covariates, d))
			centred[r] = append(centred[r], d)
			for i := range scale {
				scale[i] += x[i] * x[i]
			}
		}
		f.centres, f.counts, y[r], total = append(f.centres, centre), append(f.counts, float64(len(p.y))), slices.Clone(p.y), total+len(p.y)
	}
	for i := range covariates {
		squares.SetSym(i, i, squares.At(i, i)*(1+ridge)+ridge*ridge*scale[i]+ridge)
	}
	if !f.spread.Factorize(squares) {
		return nil
	}

	slopes, residuals := mat.NewVecDense(covariates, nil), make([][]float64, len(replicas))
	f.levels = make([]float64, len(replicas))
	var deviation float64
	for range refits {
		products := make([]float64, covariates)
		for r := range replicas {
			for i, d := range centred[r] {
				floats.AddScaled(products, y[r][i], d)
			}
		}
		_ = f.spread.SolveVecTo(slopes, mat.NewVecDense(covariates, products)) // It only warns of unequal scales.
		sizes := make([]float64, 0, total)
		for r, p := range replicas {
			residuals[r] = residuals[r][:0]
			for i, x := range p.x {
				residuals[r] = append(residuals[r], p.y[i]-floats.Dot(slopes.RawVector().Data, x[:covariates]))
			}
			f.levels[r] = stats.Median(slices.Clone(residuals[r]))
			floats.AddConst(-f.levels[r], residuals[r])
			for _, residual := range residuals[r] {
				sizes = append(sizes, math.Abs(residual))
			}
		}
		deviation = madToDeviation * stats.Median(sizes)
		for r, p := range replicas {
			for i, residual := range residuals[r] {
				y[r][i] = p.y[i] - residual + min(max(residual, -clipAt*deviation), clipAt*deviation)
			}
		}
	}
	f.noise = max(medianToMean*deviation, blockNoise(residuals))
	return f
}

// blocks is few enough that a block outlasts a batch, whose requests are all slow together.
const blocks = 10

// blockNoise measures noise by the steps between the medians of consecutive
// blocks, so that a replica which turns slow midway adds only one outlier.
func blockNoise(residuals [][]float64) float64 {
	var steps []float64
	for _, series := range residuals {
		size := max(len(series)/blocks, 3)
		for at := size; at+size <= len(series); at += size {
			step := stats.Median(series[at:at+size]) - stats.Median(series[at-size:at])
			steps = append(steps, math.Abs(step)*math.Sqrt(float64(size)/2))
		}
	}
	if len(steps) == 0 {
		return 0
	}
	return madToDeviation * stats.Median(steps)
}

// gap is how far a replica's level lies above the median of its peers'.
type gap struct {
	ratio float64
	// logError is the standard error of the ratio's logarithm, and z that logarithm in such errors.
	// The error grows with how far the slopes must reach from the peers' load to the replica's.
	logError, z float64
}

func (f *fit) gap(replica int) gap {
	excess := f.levels[replica] - medianOfOthers(f.levels, replica)
	apart, others := slices.Clone(f.centres[replica]), 0.0
	for r, centre := range f.centres {
		if r != replica {
			floats.AddScaled(apart, -1/float64(len(f.centres)-1), centre)
			others += f.counts[r]
		}
	}
	distance, solved := mat.NewVecDense(len(apart), apart), &mat.VecDense{}
	_ = f.spread.SolveVecTo(solved, distance) // As above.
	variance := 1/f.counts[replica] + math.Pi/2/others + mat.Dot(distance, solved)
	logError := max(f.noise*math.Sqrt(variance), 1e-9)
	return gap{math.Exp(excess), logError, excess / logError}
}

// medianOfOthers looks at no more than a few hundred, which keeps a fleet of thousands from taking quadratic time.
func medianOfOthers(values []float64, except int) float64 {
	const most = 256
	others := make([]float64, 0, min(len(values), 2*most))
	for i := 0; i < len(values); i += max(len(values)/most, 1) {
		if i != except {
			others = append(others, values[i])
		}
	}
	return stats.Median(others)
}
