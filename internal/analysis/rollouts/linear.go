package rollouts

// termCount is the number of terms in the model of pace.
const termCount = 6

type (
	vector [termCount]float64
	matrix [termCount]vector
)

func (v *vector) dot(w *vector) (sum float64) {
	for i := range v {
		sum += v[i] * w[i]
	}
	return sum
}

// add adds a multiple of another vector.
func (v *vector) add(times float64, w *vector) {
	for i := range v {
		v[i] += times * w[i]
	}
}

// addSquare adds a multiple of a vector's product with itself.
func (m *matrix) addSquare(times float64, v *vector) {
	for i := range m {
		m[i].add(times*v[i], v)
	}
}

// sweeps of coordinate descent are ample for six weights, however they correlate.
const sweeps = 500

// descend solves normal × step = target as nearly as weights that stay non-negative allow.
func descend(normal *matrix, target *vector, weights vector) vector {
	var step vector
	for range sweeps {
		for i := range step {
			step[i] = max(step[i]+(target[i]-normal[i].dot(&step))/normal[i][i], -weights[i])
		}
	}
	for i := range weights {
		weights[i] += step[i]
	}
	return weights
}

// invert returns scale times the inverse of a positive definite matrix, by Gauss-Jordan.
func invert(m matrix, scale float64) (inverse matrix) {
	for i := range inverse {
		inverse[i][i] = scale
	}
	for i := range m {
		pivot := m[i][i]
		for k := range m {
			m[i][k], inverse[i][k] = m[i][k]/pivot, inverse[i][k]/pivot
		}
		for j := range m {
			factor := m[j][i]
			for k := 0; j != i && k < termCount; k++ {
				m[j][k], inverse[j][k] = m[j][k]-factor*m[i][k], inverse[j][k]-factor*inverse[i][k]
			}
		}
	}
	return inverse
}
