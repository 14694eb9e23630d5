package words

import "testing"

func TestFigures(t *testing.T) {
	for _, c := range [][2]string{
		{Seconds(0.4123), "412 ms"}, {Seconds(0.99996), "1 s"}, {Seconds(4.1), "4.1 s"}, {Seconds(7.4e-5), "74 µs"},
		{Seconds(1005.4), "16 min 45 s"}, {Seconds(3599.9), "1 h"}, {Seconds(-0.02), "-20 ms"},
		{Percent(0.171), "17%"}, {Percent(0.032), "3.2%"}, {Percent(0.05), "5%"},
		{Number(-123456), "-123,456"}, {Count(1, "rank"), "1 rank"}, {Count(1024, "rank"), "1,024 ranks"},
		{Numbered("rank", []int{5}), "rank 5"}, {Numbered("rank", []int{0, 1, 2, 3, 7}), "ranks 0-3 and 7"},
		{Numbered("rank", []int{0, 2, 4, 6, 8, 10, 12, 14, 15, 16}), "ranks 0, 2, 4, 6, 8, 10, 12 and 3 more"},
		{Steps(41, 41), "step 41"}, {Steps(20, 59), "steps 20-59"}, {Bytes(3 << 19), "1.5 MiB"},
		{Times(1.157), "1.16 times"}, {Times(1.94), "1.9 times"}, {Times(9.96), "10 times"}, {Cut("né", 3), "né"}, {Cut("née", 2), "n…"},
		{LowerFirst("Rank A"), "rank A"}, {LowerFirst("_fetch"), "_fetch"}, {LowerFirst("Étape"), "étape"}, {LowerFirst(""), ""},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
