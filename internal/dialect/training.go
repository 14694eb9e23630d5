package dialect

// Training is the table of names for training.
type Training struct{}
