package flightdump

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/steplens/steplens/internal/runs/flight"
	"github.com/steplens/steplens/internal/support/traceback"
)

const (
	// maxFrames are the innermost. The job's own line is seldom further from a collective.
	maxFrames = 64
	// maxTensors and maxDimensions of a call are read.
	maxTensors, maxDimensions = 1024, 16
)

// families gives one name to the calls that can pair with each other, by the start of PyTorch's names. The first match counts.
var families = [][2]string{
	{"allreducebarrier", flight.Barrier}, {"allreduce", "all_reduce"}, {"allgather", "all_gather"},
	{"reducescatter", "reduce_scatter"}, {"alltoall", "all_to_all"}, {"broadcast", "broadcast"}, {"reduce", "reduce"},
	{"send", flight.Send}, {"recv", flight.Recv},
}

// evenOperations are those in which every rank's input has as many elements.
var evenOperations = []string{
	"all_reduce", "allreduce_coalesced", "broadcast", "reduce", "all_gather", "_all_gather_base", "all_gather_single",
	"reduce_scatter", "_reduce_scatter_base", "reduce_scatter_single", flight.Send, flight.Recv,
}

func familyOf(operation string) string {
	plain := strings.ToLower(strings.ReplaceAll(operation, "_", ""))
	for _, family := range families {
		if strings.HasPrefix(plain, family[0]) {
			return family[1]
		}
	}
	return lineOf(operation)
}

// call describes an entry of a group with those ranks.
func (e *entry) call(ranks []int) flight.Call {
	_, operation, ends := e.parts()
	c := flight.Call{Operation: familyOf(operation), Number: e.collectives, Peer: flight.Unknown, Elements: flight.Unknown, At: e.at, Started: e.started}
	if c.IsExchange() {
		// Both "0->3" and "0<-3" end with the peer's place in the group.
		if place, err := strconv.Atoi(ends[strings.LastIndexAny(ends, ">-")+1:]); err == nil && place >= 0 && place < len(ranks) {
			c.Peer = ranks[place]
		}
	}
	if c.Operation == flight.Barrier {
		return c
	}
	shape, elements := e.shape()
	c.Shape = shape
	if types := items(e.types); len(types) > 0 {
		c.Type = lineOf(rawText(types[0]))
	}
	if shape != "" && slices.Contains(evenOperations, operation) {
		c.Elements = elements
	}
	return c
}

// shape returns that of the input as text, and its number of elements.
func (e *entry) shape() (text string, elements int64) {
	tensors := items(e.sizes)
	for i, tensor := range tensors[:min(len(tensors), maxTensors)] {
		sizes, product := items(tensor), int64(1)
		var written []string
		for _, size := range sizes[:min(len(sizes), maxDimensions)] {
			if product *= count(size); i == 0 {
				written = append(written, strconv.FormatInt(count(size), 10))
			}
		}
		if elements += product; i == 0 {
			text = "[" + strings.Join(written, ", ") + "]"
		}
	}
	if len(tensors) > 1 {
		text = fmt.Sprintf("%s and %d more", text, len(tensors)-1)
	}
	return text, elements
}

// stack is empty if the dump has none, and for a call from one of autograd's threads.
func (e *entry) stack() string {
	var lines []string
	frames := items(e.frames)
	for _, frame := range frames[:min(len(frames), 4*maxFrames)] {
		file := rawText(field(frame, "filename"))
		// With TORCH_FR_CPP_STACK, frames of C++ come among those of Python.
		isPython := strings.HasSuffix(file, ".py") || strings.HasPrefix(file, "<")
		if isPython && !traceback.IsHook(file) && len(lines) < maxFrames {
			lines = append(lines, traceback.Frame(lineOf(file), count(field(frame, "line")), lineOf(rawText(field(frame, "name")))))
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
		shape, _ := e.shape()
		otherShape, _ := other.shape()
		return shape == otherShape && slices.EqualFunc(items(e.types), items(other.types), func(a, b any) bool { return rawText(a) == rawText(b) })
	}
	return len(own) == len(others) && slices.EqualFunc(own[:min(len(own), maxFrames)], others[:min(len(own), maxFrames)], func(a, b any) bool {
		return count(field(a, "line")) == count(field(b, "line")) && rawText(field(a, "filename")) == rawText(field(b, "filename"))
	})
}
