package record_test

import (
	"bytes"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/record"
)

func FuzzDecodeBinary(f *testing.F) {
	for _, signal := range record.Signals {
		_, request := randomRequest(f, signal, 1)
		blocks, _, _ := new(record.Splitter).Split(request)
		f.Add(blocks[0].AppendBinary(nil))
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		b, err := record.DecodeBinary(encoded)
		if err != nil {
			return
		}
		canonical := b.AppendBinary(nil)
		if again, err := record.DecodeBinary(canonical); err != nil || !bytes.Equal(again.AppendBinary(nil), canonical) {
			t.Errorf("%x does not come back (%v)", canonical, err)
		}
	})
}

// What is stored, the reference decoder can read once it is exported, and it is stored again as the same records.
func FuzzSplitAgreesWithProtobuf(f *testing.F) {
	for _, signal := range record.Signals {
		_, request := randomRequest(f, signal, 2)
		f.Add(uint8(signal), request.Proto)
	}
	f.Add(uint8(record.Traces), []byte("\x0a\x09\x12\x07\x12\x05\x2a\x03a\xffb"))
	f.Fuzz(func(t *testing.T, number uint8, encoded []byte) {
		signal := record.Signal(number % 3)
		blocks, _, err := new(record.Splitter).Split(record.Request{Signal: signal, Proto: encoded})
		if err != nil {
			// Fields that OTLP has retired are unknown to the reference, which therefore does not look into them.
			known := emptyRequest(signal)
			if (proto.UnmarshalOptions{DiscardUnknown: true, RecursionLimit: record.MaxDepth / 2}).Unmarshal(encoded, known) == nil &&
				len(encoded) < 64<<10 {
				if _, _, err := new(record.Splitter).Split(encode(t, signal, known)); err != nil {
					t.Errorf("a valid request is refused: %v", err)
				}
			}
			return
		}
		for _, b := range blocks {
			exported := b.Request(0, b.Len())
			if err := proto.Unmarshal(exported.Proto, emptyRequest(signal)); err != nil {
				t.Fatalf("the export is not valid: %v", err)
			}
			again := splitOne(t, exported)
			for i := range b.Len() {
				if signal == record.Traces && again.Fingerprint(i) != b.Fingerprint(i) {
					t.Errorf("span %d would be stored twice", i)
				}
				for _, value := range b.Attributes(i) {
					value.Text()
				}
			}
		}
	})
}
