package launch

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/steplens/steplens/internal/support/traceback"
)

// state is the page in which a hooked process says where it is. python/steplens/_state.py defines the layout.
type state struct {
	Heartbeat, Progress         int64
	Iteration, Collectives      int64 // or unknown.Int
	StackThread, TrainingThread int64
	Exited                      int64
	Reported                    int64
	Flight, BetweenSteps        int64
	_                           [6]int64
	Slots                       [40]slot
}

type slot struct {
	Trace [16]byte
	Span  [8]byte
	Start int64
	Name  [64]byte
}

func readState(file *os.File) (s state, err error) {
	var page [4096]byte
	if _, err := file.ReadAt(page[:], 0); err != nil {
		return s, err
	}
	_, err = binary.Decode(page[:], binary.LittleEndian, &s)
	return s, err
}

// open lists the open spans, outermost first.
func (s *state) open() []slot {
	open := slices.DeleteFunc(slices.Clone(s.Slots[:]), func(s slot) bool { return s.Start == 0 })
	slices.SortStableFunc(open, func(a, b slot) int { return cmp.Compare(a.Start, b.Start) })
	return open
}

func (s slot) name() string {
	return strings.ToValidUTF8(string(bytes.TrimRight(s.Name[:], "\x00")), "")
}

// lockHolder reports whether the file's process still lives, and its pid as the launcher sees it.
// Unlike a pid, a lock is not fooled by zombies, by reuse or by containers.
func lockHolder(file *os.File) (pid int, alive bool) {
	lock := syscall.Flock_t{Type: syscall.F_WRLCK}
	if err := syscall.FcntlFlock(file.Fd(), syscall.F_GETLK, &lock); err != nil {
		return 0, true
	}
	return int(lock.Pid), lock.Type != syscall.F_UNLCK
}

var dumpedFrame = regexp.MustCompile(`(?m)^  File "(.*)", line (\d+) in (.*)$`)

// stackOf finds a thread in what faulthandler wrote, and returns its stack as the hook would give it.
func stackOf(dump string, thread int64) string {
	_, section, found := strings.Cut(dump, fmt.Sprintf("hread 0x%016x", uint64(thread))) // It follows "T" or "Current t".
	if !found {
		return ""
	}
	section, _, _ = strings.Cut(section, "\n\n")
	var stack strings.Builder
	for _, frame := range slices.Backward(dumpedFrame.FindAllStringSubmatch(section, -1)) {
		if !traceback.IsHook(frame[1]) {
			line, _ := strconv.ParseInt(frame[2], 10, 64) // It has only digits.
			stack.WriteString(traceback.Frame(frame[1], line, frame[3]))
		}
	}
	return stack.String()
}
