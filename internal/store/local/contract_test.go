package local

import (
	"path/filepath"
	"testing"

	"github.com/steplens/steplens/internal/store"
	"github.com/steplens/steplens/internal/store/storetest"
)

func newFolder(t *testing.T) func() store.Store {
	dir := filepath.Join(t.TempDir(), "data")
	return func() store.Store { return At(dir) }
}

func TestContract(t *testing.T) { storetest.Run(t, newFolder) }

func TestEveryCaptureGivesTheSameReport(t *testing.T) { storetest.RunCaptures(t, newFolder) }
