// Package dialect has the tables that turn each producer's names into ours.
//
// A dialect is data. The built-in ones are YAML files in the very form that
// --dialect takes, and all are merged into one: producers' names do not clash,
// and one run may mix them.
package dialect

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"
)

// Dialect says what each name means. Its tables are structs whose leaves are
// lists, such as Keys and Patterns, or maps; those of several files are joined.
type Dialect struct {
	Process  Process  `yaml:"process"`
	Training Training `yaml:"training"`
	Rollouts Rollouts `yaml:"rollouts"`
	Serving  Serving  `yaml:"serving"`
}

// Process names the resource attributes that say which process sent something.
type Process struct {
	Run       Keys `yaml:"run"`
	Service   Keys `yaml:"service"`
	Instance  Keys `yaml:"instance"`
	Host      Keys `yaml:"host"`
	PID       Keys `yaml:"pid"`
	Rank      Keys `yaml:"rank"`
	LocalRank Keys `yaml:"local_rank"`
	WorldSize Keys `yaml:"world_size"`
}

//go:embed builtin/*.yaml
var builtinFiles embed.FS

// Builtin returns the dialect of the producers that steplens knows. It must not be changed.
var Builtin = sync.OnceValue(func() *Dialect {
	d := &Dialect{}
	paths, _ := fs.Glob(builtinFiles, "builtin/*.yaml") // The pattern is valid.
	// An earlier file's attributes are preferred, and no producer's may come before steplens.run.id.
	const first = "builtin/process.yaml"
	paths = append([]string{first}, slices.DeleteFunc(paths, func(path string) bool { return path == first })...)
	for _, path := range paths {
		text, err := builtinFiles.ReadFile(path)
		if err == nil {
			err = d.add(text, false)
		}
		if err != nil {
			panic(fmt.Sprintf("%s: %v", path, err))
		}
	}
	return d
})

// maxFileBytes is far above any table of names, and stops a trace file given by mistake.
const maxFileBytes = 1 << 20

// Load returns the built-in dialect with the files' names before its own.
func Load(paths ...string) (*Dialect, error) {
	d := &Dialect{}
	for _, path := range paths {
		if err := d.addFile(path); err != nil {
			return nil, fmt.Errorf("dialect %s: %w", path, err)
		}
	}
	join(reflect.ValueOf(d).Elem(), reflect.ValueOf(Builtin()).Elem(), false)
	return d, nil
}

func (d *Dialect) addFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return errors.Unwrap(err) // The caller names the file.
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return err
	}
	if len(text) > maxFileBytes {
		return errors.New("over 1 MiB, so not a table of names; see docs/reference/dialects.md")
	}
	return d.add(text, true)
}

// add takes in each YAML document of a file.
func (d *Dialect) add(text []byte, fromUser bool) error {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	for {
		var more Dialect
		err := decoder.Decode(&more)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return explain(err)
		}
		join(reflect.ValueOf(d).Elem(), reflect.ValueOf(more), fromUser)
	}
}

// join adds one table's entries behind another's.
func join(into, from reflect.Value, fromUser bool) {
	if patterns, ok := from.Interface().(Patterns); ok && fromUser {
		for i := range patterns {
			patterns[i].fromUser = true
		}
	}
	switch into.Kind() {
	case reflect.Struct:
		for i := range into.NumField() {
			join(into.Field(i), from.Field(i), fromUser)
		}
	case reflect.Slice:
		into.Set(reflect.AppendSlice(into, from))
	case reflect.Map:
		if into.IsNil() {
			into.Set(reflect.MakeMap(into.Type()))
		}
		for key, value := range from.Seq2() {
			if known := into.MapIndex(key); !known.IsValid() {
				into.SetMapIndex(key, value)
			} else if keys, ok := known.Interface().(Keys); ok {
				into.SetMapIndex(key, reflect.ValueOf(slices.Concat(keys, value.Interface().(Keys))))
			}
		}
	}
}

var (
	unknownKey = regexp.MustCompile(`(?s)field (.*) not found in type (dialect\.\w+)`)
	wrongShape = regexp.MustCompile(`(?s)cannot unmarshal .* into (dialect\.\w+)`)
	// A map or a list has no named type, and so no keys to list.
	wrongContainer = regexp.MustCompile(`(?s)cannot unmarshal .* into (map)?\[.*`)
)

// explain restates the YAML library's errors without Go's type names, and lists the keys that are allowed.
func explain(err error) error {
	mismatch, ok := errors.AsType[*yaml.TypeError](err)
	if !ok {
		return fmt.Errorf("%w; a dialect is YAML or JSON, see docs/reference/dialects.md", err)
	}
	message := mismatch.Errors[0]
	if m := unknownKey.FindStringSubmatch(message); m != nil {
		message = strings.Replace(message, m[0], fmt.Sprintf("unknown key %q; use %s", m[1], keysOf(reflect.TypeFor[Dialect](), m[2])), 1)
	} else if m := wrongShape.FindStringSubmatch(message); m != nil {
		message = strings.Replace(message, m[0], "want a table with the keys "+keysOf(reflect.TypeFor[Dialect](), m[1]), 1)
	} else if m := wrongContainer.FindStringSubmatch(message); m != nil {
		want := "want a list"
		if m[1] != "" {
			want = "want a table"
		}
		message = strings.Replace(message, m[0], want, 1)
	}
	return errors.New(message)
}

// keysOf finds the named type within t and lists its keys.
func keysOf(t reflect.Type, name string) string {
	if t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
		return keysOf(t.Elem(), name)
	}
	var keys []string
	for i := 0; t.Kind() == reflect.Struct && i < t.NumField(); i++ {
		if t.String() == name {
			key, _, _ := strings.Cut(t.Field(i).Tag.Get("yaml"), ",")
			keys = append(keys, key)
		} else if found := keysOf(t.Field(i).Type, name); found != "" {
			return found
		}
	}
	return strings.Join(keys, ", ")
}
