package part

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"
	"github.com/parquet-go/parquet-go"
	"google.golang.org/protobuf/encoding/protowire"
)

// The appendix lies just before Parquet's footer, where other readers pass over
// it. The footer has only the sizes of its sections, since all of a footer is
// read at each opening and stays in memory.
const keyAppendix = "steplens.appendix"

// The sections, in their order. The most-read lie nearest the footer, so that one checksum often covers both.
const (
	sectionEnvelopes = iota
	sectionResources
	sectionTraces
	sectionExtents
	sectionCount
)

// trailerBytes end a Parquet file: the footer's length, and a mark.
const trailerBytes = 4 + 4

// footerBuffer passes writes on until holding is set, and then buffers them, so that the appendix can go before the footer.
type footerBuffer struct {
	out     io.Writer
	holding bool
	held    []byte
}

func (t *footerBuffer) Write(data []byte) (int, error) {
	if !t.holding {
		return t.out.Write(data)
	}
	t.held = append(t.held, data...)
	return len(data), nil
}

// closeWithAppendix finishes a file that writes to tail. No offset points at the footer, so it can move.
func closeWithAppendix(file *parquet.GenericWriter[any], tail *footerBuffer, sections [sectionCount][]byte) error {
	var sizes [sectionCount]int
	for i, section := range sections {
		sizes[i] = len(section)
	}
	text, _ := json.Marshal(sizes) // They are only numbers.
	file.SetKeyValueMetadata(keyAppendix, string(text))
	if err := file.Flush(); err != nil {
		return err
	}
	tail.holding = true
	if err := file.Close(); err != nil {
		return err
	}
	trailer := len(tail.held) - trailerBytes
	footer := trailer - int(binary.LittleEndian.Uint32(tail.held[trailer:]))
	_, err := tail.out.Write(slices.Insert(tail.held, footer, slices.Concat(sections[:]...)...))
	return err
}

// appendix has a reader of each section.
type appendix [sectionCount]*io.SectionReader

func findAppendix(reader io.ReaderAt, file *parquet.File) (a appendix, err error) {
	var sizes [sectionCount]uint32
	if text, _ := file.Lookup(keyAppendix); json.Unmarshal([]byte(text), &sizes) != nil {
		return a, errors.New("the footer lacks " + keyAppendix)
	}
	var trailer [trailerBytes]byte
	if _, err := reader.ReadAt(trailer[:], file.Size()-trailerBytes); err != nil {
		return a, err
	}
	end := file.Size() - trailerBytes - int64(binary.LittleEndian.Uint32(trailer[:]))
	for i, size := range slices.Backward(sizes[:]) {
		end -= int64(size)
		if end < 0 {
			return a, errors.New("the appendix is larger than the file")
		}
		a[i] = io.NewSectionReader(reader, end, int64(size))
	}
	return a, nil
}

func (a *appendix) read(section int) ([]byte, error) {
	return readRange(a[section], 0, a[section].Size())
}

func readRange(section *io.SectionReader, from, to int64) ([]byte, error) {
	if from < 0 || from > to || to > section.Size() {
		return nil, errors.New("the appendix points outside itself")
	}
	if from == to {
		return nil, nil
	}
	data := make([]byte, to-from)
	_, err := section.ReadAt(data, from)
	return data, err
}

// readList reads a section that is zstd of byte strings, each after its length.
func (a *appendix) readList(section int) (list [][]byte, err error) {
	rest, err := a.read(section)
	if err == nil {
		rest, err = listDecoder().DecodeAll(rest, nil)
	}
	for err == nil && len(rest) > 0 {
		item, size := protowire.ConsumeBytes(rest)
		if size < 0 {
			return nil, errors.New("a list in the appendix is cut off")
		}
		list = append(list, item)
		rest = rest[size:]
	}
	return list, err
}

func compress(list []byte) []byte {
	compressed, _ := fastZstd.Encode(nil, list) // It never fails.
	return compressed
}

// listDecoder's limit is several times the largest log, from which a part's lists come.
var listDecoder = sync.OnceValue(func() *zstd.Decoder {
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(512<<20)) // The option is valid.
	return decoder
})
