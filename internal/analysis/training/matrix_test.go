package training

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// Rows are independent, so a matrix that is shared among the cores must give what its small pieces do.
func TestALargeMatrixGivesWhatItsPiecesDo(t *testing.T) {
	const members, rows, pieceRows = 250, 1100, 100
	random, large := rand.New(rand.NewPCG(1, 2)), newMatrix(members, rows)
	for _, values := range large {
		for row := range values {
			values[row] = random.Float32()
		}
	}
	for name, reduce := range map[string]func(matrix) []float64{
		"largest": matrix.largest, "smallest": matrix.smallest, "mean": matrix.mean,
		"typical": func(m matrix) []float64 { return m.typical(nil) },
		"add": func(m matrix) []float64 {
			total := newMatrix(len(m), len(m[0]))
			total.add(m)
			return widen(total[len(m)-1])
		},
	} {
		var want []float64
		for from := 0; from < rows; from += pieceRows {
			var piece matrix
			for _, values := range large {
				piece = append(piece, values[from:from+pieceRows])
			}
			want = append(want, reduce(piece)...)
		}
		if !slices.Equal(reduce(large), want) {
			t.Errorf("%s differs", name)
		}
	}
}
