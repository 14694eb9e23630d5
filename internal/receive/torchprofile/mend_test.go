package torchprofile

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

// asKinetoWrites returns a trace with an annotation of that name between two steps, the name as it is.
func asKinetoWrites(name string) string {
	var events []string
	for i, name := range []string{"ProfilerStep#1", name, "ProfilerStep#2"} {
		events = append(events,
			fmt.Sprintf("{\n"+`"ph": "X", "cat": "user_annotation", "name": "%s", "pid": 7, "tid": 7,`+"\n"+`"ts": %d, "dur": 1`+"\n}", name, i))
	}
	return `{"schemaVersion": 1, "traceEvents": [` + strings.Join(events, ",") + "]}"
}

func parse(r io.Reader) (*Trace, error) {
	traces := NewStream(r)
	if !traces.Next() {
		return new(Trace), errors.New("it is not taken for a trace")
	}
	return traces.Trace()
}

func TestNamesThatTheProfilerDidNotEscape(t *testing.T) {
	for written, want := range map[string]string{
		`{"device": "cpu"}(12): run`:   `{'device': 'cpu'}(12): run`,
		"f(\"a\", \"b\")\n(1): <top>":  `f('a', 'b') (1): <top>`,
		`"""A module."""`:              `'''A module.'''`,
		`split(",")`:                   `split(',')`,
		`torch\cuda\memory.py(2): use`: `torch/cuda/memory.py(2): use`,
		"config.py(0): \x01":           "config.py(0):  ",
		`escaped \"well\" \u00e9\\`:    `escaped "well" é\`,
	} {
		for _, spaces := range []int{0, mendBufferBytes - 150} {
			text := strings.Replace(asKinetoWrites(written), "[", strings.Repeat(" ", spaces)+"[", 1)
			trace, err := parse(iotest.HalfReader(strings.NewReader(text)))
			if err != nil || len(trace.annotations) != 3 || trace.annotations[1].name != want {
				t.Errorf("%q after %d spaces: got %+v, %v", written, spaces, trace.annotations, err)
			}
		}
	}
}

func TestMendingLeavesValidJSONAndErrorsAlone(t *testing.T) {
	// As another tool may save a trace: the first names are not the ones that the pid follows.
	valid := `[{"ph": "M", "name": "a", "ts": 1}, {"ph": "M", "name": "b"}, {"cat": "c", "name": "\"", "k\"": 1}, {"x": "y", "pid": 1}]` +
		asKinetoWrites(strings.Repeat("n", 2*mendBufferBytes))
	got, err := io.ReadAll(mendNames(io.MultiReader(strings.NewReader(valid), iotest.ErrReader(io.ErrClosedPipe))))
	if string(got) != valid || !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %.200s, %v", got, err)
	}
}
