package runs

// ProfilerService is the service of a process that was made from a PyTorch profiler trace.
const ProfilerService = "pytorch-profiler"

// A profiler trace names no job. These attributes of its resource keep what it
// shows of one, so that the traces of a job's ranks and cycles can be put together.
const (
	// ProfileFirstStep and ProfileLastStep are the profiler's own step numbers, if it had a schedule.
	ProfileFirstStep = "steplens.profile.first_step"
	ProfileLastStep  = "steplens.profile.last_step"
	// ProfileFirstEvent is the lowest "External id" of its annotations. A process counts these up from 1 through all its traces.
	ProfileFirstEvent = "steplens.profile.first_event"
	// ProfileName is its file's name without the endings. It is set only for a trace that has collectives and no rank.
	ProfileName = "steplens.profile.name"
	// ProfileBegan is when the host began its first span. It is set only if the spans are on a GPU's clock.
	ProfileBegan = "steplens.profile.began_unix_nano"
	// ProfileUnmarked says that it has kernels and marks no step, so that all of it was taken for one.
	ProfileUnmarked = "steplens.profile.unmarked"
	// ProfileIncomplete counts the steps that have launches without their kernels.
	ProfileIncomplete = "steplens.profile.incomplete_steps"
	// ProfileUndated says that its times count from an unknown moment, and were put at the start of the year 2000.
	ProfileUndated = "steplens.profile.undated"
)
