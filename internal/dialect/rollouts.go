package dialect

// Rollouts is the table of names for rollouts.
type Rollouts struct{}
