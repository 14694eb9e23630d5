package foldersql

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/store/local/part"
)

// copyCost is about how many spans can be verified and passed over by DuckDB in the time that it takes to copy one.
const copyCost = 16

// spanFiles returns Parquet files that hold the spans of some runs, and perhaps others. There is always at least one.
// Using the store's own files means verifying them all first. So if the runs are a small share of the store, their spans are copied to dir.
func spanFiles(ctx context.Context, snapshot Snapshot, wanted []*runs.Run, dir string) ([]string, error) {
	query := record.Query{Signal: record.Traces, Columns: record.AllColumns}
	var spans, stored int64
	for _, run := range wanted {
		query.Processes = append(query.Processes, run.ProcessIDs()...)
		spans += run.Activity(record.Traces).Count
	}
	for _, p := range snapshot.Processes() {
		stored += p.Activity[record.Traces].Count
	}
	if spans*copyCost > stored {
		return snapshot.ParquetFiles(ctx, record.Traces, dir)
	}
	file, err := os.CreateTemp(dir, "copy-*.parquet")
	if err != nil {
		return nil, err
	}
	out := part.NewWriter(file)
	return []string{file.Name()}, errors.Join(snapshot.Scan(ctx, query, out.Add), out.Close(), file.Close())
}

// link returns symbolic links to the files, with plain names in dir, since DuckDB gives
// ~, * and [ ] in a path a meaning of its own. It also makes the paths in files absolute.
func link(files []string, dir string) (links []string, err error) {
	links = make([]string, len(files))
	for i := range files {
		links[i] = filepath.Join(dir, fmt.Sprintf("link-%d.parquet", i))
		files[i], err = filepath.Abs(files[i])
		if err == nil {
			err = os.Symlink(files[i], links[i])
		}
		if err != nil {
			return nil, err
		}
	}
	return links, nil
}
