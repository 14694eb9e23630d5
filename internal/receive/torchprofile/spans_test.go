package torchprofile

import (
	"slices"
	"testing"
)

func TestOnlyTheGapAtACollectivesEndIsAWait(t *testing.T) {
	for name, c := range map[string]struct{ work, want []interval }{
		"exposed":      {[]interval{{0, 30}, {101, 120}}, []interval{{30, 100}}},
		"stamped late": {[]interval{{0, 30}, {95, 120}}, []interval{{30, 95}}},
		"hidden":       {[]interval{{0, 30}, {40, 120}}, nil},
	} {
		var got []interval
		for _, s := range hostWaits([]int64{0, 200}, c.work, []span{newSpan(interval{10, 100}, "")}) {
			got = append(got, s.interval)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestNamesLoseWhatDiffersBetweenRanksAndRuns(t *testing.T) {
	for name, want := range map[string]string{
		"## Call CompiledFxGraph fksa2i3as2a5crxxjx5kk34qby5osmgzb4t4b5oevqgj6dj3igyc ##": compiledName,
		"enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__":                   loaderName,
		"enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__":                     loaderName,
		"graph_3f2a9c81d4e07b65aa10":                                                      "graph",
		"<Block object at 0x7f3a2c01b790>":                                                "<Block object at>",
		"ProfilerStep#12":                                                                 "ProfilerStep#12",
		"preprocessingtransforms2":                                                        "preprocessingtransforms2",
		"3f2a9c81d4e07b65aa10":                                                            "3f2a9c81d4e07b65aa10",
	} {
		if got := phaseName(name); got != want {
			t.Errorf("%s became %q, want %q", name, got, want)
		}
	}
}

func TestALineIsTheJobsUnlessALibraryRunsItsLoop(t *testing.T) {
	for name, c := range map[string]struct {
		frames []string
		want   line
	}{
		"its own loop": {
			[]string{"train.py(1): main", "train.py(9): log", "json/__init__.py(3): dumps"}, line{"train.py(9): log", "json/__init__.py(3): dumps"},
		},
		"a library's loop": {
			[]string{"train.py(1): main", "transformers/trainer.py(5): train", "wandb/run.py(7): log"},
			line{"wandb/run.py(7): log", "wandb/run.py(7): log"},
		},
	} {
		trace := newTrace(false)
		on := trace.threadOf(nil, nil)
		for i, frame := range c.frames {
			at := interval{0, 100e6}
			if i == len(c.frames)-1 || i == 1 && isOwnCode([]byte(frame)) {
				at = interval{20e6, 30e6}
			}
			trace.addFrame(on, []byte(frame), at)
		}
		if got := labelAt(trace.lines(on, interval{10e6, 50e6}), 25e6); got != c.want {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestOperatorsAfterBackwardAreForwardOnlyIfTheStepHadNone(t *testing.T) {
	step, backward := []span{{interval: interval{0, 100}, name: stepName}}, []interval{{32, 60}}
	early, late := []interval{{1, 2}, {3, 30}}, []interval{{62, 70}, {72, 99}}
	if got := withoutThoseAfterBackward(slices.Concat(early, late), backward, step); !slices.Equal(got, early) {
		t.Errorf("with norms after the passes, got %v", got)
	}
	scaledAndForward := slices.Concat(early[:1], late)
	if got := withoutThoseAfterBackward(slices.Clone(scaledAndForward), backward, step); !slices.Equal(got, scaledAndForward) {
		t.Errorf("in a step that begins with its backward pass, got %v", got)
	}
}
