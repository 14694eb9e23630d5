package launch

import (
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"

	"github.com/steplens/steplens/internal/launch/nvml"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/keyvalue"
	"github.com/steplens/steplens/internal/support/unknown"
)

const (
	// gpuPeriod is short beside the minutes for which a GPU throttles, and makes some 16 points a second on a full node.
	gpuPeriod = 5 * time.Second
	// A short job needs more readings, so the first earlyReadings while ranks train come at earlyGPUPeriod.
	earlyGPUPeriod = time.Second
	earlyReadings  = 60
)

// launcherResource has no rank, so that GPU readings are never taken for a rank's sign of life.
func launcherResource(identity Identity, host string) *resourcepb.Resource {
	attributes := []*commonpb.KeyValue{keyvalue.Of("service.name", "steplens-run"), keyvalue.Of("process.pid", os.Getpid())}
	return &resourcepb.Resource{Attributes: append(attributes, identity.keyValues(host)...)}
}

// sampleGPUs reports this node's GPUs, if it has any, until stop is called.
func sampleGPUs(library string, r *reporter, resource *resourcepb.Resource, ranks func() map[string][]int64) (stop func()) {
	stopped, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		gpus, err := nvml.Open(library)
		if err != nil {
			if !errors.Is(err, nvml.ErrAbsent) {
				r.log.Warn("GPUs are not sampled", "error", err)
			}
			return
		}
		defer gpus.Close()
		atEachReading(stopped, ranks, func(training map[string][]int64) {
			metrics := gpuMetrics(gpus.Read(), training, time.Now())
			if len(metrics) > 0 {
				r.send(record.Metrics, &metricspb.MetricsData{ResourceMetrics: []*metricspb.ResourceMetrics{{
					Resource: resource, ScopeMetrics: []*metricspb.ScopeMetrics{{Scope: scope, Metrics: metrics}},
				}}})
			}
		})
	}()
	return func() {
		close(stopped)
		select {
		case <-done:
		case <-time.After(time.Second): // The driver of a failed GPU can block for ever.
		}
	}
}

// atEachReading calls read whenever a reading is due, until stopped is closed. It looks for ranks between the readings too, since the
// first seconds of training are what a slowdown is compared with.
func atEachReading(stopped <-chan struct{}, ranks func() map[string][]int64, read func(training map[string][]int64)) {
	var last time.Time
	for early := earlyReadings; ; {
		training := ranks()
		isEarly := len(training) > 0 && early > 0
		if isEarly {
			early--
		}
		if isEarly || time.Since(last) >= gpuPeriod {
			last = time.Now()
			read(training)
		}
		select {
		case <-stopped:
			return
		case <-time.After(earlyGPUPeriod):
		}
	}
}

// gpuGauges follow OpenTelemetry's hardware conventions where those have a name.
var gpuGauges = []struct {
	name, unit string
	scale      float64
	value      func(nvml.Reading) int64
}{
	{"hw.gpu.memory.usage", "By", 1, func(r nvml.Reading) int64 { return r.MemoryUsedBytes }},
	{"hw.gpu.memory.limit", "By", 1, func(r nvml.Reading) int64 { return r.MemoryTotalBytes }},
	{"hw.gpu.utilization", "1", 0.01, func(r nvml.Reading) int64 { return r.BusyPercent }},
	{"hw.temperature", "Cel", 1, func(r nvml.Reading) int64 { return r.Celsius }},
	{"hw.power", "W", 0.001, func(r nvml.Reading) int64 { return r.Milliwatts }},
	{"steplens.gpu.clock", "MHz", 1, func(r nvml.Reading) int64 { return r.ClockMHz }},
	{"steplens.gpu.clock.limit", "MHz", 1, func(r nvml.Reading) int64 { return r.MaxClockMHz }},
	{processesGauge, "{process}", 1, func(r nvml.Reading) int64 { return r.Processes }},
	{busyProcessesGauge, "{process}", 1, func(r nvml.Reading) int64 { return r.BusyProcesses }},
	{throttledGauge, "1", 1, func(r nvml.Reading) int64 {
		if r.Throttling == nil {
			return unknown.Int
		}
		return int64(min(len(r.Throttling), 1))
	}},
}

const (
	throttledGauge = "steplens.gpu.throttled"
	// These two leave out the ranks that train on the GPU.
	processesGauge     = "steplens.gpu.other_processes"
	busyProcessesGauge = "steplens.gpu.other_busy_processes"
)

// bareUUID strips NVML's prefix, which leaves the UUID as CUDA gives it.
func bareUUID(uuid string) string {
	return strings.TrimPrefix(strings.TrimPrefix(uuid, "GPU-"), "MIG-")
}

func gpuMetrics(readings []nvml.Reading, ranks map[string][]int64, at time.Time) []*metricspb.Metric {
	var metrics []*metricspb.Metric
	for _, gauge := range gpuGauges {
		var points []*metricspb.NumberDataPoint
		for _, r := range readings {
			value := gauge.value(r)
			if value == unknown.Int {
				continue
			}
			attributes := []*commonpb.KeyValue{
				keyvalue.Of("hw.id", r.UUID), keyvalue.Of("hw.type", "gpu"), keyvalue.Of("hw.model", r.Name), keyvalue.Of("steplens.gpu.index", r.Index),
			}
			own := ranks[bareUUID(r.UUID)]
			switch {
			case gauge.name == throttledGauge && value > 0:
				attributes = append(attributes, keyvalue.Of("steplens.gpu.throttle_reasons", strings.Join(r.Throttling, ",")))
			case gauge.name == processesGauge || gauge.name == busyProcessesGauge:
				value = max(0, value-int64(len(own)))
			}
			// Ranks that share a GPU each get its readings.
			for i := range max(len(own), 1) {
				point := &metricspb.NumberDataPoint{
					TimeUnixNano: uint64(at.UnixNano()), Attributes: slices.Clip(attributes),
					Value: &metricspb.NumberDataPoint_AsDouble{AsDouble: float64(value) * gauge.scale},
				}
				if len(own) > 0 {
					point.Attributes = append(point.Attributes, keyvalue.Of("dl.rank", own[i]))
				}
				points = append(points, point)
			}
		}
		if len(points) > 0 {
			metrics = append(metrics, &metricspb.Metric{
				Name: gauge.name, Unit: gauge.unit, Data: &metricspb.Metric_Gauge{Gauge: &metricspb.Gauge{DataPoints: points}},
			})
		}
	}
	return metrics
}
