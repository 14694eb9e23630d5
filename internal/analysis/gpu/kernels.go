package gpu

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/steplens/steplens/internal/analysis/finding"
	"github.com/steplens/steplens/internal/runs/gpustep"
	"github.com/steplens/steplens/internal/support/words"
)

// KernelKind is the time of the kernels of one kind. Kernels that run side by side each count.
type KernelKind struct {
	Kind    string  `json:"kind"`
	Seconds float64 `json:"seconds"`
}

// Kernel is the time of the kernels of one name.
type Kernel struct {
	Name    string  `json:"name"`
	Kind    string  `json:"kind"`
	Calls   float64 `json:"calls"`
	Seconds float64 `json:"seconds"`
}

const (
	matmul      = "matmul"
	convolution = "convolution"
)

// kinds are matched in order against a kernel's name in lower case. They follow the names that cuBLAS, cuDNN, CUTLASS, ROCm,
// Triton and PyTorch give.
var kinds = []struct {
	name    string
	pattern *regexp.Regexp
}{
	{"fused", regexp.MustCompile(`^triton_(poi|red|per|for)`)},
	{"copy", regexp.MustCompile(`^mem(cpy|set)|direct_copy|_copy_kernel|catarray|nchwtonhwc|nhwctonchw|transpose|permute`)},
	{"attention", regexp.MustCompile(`flash|fmha|attention|attn|sdpa`)},
	{convolution, regexp.MustCompile(`conv(olve|olution|[123]d|_|asm)|[dw]grad|fprop|winograd|[sh]\d*cudnn|igemm|im2col|col2im|bwd_weight`)},
	{matmul, regexp.MustCompile(`gemm|gemv|^nvjet|^cijk_|matmul|^triton_tem|^triton_mm|splitkreduce`)},
	{"normalization", regexp.MustCompile(`(batch|layer|group|rms)_?norm|bn_[fb]w|softmax|rowwisemoments|gammabeta`)},
	{"optimizer", regexp.MustCompile(`multi_tensor_apply|adam`)},
	{"indexing", regexp.MustCompile(`embedding|index|scatter|gather|sort`)},
	{"reduction", regexp.MustCompile(`reduce|pool|nll_loss|scan`)},
	{"elementwise", regexp.MustCompile(`elementwise|dropout`)},
}

// KindOf returns a kernel's kind, which may be "other".
func KindOf(kernel string) string {
	if gpustep.IsCollective(kernel) {
		return "collective"
	}
	kernel = strings.ToLower(kernel)
	for _, kind := range kinds {
		if kind.pattern.MatchString(kernel) {
			return kind.name
		}
	}
	return "other"
}

func (p *Profile) sumKernels() (times, calls *sums[string]) {
	times, calls = &sums[string]{}, &sums[string]{}
	for c := range p.cells {
		for _, k := range c.Kernels {
			times.add(k.Name, seconds(k.Time)/float64(len(p.ranks)))
			calls.add(k.Name, float64(k.Count)/float64(len(p.ranks)))
		}
	}
	return times, calls
}

func (p *Profile) describeKernels() (byKind []KernelKind, longest []Kernel) {
	times, calls := p.sumKernels()
	for _, kind := range regroup(times, KindOf).descending() {
		byKind = append(byKind, KernelKind{kind.key, kind.value})
	}
	all := times.descending()
	for _, k := range all[:min(len(all), maxKernels)] {
		longest = append(longest, Kernel{k.key, KindOf(k.key), calls.of(k.key), k.value})
	}
	return byKind, longest
}

var (
	// plainFloat matches the libraries' names for products of 32-bit floats, and lowerPrecision those that have some other type or use tensor cores.
	plainFloat     = regexp.MustCompile(`sgemm|_scudnn|f32f32_f32f32|(engine|winograd\w*)<float|^cijk_\w+_s_?b_`)
	lowerPrecision = regexp.MustCompile(`tf32|tensorop|half|f16|bfloat|_mx_`)
)

func isPlainFloatProduct(kernel string) bool {
	kind := KindOf(kernel)
	name := strings.ToLower(kernel)
	return (kind == matmul || kind == convolution) && plainFloat.MatchString(name) && !lowerPrecision.MatchString(name)
}

// tensorCoreGain is how many times as fast a product is assumed to be on tensor cores. Their peak is 8 to 16 times as high, and a
// real product gains less.
const tensorCoreGain = 4

func (d *diagnosis) findPrecision() {
	plain := &sums[string]{}
	times, _ := d.sumKernels()
	for _, k := range times.entries {
		if isPlainFloatProduct(k.key) {
			plain.add(k.key, k.value)
		}
	}
	l := d.measure(func(c *cell) (saved float64) {
		for _, k := range c.Kernels {
			if c.TensorCores && plain.of(k.Name) > 0 {
				saved += seconds(k.Time) * (1 - 1.0/tensorCoreGain)
			}
		}
		return saved
	})
	if l.share < sharedLoss {
		return
	}
	l.ranks = nil
	f, price := d.charge(l, finding.Precision)
	f.Summary = fmt.Sprintf("Matrix products run in plain fp32, without the GPU's tensor cores, which cost about %s.", price)
	f.Evidence = []string{
		fmt.Sprintf("They take %s of a step on the %s; the longest is %s.",
			words.Seconds(plain.total/float64(len(d.rows))), d.Model(), words.Cut(plain.top().key, 80)),
		fmt.Sprintf("The cost is an estimate: that tensor cores are %d times as fast, and that the host keeps up.", tensorCoreGain),
	}
	f.Advice = `Train under torch.autocast. From Ampere on, torch.set_float32_matmul_precision("high") also does it, with TF32. ` +
		`Both round more coarsely, so watch the loss.`
	d.report(f, l)
}

// hintAtKernels mentions time that counts as compute but may still be wasted.
func (d *diagnosis) hintAtKernels() {
	var copying, all float64
	maxDevices := 0
	for c := range d.cells {
		all += seconds(c.Length)
		maxDevices = max(maxDevices, c.Devices)
		for _, k := range c.Kernels {
			if gpustep.IsPageableCopy(k.Name) {
				copying += seconds(k.Time)
			}
		}
	}
	if copying >= sharedLoss*all {
		d.hint("Copies from or to pageable memory took %s of the profiled steps, and count as compute. "+
			"Pin that memory, as with pin_memory=True, and copy the next batch on another stream.", words.Percent(min(1, copying/all)))
	}
	if maxDevices > 1 {
		d.hint("One process runs kernels on %d GPUs. The split counts the time in which any of them worked, so each may be idle for much longer.",
			maxDevices)
	}
}
