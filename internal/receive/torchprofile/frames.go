package torchprofile

import (
	"bytes"
	"path"
	"regexp"
	"slices"
	"strings"
)

// With with_stack=True a trace has each of Python's calls, under a name such as "train.py(17): main". The line is the
// function's first. Paths are cut to what follows an entry of sys.path, so only a name tells a library from the job.

type frame struct {
	interval
	name int32
	own  bool
}

// libraries are what training jobs commonly call: installed packages, then modules of Python's own.
var libraries = wordSet(`torch torchvision torchaudio torchdata torchmetrics torchao triton transformers accelerate datasets tokenizers
	safetensors lightning pytorch_lightning lightning_fabric lightning_utilities deepspeed megatron transformer_engine apex flash_attn
	xformers trl peft verl ray hydra omegaconf diffusers timm einops numpy scipy pandas sklearn PIL cv2 sympy tqdm rich wandb mlflow
	tensorboard tensorboardX google fsspec psutil requests urllib3 yaml IPython ipykernel tornado traitlets typing_extensions
	opentelemetry steplens
	_weakrefset abc argparse asyncio base64 codecs collections concurrent contextlib copy copyreg csv ctypes dataclasses datetime
	encodings enum fnmatch functools genericpath glob gzip http importlib inspect json linecache logging multiprocessing os pathlib
	pickle posixpath pprint queue random re runpy selectors shutil signal socket ssl statistics string subprocess tarfile tempfile
	textwrap threading tokenize traceback types typing urllib uuid warnings weakref zipfile`)

func wordSet(text string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(text) {
		set[word] = true
	}
	return set
}

func isOwnCode(name []byte) bool {
	file, _, isPython := bytes.Cut(name, []byte(".py("))
	top, _, _ := bytes.Cut(file, []byte("/"))
	return isPython && !libraries[string(top)] && !containsAny(file, "-packages/", "/lib/python", "torchinductor_")
}

func (t *Trace) addFrame(on *thread, name []byte, at interval) {
	t.hasLines = true
	if bytes.HasPrefix(name, []byte("nn.Module: ")) {
		if last := len(on.modules) - 1; last < 0 || !on.modules[last].holds(at) {
			on.modules = append(on.modules, at)
		}
		return
	}
	// A library's short calls are most of a trace, and explain no long gap.
	if own := isOwnCode(name); own || at.length() >= minAbsence {
		name, _, _ = bytes.Cut(name, []byte(" at 0x"))
		on.frames = append(on.frames, frame{at, t.nameOf(name), own})
	}
}

// addCallStack takes the job's innermost frame from an operator of PyTorch 1, which lists its callers from the inside out.
func (t *Trace) addCallStack(on *thread, stack []byte, at interval) {
	t.hasLines = true
	if last := len(on.frames) - 1; last >= 0 && on.frames[last].holds(at) {
		return
	}
	for name := range bytes.SplitSeq(stack, []byte(";")) {
		if isOwnCode(name) {
			on.frames = append(on.frames, frame{at, t.nameOf(name), true})
			return
		}
	}
}

// line is where the host was in Python. Each field is the name of a frame, or empty.
type line struct {
	// place is the innermost frame of the job's own code, or else the library's that its loop called.
	place string
	// callee is what the job's frame had called in a library.
	callee string
}

// lines returns the line that a thread was at over time. A library's frame that holds a whole step is the training loop, so
// neither it nor the job's call of it counts as a place.
func (t *Trace) lines(on *thread, firstStep interval) []labelled[line] {
	slices.SortStableFunc(on.frames, outermostFirst)
	return flatten(on.frames, func(f frame, outer line) line {
		switch name := t.names.values[f.name]; {
		case f.own:
			return line{place: name}
		case f.holds(firstStep):
			return line{}
		case outer.place == "":
			return line{name, name}
		case outer.callee == "":
			return line{outer.place, name}
		}
		return outer
	})
}

var (
	pythonFrame  = regexp.MustCompile(`^(.*)\((\d+)\): (.*)$`)
	builtinFrame = regexp.MustCompile(`^<built-in (?:function|method) (\w+)`)
)

// splitFrame returns a frame's function, and its file's base name with its line.
func splitFrame(name string) (function, place string) {
	if match := pythonFrame.FindStringSubmatch(name); match != nil {
		return match[3], path.Base(match[1]) + ":" + match[2]
	}
	if match := builtinFrame.FindStringSubmatch(name); match != nil {
		return match[1], ""
	}
	return name, ""
}
