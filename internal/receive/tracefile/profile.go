package tracefile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"

	"github.com/steplens/steplens/internal/receive/torchprofile"
	"github.com/steplens/steplens/internal/record"
)

var (
	errNoSteps       = errors.New("this profiler trace has no steps; give torch.profiler.profile a schedule, and call its step() after each")
	errProfileInText = fmt.Errorf("this profiler trace follows other text, or over %d MiB of other members; name each file, and do not join them",
		torchprofile.MaxValueBytes>>20)

	eventsKey = regexp.MustCompile(`^"traceEvents"\s*:\s*\[`)
)

// hasProfileEvents reports whether a trace's events start in a line that is being read as text.
func hasProfileEvents(text []byte) bool {
	// A search is fast if its first byte is rare, which a quote is not.
	at := bytes.Index(text, []byte(`Events"`)) - len(`"trace`)
	return at >= 0 && eventsKey.Match(text[at:min(len(text), at+maxPrefix)])
}

// isProfileEvent recognises an element of a trace that is a bare array, which has no key to find it by.
func isProfileEvent(o object) bool {
	return o.get("ph").Exists() && string(o.get("cat").Raw) == `"user_annotation"`
}

// readProfilesAndText reads the PyTorch profiler traces that content starts with, if any, and the rest as text.
// name is the file's own, if it has one.
func (r *reader) readProfilesAndText(in *bufio.Reader, name string) error {
	if head, _ := in.Peek(headBytes); r.offset > 0 || isOTLP(head) || isMarked(head) {
		return r.readText(in)
	}
	traces := torchprofile.NewStream(in)
	for more := traces.Next(); more; {
		trace, err := traces.Trace()
		if ok, err := r.checkProfile(trace, traces.Offset(), err); !ok {
			return err
		}
		more = traces.Next()
		if more {
			name = "" // The name of a file of several traces tells nothing of any one's rank.
		}
		if err := r.ingestProfile(trace, name); err != nil {
			return err
		}
	}
	// What has been written so far may yet become a trace.
	r.readAgain = traces.Undecided()
	r.offset, r.line = traces.Offset(), traces.Lines()
	return r.readText(bufio.NewReaderSize(traces, in.Size()))
}

// checkProfile reports whether a trace, whose reading ended with err, can be used.
func (r *reader) checkProfile(trace *torchprofile.Trace, offset int64, err error) (ok bool, _ error) {
	place := func(err error) *Error { return &Error{Path: r.name(), Offset: offset, Err: err} }
	switch {
	case r.ctx.Err() != nil:
		return false, r.ctx.Err()
	case err == nil:
		return true, nil
	case !errors.Is(err, io.ErrUnexpectedEOF):
		r.startsWithOtherText = trace.MayBeForeign()
		return false, r.damage(place(fmt.Errorf("this profiler trace cannot be read: %w", err)))
	case trace.MayBeForeign() && !r.found:
		return false, nil
	}
	r.found = true
	switch {
	case r.growing:
		return false, nil
	case trace.LostItsDate():
		r.warn(place(fmt.Errorf("this profiler trace is %w, before the part that dates it; it is left out", ErrCutOff)))
		return false, nil
	}
	r.warn(place(fmt.Errorf("this profiler trace is %w; what it held is read, and may lack the GPU's times", ErrCutOff)))
	return true, nil
}

func (r *reader) ingestProfile(trace *torchprofile.Trace, name string) error {
	resource, spans := trace.OTLP(name)
	if len(spans) == 0 {
		return nil
	}
	// A file that starts with a trace is not a log, so any other text in it is reported as damage.
	r.found, r.strict = true, true
	if !trace.HasSteps() {
		r.warn(r.wholeFileError(errNoSteps))
	}
	c := &converter{reader: r}
	from := origin{record.Traces, c.resource(resource, ""), c.scope(&commonpb.InstrumentationScope{Name: "torch.profiler"}, "")}
	for _, span := range spans {
		if err := r.add(from, span, 0); err != nil {
			return err
		}
	}
	from.signal = record.Logs
	for event := range trace.Events() {
		if err := r.add(from, event, 0); err != nil {
			return err
		}
	}
	return r.flush()
}
