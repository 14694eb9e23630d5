// Package torchprofile turns a PyTorch profiler trace into the spans of one rank.
//
// A trace has an event for every operator and kernel, and can be gigabytes
// long. It is read as a stream, and only its steps and annotations become
// spans; the kernels give those their time on the GPU.
package torchprofile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/steplens/steplens/internal/model"
)

// firstKey matches the keys that the profiler, or a tool that rewrote its output, puts first.
var firstKey = regexp.MustCompile(`^\x{FEFF}?\s*\{\s*"(schemaVersion|deviceProperties|distributedInfo|baseTimeNanoseconds|displayTimeUnit|traceEvents)"`)

// otherKey tells a trace from other JSON that has a schema's version.
var otherKey = regexp.MustCompile(`"(deviceProperties|distributedInfo|baseTimeNanoseconds|traceEvents)"\s*:`)

// Starts reports whether the first bytes of a file are those of a trace.
func Starts(head []byte) bool { return firstKey.Match(head) && otherKey.Match(head) }

// interval is in nanoseconds from the trace's base time.
type interval struct{ start, end int64 }

// thread is a pid and a tid as written, since old traces have them as text.
type thread struct{ pid, tid string }

type annotation struct {
	interval
	name   string
	thread thread
}

type kernel struct {
	interval
	correlation int64
	stream      int
	// collective is the name of what a communication kernel does, and empty for any other.
	collective string
}

// Trace is what is kept of one file.
type Trace struct {
	// Rank is model.Unknown if the trace does not give it.
	Rank int

	worldSize   int
	host        string
	base        int64
	annotations []annotation
	operators   []interval
	backward    []interval
	kernels     []kernel
	// launches has the host's time of each call that may launch a kernel, by correlation id.
	launches map[int64]int64
}

type event struct {
	Ph, Cat, Name string
	Ts, Dur       json.Number
	Pid, Tid      json.RawMessage
	Args          struct {
		Correlation int64
		Stream      int
		Collective  string `json:"Collective name"`
	}
}

// Parse reads a trace. If it is cut off, the error is io.ErrUnexpectedEOF and
// the Trace has what came before. The offset says how far reading came.
func Parse(r io.Reader) (t *Trace, offset int64, err error) {
	t = &Trace{Rank: model.Unknown, worldSize: model.Unknown, launches: map[int64]int64{}}
	source := &boundedReader{Reader: mendNames(r)}
	decoder := json.NewDecoder(source)
	source.decoder = decoder
	if err = t.readObject(decoder); errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return t, decoder.InputOffset(), err
}

func (t *Trace) readObject(decoder *json.Decoder) error {
	if _, err := decoder.Token(); err != nil {
		return err
	}
	for decoder.More() {
		key, err := decoder.Token()
		if err != nil {
			return err
		}
		switch key {
		case "traceEvents":
			err = t.readEvents(decoder)
		case "baseTimeNanoseconds":
			err = decoder.Decode(&t.base)
		case "host_name":
			err = decoder.Decode(&t.host)
		case "distributedInfo":
			err = decoder.Decode(&struct {
				Rank      *int
				WorldSize *int `json:"world_size"`
			}{&t.Rank, &t.worldSize})
		default:
			err = decoder.Decode(new(json.RawMessage))
		}
		if err != nil {
			return err
		}
	}
	_, err := decoder.Token()
	return err
}

func (t *Trace) readEvents(decoder *json.Decoder) error {
	if open, err := decoder.Token(); err != nil {
		return err
	} else if open != json.Delim('[') {
		return errors.New("traceEvents is not a list")
	}
	for decoder.More() {
		var e event
		// Arguments are free-form, so one of another type is no damage.
		if err := decoder.Decode(&e); err != nil && !errors.As(err, new(*json.UnmarshalTypeError)) {
			return err
		}
		start, startOK := nanoseconds(e.Ts)
		length, lengthOK := nanoseconds(e.Dur)
		if e.Ph == "X" && startOK && lengthOK {
			t.add(&e, interval{start, start + length})
		}
	}
	_, err := decoder.Token()
	return err
}

// nanoseconds reads microseconds. A float64 would lose the fraction of a time since 1970.
func nanoseconds(microseconds json.Number) (int64, bool) {
	text := string(microseconds)
	if strings.ContainsAny(text, "eE") {
		value, _ := microseconds.Float64()
		text = strconv.FormatFloat(value, 'f', 3, 64)
	}
	whole, fraction, _ := strings.Cut(text, ".")
	n, err := strconv.ParseInt(whole+(fraction + "000")[:3], 10, 63)
	return n, err == nil && whole != "" && n >= 0
}

func (t *Trace) add(e *event, at interval) {
	switch category := strings.ToLower(e.Cat); category {
	case "kernel", "gpu_memcpy", "gpu_memset", "memcpy", "memset":
		t.kernels = append(t.kernels, kernel{at, e.Args.Correlation, e.Args.Stream, collectiveOf(e)})
	case "cuda_runtime", "cuda_driver", "runtime":
		t.launches[e.Args.Correlation] = at.start
	case "user_annotation", "cpu_op", "operator":
		// In old traces, annotations stand among the operators; PyTorch's own have a # in them.
		if category == "user_annotation" || strings.Contains(e.Name, "#") {
			t.annotations = append(t.annotations, annotation{at, e.Name, thread{string(e.Pid), string(e.Tid)}})
			return
		}
		t.operators = append(t.operators, at)
		if strings.HasPrefix(e.Name, "autograd::engine::evaluate_function") {
			t.backward = append(t.backward, at)
		}
	}
}

var collectiveNames = [][2]string{
	{"allreduce", "all_reduce"}, {"allgather", "all_gather"}, {"reducescatter", "reduce_scatter"}, {"alltoall", "all_to_all"},
	{"broadcast", "broadcast"}, {"reduce", "reduce"}, {"send", "send_recv"}, {"recv", "send_recv"},
}

// collectiveOf names a communication kernel as the host's annotations do.
func collectiveOf(e *event) string {
	if !strings.HasPrefix(e.Name, "nccl") && !strings.HasPrefix(e.Name, "rccl") {
		return ""
	}
	described := strings.ReplaceAll(strings.ToLower(cmp.Or(e.Args.Collective, e.Name)), "_", "")
	for _, known := range collectiveNames {
		if strings.Contains(described, known[0]) {
			return "nccl:" + known[1]
		}
	}
	return "nccl:kernel"
}

// maxValueBytes is far above any one event or piece of metadata.
const maxValueBytes = 64 << 20

// boundedReader stops a decoder that would buffer one endless value.
type boundedReader struct {
	io.Reader
	decoder *json.Decoder
	read    int64
}

func (r *boundedReader) Read(p []byte) (int, error) {
	if r.read-r.decoder.InputOffset() > maxValueBytes {
		return 0, fmt.Errorf("one event is over %d MiB", maxValueBytes>>20)
	}
	n, err := r.Reader.Read(p)
	r.read += int64(n)
	return n, err
}
