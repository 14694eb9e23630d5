// Package nvml reads GPUs through NVIDIA's management library. It loads the
// library when asked, so steplens builds and runs without it.
package nvml

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/ebitengine/purego"

	"github.com/steplens/steplens/internal/support/unknown"
)

// Library is the name under which the driver installs NVML.
const Library = "libnvidia-ml.so.1"

// ErrAbsent means that this machine has no NVIDIA driver or no GPU.
var ErrAbsent = errors.New("no NVIDIA driver")

// Reading is one GPU or MIG instance at one moment. An instance has its own memory and processes, and the rest from its GPU.
// Each number may be unknown.Int.
type Reading struct {
	Index      int
	UUID, Name string

	MemoryUsedBytes, MemoryTotalBytes int64
	// ClockMHz is the clock of the streaming multiprocessors.
	ClockMHz, MaxClockMHz int64
	Celsius               int64
	Milliwatts            int64
	BusyPercent           int64
	// Processes counts those that have a context on it, and BusyProcesses those whose kernels ran since the last reading.
	Processes, BusyProcesses int64
	// Throttling names what holds the clock down. It is nil if that is not known.
	Throttling []string
}

// From nvml.h.
const (
	success         = 0
	notFound        = 6
	driverNotLoaded = 9
	clockSM         = 1
	sensorDie       = 0
	textBytes       = 96
	// A versioned struct begins with its size and, in the top byte, its version.
	temperatureV1 = 1<<24 | 12
)

// processInfo is nvmlProcessInfo_v2_t, and processSample nvmlProcessUtilizationSample_t.
type (
	processInfo   [3]uint64
	processSample struct {
		pid, _         uint32
		_              uint64 // Its time.
		cores, _, _, _ uint32
	}
)

// No GPU has this many processes, samples of them, or MIG instances.
const (
	maxProcesses = 256
	maxSamples   = 4096
	maxInstances = 16
)

// throttleReasons are the bits of nvmlClocksEventReasons that mean a loss of speed. The one for being idle is left out.
var throttleReasons = []struct {
	bits uint64
	name string
}{
	{0x002, "application clock setting"},
	{0x004, "power cap"},
	{0x008, "hardware slowdown"},
	{0x010, "sync boost"},
	{0x060, "temperature"},
	{0x080, "power brake"},
	{0x200, "board limit"},
	{0x400, "reliability limit"},
}

// GPUs is an open library. It is not safe for concurrent use.
type GPUs struct {
	// A function that the driver lacks is nil.
	shutdown                     func() int32
	count                        func(*uint32) int32
	device                       func(uint32, *uintptr) int32
	uuid, name                   func(uintptr, *byte, uint32) int32
	memory                       func(uintptr, *[3]uint64) int32 // total, free, used
	clock, maxClock, temperature func(uintptr, int32, *uint32) int32
	versionedTemperature         func(uintptr, *[3]int32) int32 // version, sensor, degrees
	power                        func(uintptr, *uint32) int32
	utilization                  func(uintptr, *[2]uint32) int32 // cores, memory
	reasons                      func(uintptr, *uint64) int32
	instanceCount                func(uintptr, *uint32) int32
	instance                     func(uintptr, uint32, *uintptr) int32
	processes                    func(uintptr, *uint32, *processInfo) int32
	processSamples               func(uintptr, *processSample, *uint32, uint64) int32

	// readAt is the time of the last reading, in microseconds since 1970.
	readAt uint64
}

// Open loads and starts a library, which is Library except in tests. Without a driver it returns ErrAbsent.
func Open(library string) (*GPUs, error) {
	handle, err := purego.Dlopen(library, purego.RTLD_LAZY|purego.RTLD_LOCAL)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrAbsent, err)
	}
	bind := func(function any, names ...string) {
		for _, name := range names {
			if address, err := purego.Dlsym(handle, name); err == nil {
				purego.RegisterFunc(function, address)
				return
			}
		}
	}
	g := &GPUs{readAt: uint64(time.Now().UnixMicro())}
	var start func() int32
	bind(&start, "nvmlInit_v2")
	bind(&g.shutdown, "nvmlShutdown")
	bind(&g.count, "nvmlDeviceGetCount_v2")
	bind(&g.device, "nvmlDeviceGetHandleByIndex_v2")
	bind(&g.uuid, "nvmlDeviceGetUUID")
	bind(&g.name, "nvmlDeviceGetName")
	bind(&g.memory, "nvmlDeviceGetMemoryInfo")
	bind(&g.clock, "nvmlDeviceGetClockInfo")
	bind(&g.maxClock, "nvmlDeviceGetMaxClockInfo")
	bind(&g.temperature, "nvmlDeviceGetTemperature")
	bind(&g.versionedTemperature, "nvmlDeviceGetTemperatureV")
	bind(&g.power, "nvmlDeviceGetPowerUsage")
	bind(&g.utilization, "nvmlDeviceGetUtilizationRates")
	bind(&g.reasons, "nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")
	bind(&g.instanceCount, "nvmlDeviceGetMaxMigDeviceCount")
	bind(&g.instance, "nvmlDeviceGetMigDeviceHandleByIndex")
	bind(&g.processes, "nvmlDeviceGetComputeRunningProcesses_v3", "nvmlDeviceGetComputeRunningProcesses_v2")
	bind(&g.processSamples, "nvmlDeviceGetProcessUtilization")
	if start == nil || g.shutdown == nil || g.count == nil || g.device == nil || g.uuid == nil {
		return nil, fmt.Errorf("%s lacks NVML's basic functions", library)
	}
	switch code := start(); code {
	case success:
		return g, nil
	case driverNotLoaded:
		return nil, ErrAbsent
	default:
		return nil, fmt.Errorf("NVML did not start (its error %d); see whether nvidia-smi works", code)
	}
}

