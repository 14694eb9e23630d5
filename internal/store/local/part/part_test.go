package part

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
)

// written returns a part of the requests' spans, and the ids of its processes.
func written(t *testing.T, requests ...record.Request) (file []byte, ids []record.ProcessID) {
	t.Helper()
	source := recordtest.Load(requests...)
	for _, p := range source.Processes() {
		ids = append(ids, p.ID)
	}
	var out bytes.Buffer
	w := NewWriter(&out)
	if err := errors.Join(source.Scan(t.Context(), record.Query{Processes: ids}, w.Add), w.Close()); err != nil {
		t.Fatal(err)
	}
	return out.Bytes(), ids
}

// opened opens any bytes as a part, with checksums that agree with them.
func opened(t *testing.T, content []byte) (*Part, error) {
	t.Helper()
	path, sums := filepath.Join(t.TempDir(), "part"), &checksumWriter{Writer: io.Discard}
	_, err := sums.Write(content)
	if err = errors.Join(err, os.WriteFile(path, content, 0o600)); err != nil {
		t.Fatal(err)
	}
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return Open(file, record.Traces, sums.sums)
}

func eachRow(p *Part, ids []record.ProcessID, traces [][16]byte, visit func(*record.Block, int)) error {
	extents, err := p.Select(ids, traces)
	cursor := p.Cursor(record.AllColumns)
	defer cursor.Close()
	for i := 0; err == nil && i < len(extents); i++ {
		err = cursor.Read(extents[i], nil, func(b *record.Block) error {
			for row := range b.Len() {
				visit(b, row)
			}
			return nil
		})
	}
	return err
}

func traceID(n uint64) (id [16]byte) {
	binary.BigEndian.PutUint64(id[8:], n)
	return id
}

func TestTheIndexGivesAllOfATraceAndLittleElse(t *testing.T) {
	const processes, spansEach, traces = 5, 4000, 8000
	random, spansOf := rand.New(rand.NewPCG(1, 2)), map[[16]byte]int{}
	var requests []record.Request
	for rank := range processes {
		var spans []recordtest.Span
		for len(spans) < spansEach {
			// Traces cross zones and processes, and the first is the zero id.
			trace := random.Uint64N(traces) * uint64(min(len(spans), 1))
			for range 1 + random.IntN(6) {
				spans = append(spans, recordtest.Span{Trace: trace, ID: random.Uint64()})
				spansOf[traceID(trace)]++
			}
		}
		requests = append(requests, recordtest.Spans(recordtest.Attributes{"rank": rank}, spans...))
	}
	content, ids := written(t, requests...)
	p, err := opened(t, content)
	if err != nil {
		t.Fatal(err)
	}
	read, first := 0, uint64(0)
	for _, count := range append(slices.Repeat([]int{1}, 150), 2, 100) {
		wanted, want, got := map[[16]byte]bool{}, 0, 0
		var list [][16]byte
		for range count {
			id := traceID(first)
			list = append(list, id)
			wanted[id] = true
			want += spansOf[id]
			first++
		}
		err := eachRow(p, ids, list, func(b *record.Block, i int) {
			read++
			if wanted[b.TraceID[i]] {
				got++
			}
		})
		if err != nil || got != want {
			t.Fatalf("%d traces up to %d: %d spans of %d, error %v", count, first, got, want, err)
		}
	}
	if maxRows := int(first) * processes * spansEach / zones; read > maxRows {
		t.Errorf("%d traces took reading %d rows; want at most a zone each, %d", first, read, maxRows)
	}
	if pieces, err := p.Select(ids[1:2], [][16]byte{{}}); err != nil || len(pieces) == 0 ||
		slices.ContainsFunc(pieces, func(e *Extent) bool { return e.Process != ids[1] }) {
		t.Errorf("one process's share of a trace is %v, error %v", pieces, err)
	}
}

func TestNamesAndKeysThatNeverRepeatOutgrowTheDictionaryAndAreKept(t *testing.T) {
	const count = 40_000
	text := func(id uint64) string { return fmt.Sprintf("request-%020d", id) }
	spans := make([]recordtest.Span, count)
	for i := range spans {
		id := uint64(i + 1)
		spans[i] = recordtest.Span{ID: id, Name: text(id), Attributes: recordtest.Attributes{text(id): 1}}
	}
	content, ids := written(t, recordtest.Spans(nil, spans...))
	p, err := opened(t, content)
	if err != nil {
		t.Fatal(err)
	}
	right, largest := 0, 0
	err = eachRow(p, ids, nil, func(b *record.Block, i int) {
		if want := text(b.SpanID[i]); b.Name.At(i) == want && strings.Contains(b.Keys.At(i), want) {
			right++
		}
		largest = max(largest, len(b.Name.Dict.Values), len(b.Keys.Dict.Values))
	})
	if err != nil || right != count || largest > count/2 {
		t.Errorf("%d of %d rows are right, from dictionaries of up to %d; error %v", right, count, largest, err)
	}
	isLast := func(s string) bool { return s == text(count) }
	for _, tests := range [][2]func(string) bool{{isLast, nil}, {nil, isLast}} {
		if found, err := p.Mentions(tests[0], tests[1]); !found || err != nil {
			t.Errorf("a text beyond the dictionary: mentioned %v, error %v", found, err)
		}
	}
}

// Checksums catch what a disk does. This is what is left if they are made to agree.
func TestAnAppendixThatIsWrongGivesAnError(t *testing.T) {
	content, ids := written(t,
		recordtest.Spans(recordtest.Attributes{"rank": 0}, recordtest.Span{Trace: 1, ID: 1, Name: "a"}),
		recordtest.Spans(recordtest.Attributes{"rank": 1}, recordtest.Span{Trace: 2, ID: 2, Name: "b"}))
	p, err := opened(t, content)
	if err != nil {
		t.Fatal(err)
	}
	if found, err := p.Mentions(func(name string) bool { return name == "c" }, nil); found || err != nil {
		t.Errorf("a name that no span has: mentioned %v, error %v", found, err)
	}
	_, from, _ := p.appendix[0].Outer()
	_, last, size := p.appendix[sectionCount-1].Outer()
	refused := 0
	for at := from; at < last+size; at++ {
		wrong := slices.Clone(content)
		wrong[at] ^= 0x7f
		p, err := opened(t, wrong)
		if err == nil {
			_, err = p.Resources()
			err = errors.Join(err, eachRow(p, ids, [][16]byte{traceID(1)}, func(b *record.Block, i int) { _ = b.Envelope.At(i) }))
		}
		if errors.Is(err, ErrDamaged) {
			refused++
		} else if err != nil {
			t.Errorf("byte %d: %v", at, err)
		}
	}
	if refused == 0 {
		t.Error("no change was noticed")
	}
}
