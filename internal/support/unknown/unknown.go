// Package unknown is the one way to say that the data does not give a value, in tables too large for pointers.
// JSON and SQL show such a value as null, and text leaves it out.
package unknown

import "math"

// Int stands for a whole number that was not given, such as a rank, a step or a count. None of those is negative.
const Int = -1

// Float32 and Float64 stand for a measurement that was not given. They are NaN, so arithmetic on them gives an unknown again.
var (
	Float32 = float32(math.NaN())
	Float64 = math.NaN()
)

// Is reports whether a measurement was not given.
func Is[F ~float32 | ~float64](value F) bool { return math.IsNaN(float64(value)) }
