package tracefile_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/receive/tracefile"
	"github.com/steplens/steplens/internal/record"
)

// A file of any format is read into valid requests or refused with a place, and reads the same once compressed.
func FuzzRead(f *testing.F) {
	for _, content := range layouts {
		f.Add(content)
	}
	for _, content := range archives {
		f.Add(content)
	}
	log, err := os.ReadFile("testdata/console.log")
	must(f, err)
	for _, content := range []string{string(log), console("a"), jaeger("a"), `{"data":[` + jaeger("a") + "]}", gpuProfile(0, 0, true, profileBase)} {
		f.Add(content)
	}
	path := filepath.Join(f.TempDir(), "in")
	f.Fuzz(func(t *testing.T, content string) {
		read := func(content string) *sink {
			s := new(sink)
			_, err := tracefile.Read(t.Context(), []string{write(t, path, content)}, s, tracefile.Options{KeepGoing: true})
			if err != nil && !strings.HasPrefix(err.Error(), path+": ") {
				t.Errorf("error without a place: %v", err)
			}
			return s
		}
		plain := read(content)
		// Compressed content would be refused as compressed twice.
		if strings.HasPrefix(content, "{") {
			if packed := read(zst(content)); packed.json(t) != plain.json(t) {
				t.Errorf("plain, it gives\n%s\nand compressed\n%s", plain.json(t), packed.json(t))
			}
		}
		for _, request := range plain.requests {
			if _, _, err := new(record.Splitter).Split(request); err != nil && !errors.Is(err, record.ErrTooLarge) {
				t.Errorf("a request that passed its check is refused: %v", err)
			}
		}
	})
}
