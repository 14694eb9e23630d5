package steplens

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// A Group is a set of spans that are switched on and off together. Groups are
// made by [NewGroup], and are off until [SetGroups] names them.
type Group struct {
	on   atomic.Bool
	name string
}

// The built-in groups. The preset "default" has the first five, "per_step" has
// them all, and "all" also has every group that the program adds.
var (
	Job        = NewGroup("job", presetDefault, presetPerStep)
	Checkpoint = NewGroup("checkpoint", presetDefault, presetPerStep)
	Evaluate   = NewGroup("evaluate", presetDefault, presetPerStep)
	Rollout    = NewGroup("rollout", presetDefault, presetPerStep) // the spans of package rollout
	Request    = NewGroup("request", presetDefault, presetPerStep) // the spans of package serving

	ModelInit       = NewGroup("model_init", presetPerStep)
	LoadCheckpoint  = NewGroup("load_checkpoint", presetPerStep)
	Step            = NewGroup("step", presetPerStep)
	ForwardBackward = NewGroup("forward_backward", presetPerStep)
	Optimizer       = NewGroup("optimizer", presetPerStep)
)

// Always is the group of ungated spans. [SetGroups] has no effect on it.
var Always = func() *Group {
	g := &Group{name: "always"}
	g.on.Store(true)
	return g
}()

const (
	presetDefault = "default"
	presetPerStep = "per_step"
	presetAll     = "all"
	presetNone    = "none"
)

// registry keeps the selection as names, so that a group or a preset that is
// declared after SetGroups still obeys it.
var registry = groupRegistry{
	groups:  map[string]*Group{},
	presets: map[string][]*Group{presetAll: nil, presetNone: nil},
}

type groupRegistry struct {
	mu       sync.Mutex
	groups   map[string]*Group
	presets  map[string][]*Group
	selected []string
}

// NewGroup returns the group of that name, which it creates if need be, and
// adds it to the given presets, which it also creates if need be. Call it in a
// package-level declaration, so that the name is known when the environment is
// read.
//
// Names are compared in lower case. NewGroup panics if a name is empty, holds a
// comma or a space, or would belong to both a group and a preset.
func NewGroup(name string, presets ...string) *Group {
	r := &registry
	r.mu.Lock()
	defer r.mu.Unlock()
	name = mustName(name)
	if _, taken := r.presets[name]; taken {
		panic(fmt.Sprintf("steplens: %q is a preset and cannot name a group", name))
	}
	g := r.groups[name]
	if g == nil {
		g = &Group{name: name}
		r.groups[name] = g
	}
	for _, preset := range presets {
		preset = r.mustPreset(preset)
		if !slices.Contains(r.presets[preset], g) {
			r.presets[preset] = append(r.presets[preset], g)
		}
	}
	r.apply()
	return g
}

// DefinePreset makes name stand for exactly these groups. It can redefine
// "default" and "per_step", and panics on "all", "none" and the names that
// [NewGroup] refuses.
func DefinePreset(name string, groups ...*Group) {
	r := &registry
	r.mu.Lock()
	defer r.mu.Unlock()
	name = r.mustPreset(name)
	if name == presetAll {
		panic(`steplens: the preset "all" cannot be redefined`)
	}
	r.presets[name] = slices.Clone(groups)
	r.apply()
}

// SetGroups switches on the groups and presets that spec lists, separated by
// commas and in any letter case, and switches off the rest. "" and "none" list
// nothing. It may be called at any time; a span that has begun still ends.
//
// An unknown name is an error that lists the known ones, and changes nothing.
func SetGroups(spec string) error {
	r := &registry
	r.mu.Lock()
	defer r.mu.Unlock()
	var selected []string
	for name := range strings.SplitSeq(strings.ToLower(spec), ",") {
		name = strings.TrimSpace(name)
		if name == "" {
			continue
		}
		if _, preset := r.presets[name]; !preset && r.groups[name] == nil {
			return fmt.Errorf("unknown span group %q: the presets are %s; the groups are %s", name,
				strings.Join(slices.Sorted(maps.Keys(r.presets)), ", "),
				strings.Join(slices.Sorted(maps.Keys(r.groups)), ", "))
		}
		selected = append(selected, name)
	}
	r.selected = selected
	r.apply()
	return nil
}

// EnabledGroups returns the sorted names of the groups that are on.
func EnabledGroups() []string {
	r := &registry
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.groups)), func(name string) bool {
		return !r.groups[name].Enabled()
	})
}

// Enabled reports whether the group is on. Ask it only to skip work that
// serves nothing but a span, such as formatting an attribute.
func (g *Group) Enabled() bool { return g.on.Load() }

// String returns the group's name.
func (g *Group) String() string { return g.name }

// apply stores each group's state once, so that a group which stays on is never
// seen off.
func (r *groupRegistry) apply() {
	for _, g := range r.groups {
		g.on.Store(slices.ContainsFunc(r.selected, func(name string) bool {
			return name == presetAll || name == g.name || slices.Contains(r.presets[name], g)
		}))
	}
}

func (r *groupRegistry) mustPreset(name string) string {
	name = mustName(name)
	if name == presetNone || r.groups[name] != nil {
		panic(fmt.Sprintf("steplens: %q is taken and cannot name a preset", name))
	}
	return name
}

func mustName(name string) string {
	if name == "" || strings.ContainsAny(name, ", \t\r\n") {
		panic(fmt.Sprintf("steplens: %q cannot name a group or preset: use one word without commas", name))
	}
	return strings.ToLower(name)
}
