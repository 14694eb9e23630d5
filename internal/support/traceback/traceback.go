// Package traceback reads the stacks that processes report, which are mostly Python's.
package traceback

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

var (
	pythonFrame = regexp.MustCompile(`(?m)^  File "(.*)", line (\d+), in (.*)$`)
	libraryFile = regexp.MustCompile(`/(site|dist)-packages/|/lib(64)?/python3[\d.]*t?/|^<frozen `)
)

const (
	// maxFrames is enough of the job's own frames to lead from its training loop to the line.
	maxFrames = 5
	// maxLines is enough of another language's stack to hold its top frames.
	maxLines = 16
)

// Frame writes one frame as Python does.
func Frame(file string, line int64, function string) string {
	return fmt.Sprintf("  File \"%s\", line %d, in %s\n", file, line, function)
}

// IsHook reports whether a file is part of the Python hook, whose frames no stack shows.
func IsHook(file string) bool { return strings.Contains(file, "/steplens/_") }

// Trim joins the frames that a Brief would show. It takes and gives the outermost first.
func Trim(frames []string) string {
	var kept []string
	for i, frame := range slices.Backward(frames) {
		if len(kept) < maxFrames && (i == len(frames)-1 || !libraryFile.MatchString(strings.TrimPrefix(frame, `  File "`))) {
			kept = append(kept, frame)
		}
	}
	slices.Reverse(kept)
	return strings.Join(kept, "")
}

// Brief is a stack cut down to what a reader needs.
type Brief struct {
	// Text has the job's own innermost frames, and the library call that they end in.
	Text string
	// Function and Place are the job's innermost line, such as "train.py:51". They are empty if the stack is not Python's.
	Function, Place string
}

// Read shortens a stack, which has its outermost frame first.
func Read(stack string) (b Brief) {
	frames := pythonFrame.FindAllStringSubmatch(stack, -1)
	if len(frames) == 0 {
		lines := strings.SplitN(strings.ReplaceAll(strings.TrimRight(stack, "\n"), "\t", "  "), "\n", maxLines+1)
		return Brief{Text: strings.Join(lines[:min(len(lines), maxLines)], "\n")}
	}
	var lines []string
	for i, frame := range frames {
		file, library := frame[1], libraryFile.FindStringIndex(frame[1])
		last := i == len(frames)-1
		if library == nil || last && b.Place == "" {
			b.Function, b.Place = frame[3], path.Base(file)+":"+frame[2]
		}
		if library != nil && last {
			_, inPackages, found := strings.Cut(file, "-packages/")
			if found {
				file = inPackages
			}
		}
		if library == nil || last {
			lines = append(lines, fmt.Sprintf("%s:%s in %s", file, frame[2], frame[3]))
		}
	}
	b.Text = strings.Join(lines[max(0, len(lines)-maxFrames):], "\n")
	return b
}
