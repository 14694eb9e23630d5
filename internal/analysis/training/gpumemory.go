package training

import (
	"fmt"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/analysis/gpu"
	"github.com/steplens/steplens/internal/summary/steps"
	"github.com/steplens/steplens/internal/support/words"
)

// The dialect's signals for a GPU's memory.
const (
	signalGPUUsed    = "gpu_memory_bytes"
	signalGPUPeak    = "gpu_peak_bytes"
	signalGPUFree    = "gpu_free_bytes"
	signalGPURetries = "gpu_retries"
)

func asBytes(value float32) int64 { return int64(min(max(value, 0), 1<<62)) }

// peakOf returns a worker's highest peak, and the bytes that were free then. A job may reset the allocator's peak, so the last
// value need not be the highest.
func peakOf(w *steps.Worker) (peak, free int64, ok bool) {
	peaks, frees := w.Signals[signalGPUPeak], w.Signals[signalGPUFree]
	for i := range min(len(peaks), len(frees)) {
		if finite(peaks[i]) && finite(frees[i]) && asBytes(peaks[i]) >= peak {
			peak = asBytes(peaks[i])
			free = asBytes(frees[i])
			ok = true
		}
	}
	return peak, free, ok
}

// roomBelowAnOldPeak returns the bytes between a worker's peak and its present use, if the peak did not rise in its last steps.
// Free memory is measured at the peak, so up to that much more may be free.
func (k memoryKind) roomBelowAnOldPeak(w *steps.Worker) float64 {
	peaks, used := w.Signals[k.peak], w.Signals[k.used]
	if last := lastFinite(peaks); last >= 0 && finite(used[last]) && peaks[last] == peaks[last-last/leakBlocks] {
		return max(0, float64(peaks[last]-used[last]))
	}
	return 0
}

// retriesOf counts the allocator's retries on a worker, and the steps that had any.
func retriesOf(w *steps.Worker) (retries int64, inSteps int) {
	for _, count := range w.Signals[signalGPURetries] {
		if finite(count) && count >= 1 {
			retries += int64(min(count, 1<<30))
			inSteps++
		}
	}
	return retries, inSteps
}

// gpuMemory returns nil if no rank recorded any.
func (j *job) gpuMemory() (m *gpu.Memory) {
	var retries int64
	for _, w := range slices.Concat(j.attempts...) {
		own, _ := retriesOf(w)
		retries += own
		if peak, free, ok := peakOf(w); ok && (m == nil || free < m.FreeBytes) {
			m = &gpu.Memory{Rank: w.Rank, PeakBytes: peak, FreeBytes: free}
		}
	}
	if m != nil {
		m.Retries = retries
	}
	return m
}

// hintAtRetries mentions an allocator that often runs out of room.
func (j *job) hintAtRetries() {
	var worst *steps.Worker
	maxSteps := 0
	for _, w := range slices.Concat(j.attempts...) {
		if _, inSteps := retriesOf(w); inSteps > maxSteps && inSteps >= max(minRows, len(w.Steps)/20) {
			worst, maxSteps = w, inSteps
		}
	}
	if worst != nil {
		j.hint("On rank %d the GPU's allocator found no room in %s of %s, and had to wait for the GPU and give its cache back. "+
			"Use a little less memory, or set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
			worst.Rank, words.Number(maxSteps), words.Count(len(worst.Steps), "step"))
	}
}

func ranOutOfGPUMemory(f *steps.Fate) bool {
	return f.Exception != nil && (strings.HasSuffix(f.Exception.Type, "OutOfMemoryError") ||
		strings.Contains(f.Exception.Message, "CUDA error: out of memory"))
}

// quoteGPUMemory says how a process's memory went before it ran out, and what that suggests. It returns nothing
// if the process failed in another way, or no step recorded any.
func (j *job) quoteGPUMemory(f *steps.Fate) (evidence []string, advice string) {
	if !ranOutOfGPUMemory(f) {
		return nil, ""
	}
	at := slices.IndexFunc(j.table.Workers, func(w *steps.Worker) bool { return w.Tail.Fate == f && lastFinite(w.Signals[signalGPUUsed]) >= 0 })
	if at < 0 {
		return nil, ""
	}
	w := j.table.Workers[at]
	used := w.Signals[signalGPUUsed]
	// The first step makes the optimizer's state.
	last := lastFinite(used)
	first := min(1, last)
	first += slices.IndexFunc(used[first:], finite)
	held := asBytes(used[last])
	evidence = []string{fmt.Sprintf("Tensors held %s of GPU memory after step %d.", words.Bytes(held), w.Steps[last].Number)}
	advice = "What it held between steps did not grow. If the exception shows that another process has the memory, end that one. " +
		"Else that step needed more: look at its batch, or use smaller ones or activation checkpointing."
	if grown := float64(used[last] - used[first]); grown >= max(minLeakBytes, minLeakShare*float64(used[first])) {
		grownBytes := int64(min(grown, 1<<62))
		from, to := w.Steps[first].Number, w.Steps[last].Number
		evidence[0] = fmt.Sprintf("Tensors held %s of GPU memory after step %d, and %s after step %d: %s more with each step.",
			words.Bytes(held-grownBytes), from, words.Bytes(held), to, words.Bytes(grownBytes/(to-from)))
		advice = adviceOnGPULeaks
	}
	if peak, free, ok := peakOf(w); ok {
		evidence = append(evidence, fmt.Sprintf("Their peak until then was %s, of the GPU's %s.",
			words.Bytes(peak), words.Bytes(min(peak, 1<<61)+min(free, 1<<61))))
	}
	return append(evidence, describeRetries(w)...), advice
}

// describeRetries returns one sentence, or none if the worker did not count retries.
func describeRetries(w *steps.Worker) []string {
	if lastFinite(w.Signals[signalGPURetries]) < 0 {
		return nil
	}
	if retries, inSteps := retriesOf(w); retries > 0 {
		return []string{fmt.Sprintf("The allocator had retried %s, in %s.", words.Count(retries, "time"), words.Count(inSteps, "step"))}
	}
	return []string{"The allocator had not needed to retry."}
}