// Close stops the library.
func (g *GPUs) Close() { g.shutdown() }

// Read reads each GPU that answers. It can block for as long as the driver does.
func (g *GPUs) Read() []Reading {
	var count uint32
	if g.count(&count) != success {
		return nil
	}
	var readings []Reading
	for index := range count {
		var device uintptr
		if g.device(index, &device) != success {
			continue
		}
		if r := g.read(device); r.UUID != "" {
			r.Index = int(index)
			readings = append(readings, g.withInstances(device, r)...)
		}
	}
	g.readAt = uint64(time.Now().UnixMicro())
	return readings
}

// withInstances returns a GPU's reading, and after it those of its MIG instances.
func (g *GPUs) withInstances(device uintptr, whole Reading) []Reading {
	readings := []Reading{whole}
	var count uint32
	if g.instanceCount == nil || g.instance == nil || g.instanceCount(device, &count) != success {
		return readings
	}
	for index := range min(count, maxInstances) {
		var instance uintptr
		if g.instance(device, index, &instance) != success {
			continue
		}
		r := g.read(instance)
		r.Index = whole.Index
		r.Name = cmp.Or(r.Name, whole.Name)
		r.ClockMHz, r.MaxClockMHz = whole.ClockMHz, whole.MaxClockMHz
		r.Celsius = whole.Celsius
		r.Milliwatts = whole.Milliwatts
		r.Throttling = whole.Throttling
		// Processes in different instances take nothing from each other.
		readings[0].Processes, readings[0].BusyProcesses = unknown.Int, unknown.Int
		if r.UUID != "" {
			readings = append(readings, r)
		}
	}
	return readings
}

// countProcesses gives only counts. NVML's process ids are the host's, which mean nothing in a container.
func (g *GPUs) countProcesses(device uintptr) (all, busy int64) {
	all, busy = unknown.Int, unknown.Int
	count, infos := uint32(maxProcesses), make([]processInfo, maxProcesses)
	if g.processes != nil && g.processes(device, &count, &infos[0]) == success {
		all = int64(count)
	}
	if g.processSamples == nil {
		return all, busy
	}
	count = maxSamples
	samples := make([]processSample, maxSamples)
	switch g.processSamples(device, &samples[0], &count, g.readAt) {
	case notFound:
		busy = 0
	case success:
		pids := map[uint32]bool{}
		for _, sample := range samples[:min(count, maxSamples)] {
			if sample.cores > 0 && sample.pid != 0 {
				pids[sample.pid] = true
			}
		}
		busy = int64(len(pids))
	}
	return all, busy
}

func (g *GPUs) read(device uintptr) Reading {
	text := func(get func(uintptr, *byte, uint32) int32) string {
		var buffer [textBytes]byte
		if get == nil || get(device, &buffer[0], textBytes) != success {
			return ""
		}
		content, _, _ := bytes.Cut(buffer[:], []byte{0})
		return string(content)
	}
	number := func(get func(uintptr, int32, *uint32) int32, which int32) int64 {
		var value uint32
		if get == nil || get(device, which, &value) != success {
			return unknown.Int
		}
		return int64(value)
	}
	r := Reading{
		UUID: text(g.uuid), Name: text(g.name),
		ClockMHz: number(g.clock, clockSM), MaxClockMHz: number(g.maxClock, clockSM), Celsius: number(g.temperature, sensorDie),
		MemoryUsedBytes: unknown.Int, MemoryTotalBytes: unknown.Int, Milliwatts: unknown.Int, BusyPercent: unknown.Int,
	}
	r.Processes, r.BusyProcesses = g.countProcesses(device)
	// CUDA 14 drops the older call.
	if heat := (&[3]int32{temperatureV1, sensorDie}); g.versionedTemperature != nil && g.versionedTemperature(device, heat) == success {
		r.Celsius = int64(heat[2])
	}
	if memory := new([3]uint64); g.memory != nil && g.memory(device, memory) == success {
		r.MemoryTotalBytes, r.MemoryUsedBytes = int64(memory[0]), int64(memory[2])
	}
	if power := new(uint32); g.power != nil && g.power(device, power) == success {
		r.Milliwatts = int64(*power)
	}
	if busy := new([2]uint32); g.utilization != nil && g.utilization(device, busy) == success {
		r.BusyPercent = int64(busy[0])
	}
	if bits := new(uint64); g.reasons != nil && g.reasons(device, bits) == success {
		r.Throttling = []string{}
		for _, reason := range throttleReasons {
			if *bits&reason.bits != 0 {
				r.Throttling = append(r.Throttling, reason.name)
			}
		}
	}
	return r
}
