package steps

import (
	"cmp"
	"slices"

	"github.com/steplens/steplens/internal/dialect"
	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/runs"
	"github.com/steplens/steplens/internal/summary/samples"
	"github.com/steplens/steplens/internal/support/unknown"
	"github.com/steplens/steplens/internal/support/words"
)

// Setup is what the hook says of its process, once that has begun to train.
type Setup struct {
	At int64
	// World is the same for the ranks of one world, and differs between two that run at once. It may be empty.
	World string
	// Groups names the process groups with which the rank trains. It is empty if that is the whole world.
	Groups []string
	// Versions are those of Python and of the frameworks, by name.
	Versions map[string]string
	// GPU is the model of the GPU that it trains on, and GPUID that GPU's UUID.
	GPU, GPUID string
	// SeparateGenerators says that the framework's generators have GPUs of their own.
	SeparateGenerators bool
	// FLOPsPerToken is an estimate for the whole model, or zero.
	FLOPsPerToken float64
	// Axes are the rank's stage, the number of stages, its tensor rank and the tensor size. They may be unknown.Int.
	Axes [4]int
}

// Recompile is one time that torch.compile compiled a function again.
type Recompile struct {
	At int64
	samples.Frame
	// Change says what made it, such as "the size of dimension 0 of x", or is empty.
	Change string
}

// maxSetupTextBytes is longer than any version, or any name of a GPU.
const maxSetupTextBytes = 200

// hookReader reads the events that only the Python hook sends.
type hookReader struct{ setup, recompile, profile *record.Picker }

// The attributes of the setup event. The first four are in the order of Setup.Axes.
const (
	setupStage = iota
	setupStages
	setupTensorRank
	setupTensorSize
	setupWorld
	setupGroups
	setupVersions
	setupGPU
	setupGPUID
	setupFLOPs
	setupGenerators
)

func newHookReader(names *dialect.Training) hookReader {
	return hookReader{
		record.NewPicker([][]string{
			setupStage: names.Stage, setupStages: names.Stages, setupTensorRank: names.TensorRank, setupTensorSize: names.TensorSize,
			setupWorld: {"steplens.world"}, setupGroups: {"steplens.process_groups"}, setupVersions: {"steplens.versions"},
			setupGPU: {"hw.model"}, setupGPUID: {"hw.id"},
			setupFLOPs: {"steplens.model.flops_per_token"}, setupGenerators: {"steplens.generators"},
		}...),
		record.NewPicker([]string{"code.function.name"}, []string{"code.file.path"},
			[]string{"code.line.number"}, []string{"steplens.recompile.change"}),
		record.NewPicker([]string{"steplens.profile.first_step"}, []string{"steplens.profile.last_step"}),
	}
}

func setupText(value record.Value) string { return words.Cut(value.Text(), maxSetupTextBytes) }

func (r hookReader) readSetup(b *record.Block, i int) *Setup {
	values := r.setup.Pick(b, i)
	s := &Setup{
		At: b.Time(i), World: setupText(values[setupWorld]), Versions: map[string]string{},
		GPU: setupText(values[setupGPU]), GPUID: setupText(values[setupGPUID]),
	}
	if flops, ok := values[setupFLOPs].Float(); ok && flops > 0 {
		s.FLOPsPerToken = flops
	}
	s.SeparateGenerators = values[setupGenerators].Text() == "separate"
	for axis := range s.Axes {
		s.Axes[axis] = axisOf(values[axis])
	}
	for group := range values[setupGroups].Items() {
		if len(s.Groups) < maxGroups {
			s.Groups = append(s.Groups, setupText(group))
		}
	}
	versions, _ := values[setupVersions].Plain().(map[string]any)
	for name, version := range versions {
		if text, ok := version.(string); ok && len(versions) <= maxGroups {
			s.Versions[words.Cut(name, maxSetupTextBytes)] = words.Cut(text, maxSetupTextBytes)
		}
	}
	return s
}

func (r hookReader) readRecompile(b *record.Block, i int) Recompile {
	values := r.recompile.Pick(b, i)
	return Recompile{
		b.Time(i), samples.Frame{Function: setupText(values[0]), File: values[1].Text(), Line: int(countOf(values[2]))}, setupText(values[3]),
	}
}

func sortRecompiles(all []Recompile) {
	slices.SortFunc(all, func(a, b Recompile) int {
		return cmp.Or(cmp.Compare(a.At, b.At), cmp.Compare(a.String(), b.String()), cmp.Compare(a.Change, b.Change))
	})
}

func axisOf(value record.Value) int {
	// No job has a million ranks along one axis.
	if n, ok := value.Int(); ok && n >= 0 && n < 1<<20 {
		return int(n)
	}
	return unknown.Int
}

// place reads a rank's place from its resource, or else from its setup. Megatron gives sizes only, and
// by default numbers its ranks tensor first, then data, then pipeline.
func place(p *runs.Process, setup *Setup, rank int, names *dialect.Training) Place {
	var axes [4]int
	for axis, keys := range []dialect.Keys{names.Stage, names.Stages, names.TensorRank, names.TensorSize} {
		axes[axis] = axisOf(p.Attribute(keys...))
		if axes[axis] == unknown.Int && setup != nil {
			axes[axis] = setup.Axes[axis]
		}
	}
	at := Place{Stage: axes[setupStage], Stages: axes[setupStages], Pipeline: axisOf(p.Attribute(names.DataRank...)), TensorGroup: unknown.Int}
	if rank == unknown.Int {
		return at
	}
	tensorRank, tensorSize := axes[setupTensorRank], axes[setupTensorSize]
	if tensorRank != unknown.Int && tensorRank <= rank {
		at.TensorGroup = rank - tensorRank
	} else if tensorSize > 1 {
		at.TensorGroup = rank - rank%tensorSize
	}
	if at.Stages > 0 && rank < p.WorldSize && p.WorldSize%at.Stages == 0 {
		perStage := p.WorldSize / at.Stages
		if at.Stage == unknown.Int {
			at.Stage = rank / perStage
		}
		if at.Pipeline == unknown.Int {
			at.Pipeline = rank % perStage / max(tensorSize, 1)
		}
	}
	return at
}
