// Package flightdump reads the dumps of PyTorch's flight recorder, a ring of each rank's last collectives.
//
// A dump is a pickle or JSON, and both become the same plain values (values.go). Of its thousands of
// entries (entries.go), few say anything of a hang, and only those are kept (reduce.go).
package flightdump

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// MaxBytes is the largest dump that is read: about 180,000 entries as a pickle, or 75,000 as JSON. PyTorch's default ring
// has 2,000.
const MaxBytes = 32 << 20

var (
	errTooLarge = fmt.Errorf("it is over %d MiB; set TORCH_FR_BUFFER_SIZE to 20000 or less", MaxBytes>>20)
	errTooOld   = errors.New("its format is older than 2.0, and does not say which ranks share a call; that takes PyTorch 2.4 or later")

	// Python's pickler puts a frame's length after the protocol, and PyTorch's does not.
	pickleStart = regexp.MustCompile(`(?s)^[\x02-\x05](.{1,9})?[}\]]`)
	jsonStart   = regexp.MustCompile(`^\s*\{\s*"(version|entries|comm_lib_version|nccl_version|nccl_comm_state|pg_config|pg_status)"\s*:`)
	dumpKey     = regexp.MustCompile(`pg_config|pg_status|nccl_comm_state|collective_seq_id|profiling_name`)
)

func isPickle(head []byte) bool {
	return len(head) > 0 && head[0] == opProtocol && pickleStart.Match(head[1:])
}

// Starts reports whether the first few kilobytes of a file are those of a dump.
func Starts(head []byte) bool {
	return (isPickle(head) || jsonStart.Match(head)) && dumpKey.Match(head)
}

// Load reads all of a dump, or as much as shows that it is too large.
func Load(in io.Reader) ([]byte, error) {
	return io.ReadAll(io.LimitReader(in, MaxBytes+1))
}

// IsDamage reports whether an error from Parse means that the dump's bytes are wrong. It is false for a sound dump that is
// too large, too old or joined to another.
func IsDamage(err error) bool {
	return err != nil && !slices.Contains([]error{errTooLarge, errTooMany, errTooOld, errJoined}, err)
}

// Parse reads a dump. The error for one that is cut off is io.ErrUnexpectedEOF.
func Parse(content []byte) (*Dump, error) {
	if len(content) > MaxBytes {
		return nil, errTooLarge
	}
	// A node that goes down can leave a file's end as zeros.
	content = bytes.TrimRight(content, "\x00")
	switch {
	case isPickle(content):
		return parsePickle(content)
	// A list or a dictionary takes twice the memory when it comes from JSON.
	case bytes.Count(content, []byte("["))+bytes.Count(content, []byte("{")) > maxContainers/2:
		return nil, errTooMany
	}
	var root any
	if err := json.Unmarshal(bytes.TrimSpace(content), &root, jsontext.AllowInvalidUTF8(true)); err != nil {
		return nil, err
	}
	return readDump(root)
}
