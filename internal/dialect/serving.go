package dialect

// Serving is the table of names for serving.
type Serving struct {
	RequestID Keys `yaml:"request_id"`
}
