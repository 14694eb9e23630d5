// Package python holds the Python hook, so that `steplens run` needs no pip install.
// It is for the steplens command alone, and promises nothing to other importers.
package python

import "embed"

// Files has the package under steplens/, and boot/sitecustomize.py, which installs it at start-up.
//
//go:embed steplens/*.py steplens/_frameworks/*.py steplens/_ray/*.py steplens/_names.json boot/sitecustomize.py
var Files embed.FS
