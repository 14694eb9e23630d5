package runs

// HookScope is the instrumentation scope of the Python hook.
const HookScope = "steplens.python"

// The launcher adds these attributes to its job's resources.
const (
	// LaunchInherited says that the run is named by a scheduler's job id, or by the address at which nodes meet. Several jobs can get that id.
	LaunchInherited = "steplens.launch.inherited"
	// LaunchID is drawn by each launcher.
	LaunchID = "steplens.launch.id"
	// LaunchStep is Slurm's step, which the launchers of one srun share.
	LaunchStep = "steplens.launch.step"
	// LaunchRequeues counts the times that Slurm has started the job again.
	LaunchRequeues = "steplens.launch.requeues"
)

// Commit is the resource attribute that has the commit of a job's code.
const Commit = "vcs.ref.head.revision"
