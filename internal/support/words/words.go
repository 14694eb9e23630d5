// Package words writes figures the way a report says them.
package words

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
)

// Seconds writes a length of time to about three digits: "412 ms", "4.1 s", "16 min 45 s".
func Seconds(s float64) string {
	switch {
	case s < 0:
		return "-" + Seconds(-s)
	case s == 0:
		return "0 s"
	case s < 0.9995e-3:
		return digits(s*1e6) + " µs"
	case s < 0.9995:
		return digits(s*1e3) + " ms"
	case s < 119.5:
		return digits(s) + " s"
	case s < 3599.5:
		return twoUnits(s, "min", "s")
	}
	return twoUnits(s/60, "h", "min")
}

func digits(x float64) string {
	if x >= 99.95 {
		return strconv.FormatFloat(x, 'f', 0, 64)
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', 3, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

func twoUnits(small float64, largeUnit, smallUnit string) string {
	n := int64(math.Round(small))
	if n%60 == 0 {
		return fmt.Sprintf("%d %s", n/60, largeUnit)
	}
	return fmt.Sprintf("%d %s %d %s", n/60, largeUnit, n%60, smallUnit)
}

// Percent writes a share, where 1 is the whole: "17%", "3.2%".
func Percent(share float64) string {
	if percent := share * 100; math.Abs(percent) < 9.95 {
		return strings.TrimSuffix(strconv.FormatFloat(percent, 'f', 1, 64), ".0") + "%"
	}
	return strconv.FormatFloat(share*100, 'f', 0, 64) + "%"
}

// Times writes a ratio: "1.16 times", "1.9 times", "12 times".
func Times(ratio float64) string {
	decimals := 0
	if ratio < 1.5 {
		decimals = 2
	} else if ratio < 9.95 {
		decimals = 1
	}
	return strconv.FormatFloat(ratio, 'f', decimals, 64) + " times"
}

// Cut shortens a text to so many bytes, between two characters, and marks the cut.
func Cut(text string, maxBytes int) string {
	if len(text) <= maxBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxBytes], "") + "…"
}

// Integer is a count, a rank or a step.
type Integer interface{ ~int | ~int32 | ~int64 }

// Number writes a count with commas: "12,288".
func Number[T Integer](n T) string { return humanize.Comma(int64(n)) }

// Count writes a count and a noun whose plural takes an s: "1 rank", "1,024 ranks".
func Count[T Integer](n T, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Number(n) + " " + noun
}

// maxListed keeps a list short enough to read; the JSON report has it whole.
const maxListed = 8

// List joins items as prose, "a, b and c", and cuts a long list short.
func List(items []string) string {
	switch n := len(items); {
	case n <= 1:
		return strings.Join(items, "")
	case n > maxListed:
		return fmt.Sprintf("%s and %s more", strings.Join(items[:maxListed-1], ", "), Number(n-maxListed+1))
	default:
		return strings.Join(items[:n-1], ", ") + " and " + items[n-1]
	}
}

// Numbered writes ascending numbers after their noun: "rank 5", "ranks 0-3 and 7".
func Numbered[T Integer](noun string, numbers []T) string {
	if len(numbers) != 1 {
		noun += "s"
	}
	var ranges []string
	for i := 0; i < len(numbers); i++ {
		if len(ranges) == maxListed-1 && len(numbers)-i > 1 {
			return fmt.Sprintf("%s %s and %s more", noun, strings.Join(ranges, ", "), Number(len(numbers)-i))
		}
		first := numbers[i]
		for i+1 < len(numbers) && numbers[i+1] == numbers[i]+1 {
			i++
		}
		ranges = append(ranges, span(first, numbers[i]))
	}
	return noun + " " + List(ranges)
}

// Steps writes a range of steps: "step 41", "steps 20-59".
func Steps[T Integer](first, last T) string {
	if first == last {
		return "step " + span(first, last)
	}
	return "steps " + span(first, last)
}

func span[T Integer](first, last T) string {
	if first == last {
		return fmt.Sprint(first)
	}
	return fmt.Sprintf("%d-%d", first, last)
}

// Bytes writes a size in binary units: "512 B", "1.5 MiB".
func Bytes(n int64) string {
	size, units := float64(n), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for size >= 1024 && len(units) > 1 {
		size, units = size/1024, units[1:]
	}
	return digits(size) + " " + units[0]
}

// Bandwidth writes bytes a second in decimal units, as links are rated: "12.5 GB/s".
func Bandwidth(bytesPerSecond float64) string {
	if bytesPerSecond < 0.9995e9 {
		return digits(bytesPerSecond/1e6) + " MB/s"
	}
	return digits(bytesPerSecond/1e9) + " GB/s"
}

// GPUHours writes "1.25 GPU-hours".
func GPUHours(hours float64) string {
	if hours >= 999.5 {
		return Number(int64(min(hours+0.5, 1<<62))) + " GPU-hours"
	}
	return digits(hours) + " GPU-hours"
}

// LowerFirst makes a sentence fit within another.
func LowerFirst(sentence string) string {
	_, size := utf8.DecodeRuneInString(sentence)
	return strings.ToLower(sentence[:size]) + sentence[size:]
}
