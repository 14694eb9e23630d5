package samples

import "slices"

// maxDevicePhases is more than a worker has columns.
const maxDevicePhases = 256

// AddDevice adds tallies to sums, which has one entry for each phase, and returns it.
func AddDevice(sums, more []DeviceTally) []DeviceTally {
	for _, t := range more {
		if at := slices.IndexFunc(sums, func(sum DeviceTally) bool { return sum.Phase == t.Phase }); at >= 0 {
			sums[at].Seconds += t.Seconds
			sums[at].Idle += t.Idle
		} else if len(sums) < maxDevicePhases {
			sums = append(sums, t)
		}
	}
	return sums
}

// IdleShare returns the share of the GPU's time in a phase in which it had nothing to do, if any sample fell there.
func IdleShare(sums []DeviceTally, phase string) (share float64, known bool) {
	at := slices.IndexFunc(sums, func(sum DeviceTally) bool { return sum.Phase == phase && sum.Seconds > 0 })
	if at < 0 {
		return 0, false
	}
	return float64(sums[at].Idle / sums[at].Seconds), true
}
