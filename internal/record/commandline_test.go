package record_test

import (
	"bytes"
	"testing"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
)

func TestCommandLinesAreDroppedAndNothingElse(t *testing.T) {
	plain := recordtest.Attributes{"process.pid": 7, "process.command": "train.py"}
	leaky := recordtest.Attributes{
		"process.pid": 7, "process.command": "train.py",
		"process.command_line": "train.py --hub-token hunter2", "process.command_args": []string{"train.py", "--hub-token", "hunter2"},
	}
	requests := func(a recordtest.Attributes) []record.Request {
		return []record.Request{
			recordtest.Spans(a, recordtest.Span{Name: "step", Attributes: a}),
			recordtest.Logs(a, recordtest.Event{Name: "exit", Attributes: a}),
			recordtest.Gauge(a, "loss", 0, 1),
		}
	}
	split := func(request record.Request) []byte {
		blocks, _, err := new(record.Splitter).Split(request)
		if err != nil || len(blocks) != 1 {
			t.Fatalf("%d blocks: %v", len(blocks), err)
		}
		return blocks[0].AppendBinary(nil)
	}
	for i, request := range requests(leaky) {
		got, want := split(request), split(requests(plain)[i])
		if !bytes.Equal(got, want) || !bytes.Contains(got, []byte("train.py")) {
			t.Errorf("%s:\n got %q\nwant %q", request.Signal, got, want)
		}
	}
}
