package record

import "strconv"

// Widen converts by way of the shortest text, so that 0.1 does not become 0.10000000149.
func Widen(narrow float32) float64 {
	wide, _ := strconv.ParseFloat(strconv.FormatFloat(float64(narrow), 'g', -1, 32), 64) // It was just written.
	return wide
}
