package steplens_test

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/internal/instrument/spantest"
)

func TestSetGroups(t *testing.T) {
	for spec, want := range map[string]string{
		"":                      "",
		"none":                  "",
		"default":               "checkpoint evaluate job request rollout",
		" Default , STEP ,, ":   "checkpoint evaluate job request rollout step",
		"optimizer,model_init":  "model_init optimizer",
		"per_step":              "checkpoint evaluate forward_backward job load_checkpoint model_init optimizer request rollout step",
		"none,forward_backward": "forward_backward",
	} {
		spantest.SetGroups(t, spec)
		if got := strings.Join(steplens.EnabledGroups(), " "); got != want {
			t.Errorf("%q enables %q, want %q", spec, got, want)
		}
	}
}

func TestUnknownGroupListsTheKnownAndChangesNothing(t *testing.T) {
	spantest.SetGroups(t, "job")
	err := steplens.SetGroups("step,stepz")
	for _, want := range []string{`"stepz"`, "per_step", "forward_backward"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error %v lacks %s", err, want)
		}
	}
	if got := steplens.EnabledGroups(); !slices.Equal(got, []string{"job"}) {
		t.Errorf("enabled: %v", got)
	}
}

func TestOwnGroupsAndPresets(t *testing.T) {
	spantest.SetGroups(t, "all")
	layer := steplens.NewGroup("Layer", "deep")
	if !layer.Enabled() || layer.String() != "layer" || steplens.NewGroup("layer") != layer {
		t.Errorf("a group declared under \"all\": enabled %v, name %s", layer.Enabled(), layer)
	}
	spantest.SetGroups(t, "per_step")
	if layer.Enabled() {
		t.Error("per_step has a group that did not join it")
	}
	spantest.SetGroups(t, "deep")
	if !layer.Enabled() {
		t.Error("the preset lacks the group that joined it")
	}
	steplens.DefinePreset("deep", steplens.Optimizer)
	if got := steplens.EnabledGroups(); !slices.Equal(got, []string{"optimizer"}) {
		t.Errorf("after the preset was redefined: %v", got)
	}
}

func TestBadNamesPanic(t *testing.T) {
	for name, declare := range map[string]func(){
		"empty":           func() { steplens.NewGroup("") },
		"comma":           func() { steplens.NewGroup("a,b") },
		"group as preset": func() { steplens.DefinePreset("step") },
		"preset as group": func() { steplens.NewGroup("default") },
		"all":             func() { steplens.DefinePreset("ALL") },
		"none":            func() { steplens.NewGroup("job", "none") },
	} {
		if spantest.Panic(declare) == nil {
			t.Errorf("%s: no panic", name)
		}
	}
}

func TestSwitchingWhileSpansRun(t *testing.T) {
	spans := spantest.Record(t)
	var wg sync.WaitGroup
	wg.Go(func() {
		for i := range 500 {
			_ = steplens.SetGroups([]string{"job", "per_step"}[i%2])
		}
	})
	for range 500 {
		_ = steplens.Do(t.Context(), steplens.Job, "steady", nothing)
		_ = steplens.Do(t.Context(), steplens.Step, "switched", nothing)
	}
	wg.Wait()
	if n := len(spans.Named("steady")); n != 500 {
		t.Errorf("a group that stayed on has %d spans, want 500", n)
	}
	if started, ended := len(spans.Started()), len(spans.Ended()); started != ended {
		t.Errorf("%d spans started and %d ended", started, ended)
	}
}
