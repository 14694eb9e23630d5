package codec_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/steplens/steplens/internal/summary/codec"
)

type row struct {
	start, end int64
	key        uint64
	share      float32
}

func code(rows *[]row) func(*codec.Coder) {
	return func(c *codec.Coder) {
		codec.Length(c, rows)
		codec.TimeFields(c, *rows, func(r *row) (_, _ *int64) { return &r.start, &r.end })
		codec.Field(c, *rows, func(r *row) *uint64 { return &r.key })
		codec.FloatField(c, *rows, func(r *row) *float32 { return &r.share })
	}
}

func TestNumbersOfAnyWidthComeBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for bits := range 65 {
		var rows, read []row
		for range random.IntN(12) {
			n := random.Uint64() >> (64 - bits)
			rows = append(rows, row{int64(n) + math.MinInt64, -int64(n), ^n, float32(random.NormFloat64())})
		}
		data := codec.Encode(code(&rows))
		if err := codec.Decode(data, code(&read)); err != nil || !slices.Equal(read, rows) {
			t.Fatalf("%d bits: got %v and %v, want %v", bits, read, err, rows)
		}
		for cut := range data {
			if codec.Decode(data[:cut], code(&read)) == nil {
				t.Fatalf("%d bits: %d of %d bytes were read without an error", bits, cut, len(data))
			}
		}
	}
}

func TestEqualNumbersTakeNoRoom(t *testing.T) {
	rows := slices.Repeat([]row{{1e18, 1e18 + 5, 7, 0.5}}, 1000)
	if size := len(codec.Encode(code(&rows))); size > 30 {
		t.Errorf("they took %d bytes", size)
	}
}
