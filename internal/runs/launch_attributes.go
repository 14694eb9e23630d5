package runs

// A scheduler's job id, or the address at which nodes meet, can serve several jobs. When
// the launcher names a run after one, it adds these resource attributes to tell the jobs apart.
const (
	// LaunchID is drawn by each launcher.
	LaunchID = "steplens.launch.id"
	// LaunchStep is Slurm's step, which the launchers of one srun share.
	LaunchStep = "steplens.launch.step"
	// LaunchRequeues counts the times that Slurm has started the job again.
	LaunchRequeues = "steplens.launch.requeues"
)
