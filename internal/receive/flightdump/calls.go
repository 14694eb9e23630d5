package flightdump

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/steplens/steplens/internal/runs/flight"
	"github.com/steplens/steplens/internal/support/traceback"
	"github.com/steplens/steplens/internal/support/unknown"
)

const (
	// maxFrames is how many of a stack's innermost frames are kept. The job's own line is seldom further from a collective.
	maxFrames = 64
	// maxFrameFields is more than a real frame has, and bounds the time that a crafted one takes.
	maxFrameFields = 8
	// maxTensors and maxDimensions bound how much of a call's sizes is read.
	maxTensors, maxDimensions = 1024, 16
)

// families maps a prefix of PyTorch's name for an operation to one name for all the variants that can pair with each other.
// The first match counts.
var families = [][2]string{
	{"allreducebarrier", flight.Barrier}, {"allreduce", "all_reduce"}, {"allgather", "all_gather"},
	{"reducescatter", "reduce_scatter"}, {"alltoall", "all_to_all"}, {"broadcast", "broadcast"}, {"reduce", "reduce"},
	{"send", flight.Send}, {"recv", flight.Recv},
}

// equalSizeOperations are those in which every rank's input has as many elements.
var equalSizeOperations = []string{
	"all_reduce", "allreduce_coalesced", "broadcast", "reduce", "all_gather", "_all_gather_base", "all_gather_single",
	"reduce_scatter", "_reduce_scatter_base", "reduce_scatter_single", "gather",
	"all_gather_into_tensor_coalesced", "reduce_scatter_tensor_coalesced", flight.Send, flight.Recv,
}

func familyOf(operation string) string {
	plain := strings.ToLower(strings.ReplaceAll(operation, "_", ""))
	for _, family := range families {
		if strings.HasPrefix(plain, family[0]) {
			return family[1]
		}
	}
	return oneLine(operation)
}

// call converts the entry. ranks lists the members of its group.
func (e *entry) call(ranks []int) flight.Call {
	_, operation, ends := e.parts()
	c := flight.Call{Operation: familyOf(operation), Number: e.collectives, Peer: unknown.Int, Elements: unknown.Int, At: e.at, Started: e.started}
	if c.IsExchange() {
		// Both "0->3" and "0<-3" end with the peer's place in the group.
		if place, err := strconv.Atoi(ends[strings.LastIndexAny(ends, ">-")+1:]); err == nil && place >= 0 && place < len(ranks) {
			c.Peer = ranks[place]
		}
	}
	if c.Operation == flight.Barrier {
		return c
	}
	shape, elements := shapeOf(e.sizes)
	c.Shape = shape
	if c.Operation == "all_to_all" && len(items(e.outputSizes)) > 0 {
		_, received := shapeOf(e.outputSizes)
		c.Surplus = elements - received
	}
	if types := items(e.types); len(types) > 0 {
		c.Type = oneLine(rawText(types[0]))
	}
	if shape != "" && slices.Contains(equalSizeOperations, operation) {
		c.Elements = elements
	}
	return c
}

// shapeOf describes some tensors' sizes, and counts their elements.
func shapeOf(sizes any) (text string, elements int64) {
	tensors := items(sizes)
	for i, tensor := range tensors[:min(len(tensors), maxTensors)] {
		sizes, product := items(tensor), int64(1)
		var written []string
		for _, size := range sizes[:min(len(sizes), maxDimensions)] {
			product *= countOf(size)
			if i == 0 {
				written = append(written, strconv.FormatInt(countOf(size), 10))
			}
		}
		elements += product
		if i == 0 {
			text = "[" + strings.Join(written, ", ") + "]"
		}
	}
	if len(tensors) > 1 {
		text = fmt.Sprintf("%s and %d more", text, len(tensors)-1)
	}
	return text, elements
}

// stack returns the call's Python traceback. It is empty if the dump has no stacks, or if one of autograd's threads made the
// call.
func (e *entry) stack() string {
	var lines []string
	frames := items(e.frames)
	for _, value := range frames[:min(len(frames), 4*maxFrames)] {
		f := frameOf(value)
		file := f.file
		// With TORCH_FR_CPP_STACK, frames of C++ come among those of Python.
		isPython := strings.HasSuffix(file, ".py") || strings.HasPrefix(file, "<")
		if isPython && !traceback.IsHook(file) && len(lines) < maxFrames {
			lines = append(lines, traceback.Frame(oneLine(file), f.line, oneLine(f.function)))
		}
	}
	slices.Reverse(lines)
	return traceback.Trim(lines)
}

// isLike reports whether two calls came from one line or, if that is not known, have the same operation and shape.
func (e *entry) isLike(other *entry) bool {
	if e.name != other.name || e.groupID != other.groupID {
		return false
	}
	own, others := items(e.frames), items(other.frames)
	if len(own) == 0 && len(others) == 0 {
		return startsAlike(items(e.types), items(other.types), 1, func(a, b any) bool { return rawText(a) == rawText(b) }) &&
			startsAlike(items(e.sizes), items(other.sizes), 1, func(a, b any) bool {
				return startsAlike(items(a), items(b), maxDimensions, func(a, b any) bool { return countOf(a) == countOf(b) })
			})
	}
	return startsAlike(own, others, maxFrames, func(a, b any) bool {
		x, y := frameOf(a), frameOf(b)
		return x.line == y.line && x.file == y.file
	})
}

// startsAlike reports whether two lists have the same length, and their first n items are equal.
func startsAlike(a, b []any, n int, equal func(a, b any) bool) bool {
	return len(a) == len(b) && slices.EqualFunc(a[:min(len(a), n)], b[:min(len(a), n)], equal)
}

type frame struct {
	function, file string
	line           int64
}

func frameOf(value any) (f frame) {
	read := 0
	for key, v := range fields(value) {
		switch key {
		case "name":
			f.function = rawText(v)
		case "filename":
			f.file = rawText(v)
		case "line":
			f.line = countOf(v)
		}
		read++
		if read == maxFrameFields {
			break
		}
	}
	return f
}
