package torchprofile

import (
	"cmp"
	"slices"
	"strings"

	"github.com/steplens/steplens/internal/runs/gpustep"
)

// operations maps a part of a name, in lower case and without underscores, to an operation. The first match counts.
var operations = [][2]string{
	{"allreduce", "all_reduce"}, {"allgather", "all_gather"}, {"reducescatter", "reduce_scatter"}, {"alltoall", "all_to_all"},
	{"crossdevicereduce", "all_reduce"}, {"deepep", "all_to_all"}, {"broadcast", "broadcast"}, {"reduce", "reduce"},
	{"gather", "gather"}, {"scatter", "scatter"}, {"barrier", "barrier"},
	{"send", gpustep.PointToPoint}, {"recv", gpustep.PointToPoint},
}

// operationIn returns the operation that a kernel's, a call's or an annotation's name states, or "".
func operationIn(name string) string {
	name = strings.ReplaceAll(strings.ToLower(name), "_", "")
	for _, known := range operations {
		if strings.Contains(name, known[0]) {
			return known[1]
		}
	}
	return ""
}

// elementBytes is the size of each of PyTorch's types, except the one-byte types whose names begin with Float8.
var elementBytes = map[string]int64{
	"Bool": 1, "Byte": 1, "Char": 1, "Short": 2, "Half": 2, "BFloat16": 2, "Int": 4, "Float": 4, "Long": 8, "Double": 8, "ComplexFloat": 8,
}

// describe reads the arguments that PyTorch gives to record_param_comms, and in some releases to the kernel too.
func describe(args value) (d description) {
	var elements, size int64
	for key, v := range args.Members() {
		switch string(key) {
		case "Collective name":
			d.operation = operationIn(v.Text())
		case "In msg nelems", "Out msg nelems":
			elements = max(elements, min(numberOf(v).orZero(), 1<<44))
		case "dtype":
			size = elementBytes[v.Text()]
			if strings.HasPrefix(v.Text(), "Float8") {
				size = 1
			}
		case "Group size":
			d.group.Size = min(max(numberOf(v).orZero(), 0), 1<<30)
		case "Process Group Name":
			d.group.Name = shortText(v)
		case "Process Group Description":
			d.group.Description = shortText(v)
		case "Process Group Ranks":
			d.group.Ranks = shortText(v)
		}
	}
	d.bytes = elements * size
	return d
}

// describeByAnnotations describes collectives by annotations such as nccl:all_to_all, where the trace has nothing better. Those
// say more than a kernel's name: all-to-all is made of sends, and AMD has one kernel for every operation.
func (t *Trace) describeByAnnotations() {
	annotated := map[threadID][]labelled[description]{}
	for _, a := range t.annotations {
		if operation := operationIn(a.name); strings.HasPrefix(a.name, "nccl:") && operation != "" {
			annotated[a.thread] = append(annotated[a.thread], labelled[description]{a.interval, description{operation: operation}})
		}
	}
	for id, on := range t.threads {
		all := append(on.described, annotated[id]...)
		slices.SortStableFunc(all, outermostFirst)
		on.described = flatten(all, func(c labelled[description], outer description) description {
			if outer.group != (gpustep.Group{}) && c.label.group == (gpustep.Group{}) {
				return outer
			}
			return c.label
		})
	}
}

// descriptionOf describes a collective's kernel by its own arguments, or else by the call that launched it, or else by its
// name.
func (t *Trace) descriptionOf(k *kernel, l *launch) description {
	if d, known := t.descriptions[k.correlation]; known {
		return d
	}
	if d := labelAt(l.thread.described, l.start); d.operation != "" {
		return d
	}
	return description{operation: cmp.Or(operationIn(t.names.values[k.name]), "kernel")}
}
