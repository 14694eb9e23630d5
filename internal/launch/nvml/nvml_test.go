package nvml_test

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steplens/steplens/internal/launch/nvml"
	"github.com/steplens/steplens/internal/launch/nvml/nvmltest"
	"github.com/steplens/steplens/internal/support/unknown"
)

func TestReadGivesWhatEachGPUReports(t *testing.T) {
	gpus, err := nvml.Open(nvmltest.Build(t, 0))
	if err != nil {
		t.Fatal(err)
	}
	defer gpus.Close()
	const unknown = unknown.Int
	want := []nvml.Reading{
		{
			Index: 0, UUID: "GPU-fake-0", Name: "Fake 100", MemoryUsedBytes: 60 << 30, MemoryTotalBytes: 80 << 30,
			ClockMHz: 1980, MaxClockMHz: 1980, Celsius: 61, Milliwatts: unknown, BusyPercent: 60,
			Processes: 1, BusyProcesses: 1, Throttling: []string{},
		},
		{
			Index: 1, UUID: "GPU-fake-1", Name: "Fake 100", MemoryUsedBytes: 60 << 30, MemoryTotalBytes: 80 << 30,
			ClockMHz: 1110, MaxClockMHz: 1980, Celsius: 88, Milliwatts: unknown, BusyPercent: 100,
			Processes: 3, BusyProcesses: 2, Throttling: []string{"power cap", "temperature"},
		},
		{
			Index: 2, UUID: "GPU-fake-2", Name: "Fake 100", MemoryUsedBytes: unknown, MemoryTotalBytes: unknown,
			ClockMHz: unknown, MaxClockMHz: unknown, Celsius: unknown, Milliwatts: unknown, BusyPercent: unknown, Processes: unknown, BusyProcesses: unknown,
		},
		{
			Index: 2, UUID: "MIG-fake-9", Name: "Fake 100", MemoryUsedBytes: 60 << 30, MemoryTotalBytes: 80 << 30,
			ClockMHz: unknown, MaxClockMHz: unknown, Celsius: unknown, Milliwatts: unknown, BusyPercent: 100, Processes: 1, BusyProcesses: unknown,
		},
	}
	if diff := cmp.Diff(want, gpus.Read()); diff != "" {
		t.Error(diff)
	}
}

func TestOpenTellsAnAbsentDriverFromABrokenOne(t *testing.T) {
	const driverNotLoaded, versionMismatch = 9, 18
	for _, library := range []string{filepath.Join(t.TempDir(), nvml.Library), nvmltest.Build(t, driverNotLoaded)} {
		if _, err := nvml.Open(library); !errors.Is(err, nvml.ErrAbsent) {
			t.Errorf("got %v, want ErrAbsent", err)
		}
	}
	if _, err := nvml.Open(nvmltest.Build(t, versionMismatch)); err == nil || !strings.Contains(err.Error(), "error 18") {
		t.Errorf("got %v, want NVML's error", err)
	}
}
