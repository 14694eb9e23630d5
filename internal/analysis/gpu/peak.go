package gpu

import (
	"regexp"
	"strings"
)

// peaks are the makers' figures for dense products of 16-bit floats, in TFLOP/s. The first that matches a GPU's name is used.
var peaks = []struct {
	name      *regexp.Regexp
	teraFLOPs float64
}{
	{named(`H[18]00 PCIe`), 756}, {named(`H[128]00 NVL`), 835}, {named(`G?H200|H[18]00`), 989}, {named(`H20`), 148},
	{named(`GB200`), 2500}, {named(`B200`), 2250}, {named(`A[18]00`), 312}, {named(`A30`), 165},
	{named(`V100-PCIE`), 112}, {named(`V100`), 125}, {named(`T4`), 65},
	{named(`L40S`), 362}, {named(`L40`), 181}, {named(`L20`), 119.5}, {named(`L4`), 121},
	{named(`MI300X|MI325X`), 1307},
}

func named(pattern string) *regexp.Regexp { return regexp.MustCompile(`\b(?:` + pattern + `)\b`) }

// PeakFLOPs returns a GPU's peak in operations a second, or zero if it is not known, as for a MIG instance.
func PeakFLOPs(model string) float64 {
	for _, peak := range peaks {
		if peak.name.MatchString(model) && !strings.Contains(model, "MIG") {
			return peak.teraFLOPs * 1e12
		}
	}
	return 0
}
