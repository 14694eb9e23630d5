// Package summary turns records into the tables that reports read, by way of summaries.
//
// A summary is all that one kind of table needs of one process over one stretch of time. The same code
// makes it for the data folder, for ClickHouse, for files and for the records that have just arrived.
// However a process's time is cut into stretches, its summaries add up to the same table.
//
// Stores keep summaries as a cache. They are valid if this build and dialect made them, and their
// counts of records add up to the process's own. So a reader needs no lock and no message from
// a writer: it takes those that are valid, summarises the rest, and saves that if it may.
//
// This package has that cache. The kinds are in the packages below it.
package summary

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
)

// Kind is one kind of summary.
type Kind struct {
	// Name is lower-case letters.
	Name    string
	Dialect *dialect.Dialect
	// Signal and Columns say what is read. The columns must include the times.
	Signal  record.Signal
	Columns record.Columns
	// NewSummarizer is called once for each goroutine.
	NewSummarizer func() Summarizer
	// HasHead says that each summary has a small head beside its body. Even a reader of part of the run gets every head.
	HasHead bool
}

// Summarizer begins the summary of a stretch of a process. Several stretches of that process may be under way at once.
type Summarizer func(*runs.Process) Builder

// Builder makes one summary.
type Builder interface {
	// Add takes some rows of a block. Records come in any order.
	Add(b *record.Block, from, to int)
	// Finish returns the summary. What it holds may depend on the process's resource, but not on its run.
	Finish() (head, body []byte)
}

// Piece is one of the summaries of a process. Its Body is nil if it was not asked for.
type Piece struct{ Head, Body []byte }

// recipe is a hash of all that summaries depend on besides their records: the dialect and the build.
func (k *Kind) recipe() string {
	return fmt.Sprintf("%016x", xxh3.HashStringSeed(fmt.Sprintf("%#v", *k.Dialect), buildHash))
}

// buildIDBytes from the start of a program hold the id that the linker gave it.
const buildIDBytes = 64 << 10

// buildHash is the same for all builds of one commit, so that machines of any kind share their summaries.
// A build of anything else goes by its program's file, which is read at once, before an upgrade can replace it.
var buildHash = func() uint64 {
	hash := xxh3.New()
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") && !strings.HasSuffix(info.Main.Version, "+dirty") {
		return xxh3.HashString(info.Main.Version)
	}
	path, _ := os.Executable() // With an error the path is empty, and opening it fails.
	program, err := os.Open(path)
	if err == nil {
		defer program.Close()
		_, err = io.CopyN(hash, program, buildIDBytes)
	}
	if err != nil {
		return rand.Uint64() // Nothing is shared with any other program.
	}
	return hash.Sum64()
}()
