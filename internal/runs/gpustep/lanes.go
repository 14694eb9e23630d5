package gpustep

// Lanes is a step as a picture shows it. Its times count from when the host began the step.
type Lanes struct {
	// Length reaches to where both the host and the GPU have finished the step.
	Length int64 `json:"length"`
	// Began is when the GPU had finished the steps before.
	Began int64 `json:"began,omitempty"`
	// Names are those of the blocks.
	Names []string `json:"names"`
	// Host has the innermost phases, and Waits the calls in which the host waited for the GPU.
	Host    []Block  `json:"host"`
	Waits   []Block  `json:"waits,omitempty"`
	Streams []Stream `json:"streams"`
}

// Stream has the kernels that a step launched on one CUDA stream.
type Stream struct {
	ID     int64   `json:"id"`
	Blocks []Block `json:"blocks"`
}

// Block is a span or a kernel, or several that are too short to draw, under the name of the longest.
// Its numbers are its start, its length, the time in which any of them ran, their count, and an index of Names.
type Block [5]int64

// The places in a Block.
const (
	BlockStart = iota
	BlockLength
	BlockBusy
	BlockCount
	BlockName
)
