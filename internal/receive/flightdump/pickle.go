package flightdump

// A pickle is a program. The library runs it on plain Go values, with no Python involved, but it trusts every length in it.
// So checkPickle first makes sure that the pickle holds only plain data of a bounded size.

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/nlpodyssey/gopickle/pickle"
)

const (
	// maxDepth is far more than the five levels that a dump has.
	maxDepth = 32
	// maxContainers and maxOpcodes are those of a real dump of MaxBytes. They keep a crafted one within a gibibyte.
	maxContainers = 2_000_000
	maxOpcodes    = 20_000_000

	opProtocol = 0x80
	opFrame    = 0x95
	opStop     = '.'
	opMark     = '('
)

var (
	errTooDeep   = fmt.Errorf("it is nested more than %d deep, as no dump is", maxDepth)
	errTooMany   = errors.New("it holds millions of values; set TORCH_FR_BUFFER_SIZE to 20000 or less")
	errJoined    = errors.New("more follows its end; name each rank's file, and do not join them")
	errMalformed = errors.New("it is damaged; copy it again")
)

// opcode describes one of the pickle instructions that build plain data.
type opcode struct {
	known bool
	// fixed is the size of a fixed-size argument. counted is the size of the length that precedes a variable-size argument.
	fixed, counted uint8
	// container says that it builds a list, tuple or dictionary. closes says that it consumes the values since the last
	// mark.
	container, closes bool
	// remembers says that later opcodes may depend on it, as on an entry in the memo.
	remembers bool
}

var opcodes = func() (table [256]opcode) {
	for codes, op := range map[string]opcode{
		"N\x88\x89as.(": {}, "]})\x85\x86\x87": {container: true}, "eu": {closes: true}, "tld": {container: true, closes: true},
		"Kh\x80": {fixed: 1}, "M": {fixed: 2}, "Jj": {fixed: 4}, "G": {fixed: 8},
		"\x94": {remembers: true}, "q": {fixed: 1, remembers: true}, "r": {fixed: 4, remembers: true}, "\x95": {fixed: 8, remembers: true},
		"\x8c\x8aC": {counted: 1}, "XB": {counted: 4},
	} {
		op.known = true
		for _, code := range []byte(codes) {
			table[code] = op
		}
	}
	return table
}()

// checkPickle walks over the opcodes without running any, and passes them to the finder of entries.
func checkPickle(content []byte, finder *entryFinder) error {
	depth, containers, frameEnd := 0, 0, 0
	for at, count := 0, 0; at < len(content); count++ {
		code, op := content[at], &opcodes[content[at]]
		if !op.known {
			return fmt.Errorf("byte %d is no instruction for plain data, which is all that a dump holds; if the file is one, copy it again", at)
		}
		argument := at + 1
		at = argument + int(op.fixed+op.counted)
		if at > len(content) {
			break
		}
		if op.counted > 0 || code == opFrame {
			length := littleEndian(content[argument:at])
			switch {
			case length > uint64(len(content)-at):
				return io.ErrUnexpectedEOF
			case code != opFrame:
				at += int(length)
			case argument <= frameEnd:
				return errMalformed
			default:
				frameEnd = at + int(length)
			}
		}
		if op.container {
			containers++
		}
		switch {
		case code == opStop && depth != 0:
			return errMalformed
		case code == opStop && len(bytes.TrimSpace(content[at:])) > 0:
			return errJoined
		case code == opStop:
			return nil
		case code == opMark && depth == maxDepth:
			return errTooDeep
		case containers > maxContainers, count > maxOpcodes:
			return errTooMany
		case code == opMark:
			depth++
		case op.closes:
			depth--
		}
		if depth < entryDepth || op.remembers {
			finder.see(code, op.remembers, depth, argument-1)
		}
	}
	return io.ErrUnexpectedEOF
}

func littleEndian(digits []byte) (n uint64) {
	for i, digit := range digits {
		n |= uint64(digit) << (8 * i)
	}
	return n
}

func parsePickle(content []byte) (*Dump, error) {
	var finder entryFinder
	if err := checkPickle(content, &finder); err != nil {
		return nil, err
	}
	if short, older, ok := finder.shorten(content); ok {
		if d, err := unpickle(short); err == nil && d.markOlder(older) {
			return d, nil
		}
	}
	return unpickle(content)
}

func unpickle(content []byte) (*Dump, error) {
	root, err := runPickle(content)
	if err != nil {
		return nil, err
	}
	return readDump(root)
}

func runPickle(content []byte) (root any, err error) {
	// The library panics on some programs that make no sense, such as a dictionary with a key and no value.
	defer func() {
		if recover() != nil || err != nil {
			err = errMalformed
		}
	}()
	unpickler := pickle.NewUnpickler(bytes.NewReader(content))
	return unpickler.Load()
}
