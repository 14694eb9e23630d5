package main

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/testkit/browser"
)

// longTrace is a job with steps of nine phases each.
func longTrace(n int) []recordtest.Span {
	spans := []recordtest.Span{{Trace: 1, ID: 1, Name: "job", End: time.Duration(n) * time.Millisecond}}
	for i := range n - 1 {
		at := time.Duration(i) * time.Millisecond
		span := recordtest.Span{
			Trace: 1, ID: uint64(i + 2), Parent: uint64(i/10*10 + 2), Name: fmt.Sprint("phase ", i%10), Start: at, End: at + time.Millisecond,
		}
		if i%10 == 0 {
			span.Name = "batch"
			span.Parent = 1
			span.End = at + 10*time.Millisecond
		}
		spans = append(spans, span)
	}
	return spans
}

// scrolling moves the waterfall by so many pixels in each of 300 frames. It
// gives the time between frames, and counts those in which the middle had no row.
const scrolling = `(async (pixels) => {
	const box = document.querySelector(".spans");
	const {x, y, height} = box.getBoundingClientRect();
	const result = {Milliseconds: [], Blank: 0};
	box.scrollTop = 0;
	for (let last = await new Promise(requestAnimationFrame); result.Milliseconds.length < 300; ) {
		box.scrollTop += pixels;
		const now = await new Promise(requestAnimationFrame);
		result.Milliseconds.push(now - last);
		if (!document.elementFromPoint(x + 100, y + height / 2)?.closest(".span-row")) result.Blank++;
		last = now;
	}
	return result;
})`

func measureScrolling(b *browser.Browser, binary, data string, spans int) error {
	s, err := serve(binary, data)
	if err != nil {
		return err
	}
	defer s.stop()
	request := recordtest.Spans(recordtest.Attributes{"steplens.run.id": "long"}, longTrace(spans)...)
	reply, err := http.Post(s.otlp+"/v1/traces", "application/x-protobuf", bytes.NewReader(request.Proto))
	if err != nil {
		return err
	}
	reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("send the trace: %s", reply.Status)
	}
	drawn, err := open(b, fmt.Sprintf("%s/#/trace?run=long&at=%d", s.ui, recordtest.Epoch.UnixNano()))
	if err != nil {
		return err
	}
	fmt.Printf("\na trace of %d spans draws in %.0f ms, from %.0f kB of compressed JSON\n", spans, drawn.Milliseconds, drawn.Bytes/1000)
	// The first is a quick turn of the wheel, and the second a drag of the scroll bar through the whole trace.
	for _, pixels := range []int{100, 26 * spans / 310} {
		frames, err := browser.Eval[struct {
			Milliseconds []float64
			Blank        int
		}](b, fmt.Sprintf("%s(%d)", scrolling, pixels))
		if err != nil {
			return err
		}
		times := slices.Sorted(slices.Values(frames.Milliseconds))
		fmt.Printf("scrolling %d px a frame: frames take %.1f ms at the median, %.1f at p95, %.1f at most; %d of %d are blank\n",
			pixels, times[len(times)/2], times[len(times)*95/100], times[len(times)-1], frames.Blank, len(times))
	}
	return nil
}
