package training

import (
	"fmt"
	"path"
	"regexp"
	"strings"
)

var (
	pythonFrame = regexp.MustCompile(`(?m)^  File "(.*)", line (\d+), in (.*)$`)
	libraryFile = regexp.MustCompile(`/(site|dist)-packages/|/lib(64)?/python3[\d.]*t?/|^<frozen `)
)

const (
	// maxFrames of the job's own code lead from its training loop to the line.
	maxFrames = 5
	// maxLines of another language's stack hold its top frames.
	maxLines = 16
)

// briefStack cuts a Python stack down to the job's own innermost frames and the library call that they
// end in. It also returns the job's innermost line, such as "train.py:51", or "" if the stack is not Python's.
func briefStack(stack string) (brief, place string) {
	frames := pythonFrame.FindAllStringSubmatch(stack, -1)
	if len(frames) == 0 {
		lines := strings.SplitN(strings.ReplaceAll(strings.TrimRight(stack, "\n"), "\t", "  "), "\n", maxLines+1)
		return strings.Join(lines[:min(len(lines), maxLines)], "\n"), ""
	}
	var lines []string
	for i, frame := range frames {
		file, library := frame[1], libraryFile.FindStringIndex(frame[1])
		last := i == len(frames)-1
		if library == nil || last && place == "" {
			place = path.Base(file) + ":" + frame[2]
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
	return strings.Join(lines[max(0, len(lines)-maxFrames):], "\n"), place
}
