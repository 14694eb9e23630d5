package torchprofile

import (
	"bytes"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/support/unknown"

	"github.com/steplens/steplens/internal/support/words"
)

// add keeps what is needed of a complete event.
func (t *Trace) add(e *event, at interval) {
	category, name := bytes.Trim(e.category.Raw, `"`), e.name.Bytes()
	if string(e.pid.Raw) == `"CPU functions"` { // as in the array that the profiler's list of events exports
		category = []byte("cpu_op")
	}
	// PyTorch 1 writes the categories with capitals.
	switch string(category) {
	case "Trace", "trace":
		if bytes.HasPrefix(name, []byte("PyTorch Profiler")) {
			t.recorded = append(t.recorded, at)
		}
	case "overhead":
		// Other overhead, such as a full launch queue or the loading of kernels, is the job's own and not the profiler's.
		if containsAny(name, "Buffer Request", "Buffer Flush", "Instrumentation") {
			t.overhead = append(t.overhead, at)
		}
	case "kernel", "gpu_memcpy", "gpu_memset", "Kernel", "Memcpy", "Memset", "memcpy", "memset":
		t.addKernel(e, name, at)
	case "cuda_runtime", "cuda_driver", "Runtime", "runtime":
		if containsAny(name, "Launch", "Memcpy", "Memset", "Synchronize", "Free", "Malloc") {
			on := t.threadOf(e.pid.Raw, e.tid.Raw)
			on.calls = append(on.calls, call{at, numberOf(member(e.args, "correlation")).orZero(), t.nameOf(name)})
		}
	case "python_function":
		t.addFrame(t.threadOf(e.pid.Raw, e.tid.Raw), name, at)
	case "user_annotation":
		t.addAnnotation(e, at)
	case "cpu_op", "Operator", "operator":
		// In old traces, annotations stand among the operators; PyTorch's own have a # in them.
		if bytes.IndexByte(name, '#') >= 0 {
			t.addAnnotation(e, at)
		} else {
			t.addOperator(e, name, at)
		}
	}
}

func containsAny(text []byte, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return bytes.Contains(text, []byte(part)) })
}

const (
	// maxTextBytes is enough of a kernel's name to tell it from others.
	maxTextBytes = 200
	// maxNames is far more than a job has operators, kernels and functions. Later ones all become otherName.
	maxNames  = 1 << 18
	otherName = "(others)"
)

func shortText(v value) string { return words.Cut(v.Text(), maxTextBytes) }

func (t *Trace) nameOf(text []byte) int32 {
	text = text[:min(len(text), 2*maxTextBytes)]
	if at, known := t.names.indexes[string(text)]; known {
		return at
	}
	if len(t.names.values) >= maxNames {
		return t.names.index(otherName)
	}
	return t.names.index(string(text))
}

func (t *Trace) addAnnotation(e *event, at interval) {
	t.annotations = append(t.annotations, annotation{at, phaseName(e.name.Text()), t.threadOf(e.pid.Raw, e.tid.Raw).id})
	if id := numberOf(member(e.args, "External id")).orZero(); id > 0 && (t.firstEvent == 0 || id < t.firstEvent) {
		t.firstEvent = id
	}
}

// hashLike matches a word as long as a hash, with what sets it apart from the rest of a name.
var hashLike = regexp.MustCompile(`[ _:/-]?(?:0x[0-9a-f]{8,}|[0-9a-z]{16,})`)

// phaseName leaves out what differs between ranks and runs that do the same: a hash, an address, or the loader's class.
func phaseName(name string) string {
	switch {
	case strings.HasPrefix(name, "## Call CompiledFxGraph"):
		return compiledName
	case strings.HasPrefix(name, loaderName+"#"):
		return loaderName
	}
	shortened := hashLike.ReplaceAllStringFunc(name, func(word string) string {
		if digits := len(word) - len(strings.Map(dropDigits, word)); digits < 4 {
			return word
		}
		return ""
	})
	if strings.TrimSpace(shortened) == "" {
		return name
	}
	return shortened
}

func dropDigits(r rune) rune {
	if '0' <= r && r <= '9' {
		return -1
	}
	return r
}

func (t *Trace) addOperator(e *event, name []byte, at interval) {
	on := t.threadOf(e.pid.Raw, e.tid.Raw)
	if string(name) == "record_param_comms" {
		if d := describe(e.args); d.operation != "" {
			on.described = append(on.described, labelled[description]{at, d})
		}
	}
	node, isBackward := bytes.CutPrefix(name, []byte("autograd::engine::evaluate_function"))
	if isBackward {
		name = bytes.TrimPrefix(node, []byte(": "))
	}
	op := operator{at, t.nameOf(name), unknown.Int}
	for key, v := range e.args.Members() {
		switch string(key) {
		case "Sequence number":
			op.sequence = int32(numberOf(v).orZero() & math.MaxInt32)
		case "Fwd thread id":
			isBackward = isBackward || numberOf(v).orZero() > 0
		case "Call stack":
			t.addCallStack(on, v.Bytes(), at)
		}
	}
	if isBackward {
		if last := len(on.backward) - 1; last < 0 || !on.backward[last].holds(at) {
			on.backward = append(on.backward, at)
		}
	}
	on.operators = addOperator(on.operators, op)
}

func (t *Trace) addKernel(e *event, name []byte, at interval) {
	short, known := t.kernelNames[string(name)]
	if !known {
		short = t.nameOf([]byte(kernelName(string(name))))
		if len(t.kernelNames) < maxNames/16 && len(name) < 8<<10 {
			t.kernelNames[string(name)] = short
		}
	}
	k := kernel{interval: at, name: short}
	stream := streamID{}
	described := false
	for key, v := range e.args.Members() {
		switch string(key) {
		case "correlation":
			k.correlation = numberOf(v).orZero()
		case "device":
			stream.device = numberOf(v).orZero()
		case "stream":
			stream.stream = numberOf(v).orZero()
		case "Collective name":
			described = true
		}
	}
	if described {
		if d := describe(e.args); d.operation != "" {
			t.descriptions[k.correlation] = d
		}
	}
	k.stream = t.streams.index(stream)
	t.kernels = append(t.kernels, k)
}

var kernelNoise = strings.NewReplacer("(anonymous namespace)::", "", "at::native::", "")

// kernelName drops a C++ function's result, its parameters and the commonest namespaces. A copy's name has no parameters.
func kernelName(name string) string {
	name = kernelNoise.Replace(strings.TrimPrefix(name, "void "))
	depth := 0
	for i, c := range name {
		switch {
		case c == '<':
			depth++
		case c == '>':
			depth--
		case c == '(' && depth == 0 && i > 0 && name[i-1] != ' ':
			return words.Cut(name[:i], maxTextBytes)
		}
	}
	return words.Cut(name, maxTextBytes)
}
