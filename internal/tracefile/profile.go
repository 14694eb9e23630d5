package tracefile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strconv"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	"golang.org/x/text/encoding/unicode"

	"github.com/steplens/steplens/internal/model"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/torchprofile"
)

var (
	errNoSteps = errors.New("this profiler trace has no step of an optimizer or of the profiler; give torch.profiler.profile a schedule, and call its step() after each")
	// rankInName stands in for the rank that a trace leaves out when torch.distributed was not yet set up.
	rankInName = regexp.MustCompile(`(?i)rank[-_]?(\d{1,7})`)
)

// readProfile reads a PyTorch profiler trace, which means something only as a whole.
func (r *reader) readProfile(in *bufio.Reader) error {
	trace, offset, err := torchprofile.Parse(unicode.UTF8BOM.NewDecoder().Reader(in))
	place := func(err error) *Error { return &Error{Path: r.name(), Offset: offset, Err: err} }
	switch {
	case r.ctx.Err() != nil:
		return r.ctx.Err()
	case errors.Is(err, io.ErrUnexpectedEOF):
		if r.found = true; r.growing {
			return nil
		}
		if !trace.Dated() {
			r.warn(place(fmt.Errorf("this profiler trace is %w, before the part that dates it; it is left out", ErrCutOff)))
			return nil
		}
		r.warn(place(fmt.Errorf("this profiler trace is %w; what it held is read, and may lack the GPU's times", ErrCutOff)))
	case err != nil:
		return r.damage(place(fmt.Errorf("this profiler trace cannot be read as JSON: %w", err)))
	}

	if match := rankInName.FindStringSubmatch(filepath.Base(r.path)); trace.Rank == model.Unknown && match != nil {
		trace.Rank, _ = strconv.Atoi(match[1]) // Seven digits fit.
	}
	resource, spans := trace.OTLP()
	if len(spans) == 0 {
		return nil
	}
	if r.found = true; !trace.HasSteps() {
		r.warn(place(errNoSteps))
	}
	c := &converter{reader: r}
	from := origin{record.Traces, c.resource(resource, ""), c.scope(&commonpb.InstrumentationScope{Name: "torch.profiler"}, "")}
	for _, span := range spans {
		if err := r.add(from, span, 0); err != nil {
			return err
		}
	}
	return r.flush()
}
