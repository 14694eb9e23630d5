package training

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/steplens/steplens/internal/support/unknown"
)

// Rows are independent, so a matrix that is shared among the cores must give what its small pieces do.
func TestALargeMatrixGivesWhatItsPiecesDo(t *testing.T) {
	const members, rows, pieceRows = 250, 1100, 100
	random := rand.New(rand.NewPCG(1, 2))
	large := newMatrix(members, rows)
	for _, values := range large {
		for row := range values {
			values[row] = random.Float32()
		}
	}
	for name, reduce := range map[string]func(matrix) []float64{
		"largest": matrix.largest, "smallest": matrix.smallest, "mean": matrix.mean,
		"medians": matrix.medians,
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

// randomMatrix has few distinct values, so that many are equal.
func randomMatrix(members, rows int) matrix {
	random := rand.New(rand.NewPCG(1, 2))
	m := newMatrix(members, rows)
	for _, values := range m {
		for row := range values {
			values[row] = float32(random.IntN(members+2) - 1)
		}
	}
	return m
}

// medianBySorting is that of the values in a row that are neither missing nor left out.
func medianBySorting(m matrix, row int, leaveOut func(member int) bool) float32 {
	var values []float32
	for i := range m {
		if v := m[i][row]; !unknown.Is(v) && !leaveOut(i) {
			values = append(values, v)
		}
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

func TestLeadsAreOverTheMedianOfTheOthers(t *testing.T) {
	for members := 2; members <= manyMembers; members++ {
		m := randomMatrix(members, 150)
		leads := m.leads()
		for i, values := range m {
			for row, v := range values {
				if want := v - medianBySorting(m, row, func(other int) bool { return other == i }); leads.at(i, row) != want {
					t.Fatalf("member %d of %d leads by %v in row %d, want %v", i, members, leads.at(i, row), row, want)
				}
			}
		}
	}
}

func TestMediansLeaveOutWhatIsMissingOrMarked(t *testing.T) {
	for members := 2; members <= maxSorted+2; members++ {
		m := randomMatrix(members, 150)
		marks := make([][]bool, members)
		marks[1] = make([]bool, 150)
		for i := range members {
			m[i][i], marks[1][100+i] = unknown.Float32, true
		}
		medians := m.medians()
		unmarked := m.unmarkedMedians(marks)
		for row, marked := range marks[1] {
			if want := medianBySorting(m, row, func(int) bool { return false }); medians[row] != float64(want) {
				t.Fatalf("the median of %d in row %d is %v, want %v", members, row, medians[row], want)
			}
			if marked && unmarked[row] != float64(medianBySorting(m, row, func(i int) bool { return i == 1 })) {
				t.Fatalf("the median of %d in row %d is %v, which counts the marked one", members, row, unmarked[row])
			}
		}
	}
}
