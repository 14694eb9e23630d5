package cli

import (
	"os"

	"golang.org/x/sys/unix"
)

// pipeWaitMilliseconds lets a caller that has nothing to send close its end of the pipe.
const pipeWaitMilliseconds = 100

// noteUnreadInput warns of input that was piped or redirected to a command with no path.
// It does not read that input: under ssh, in CI or in a loop, standard input may be silent for ever, or be meant for another command.
func (a *app) noteUnreadInput() {
	if file, ok := a.In.(*os.File); ok && mayHoldInput(file) {
		a.notef("Standard input is not read. To read it, give - as the path.")
	}
}

func mayHoldInput(file *os.File) bool {
	info, err := file.Stat()
	if err != nil {
		return false
	}
	if info.Mode()&os.ModeNamedPipe == 0 {
		return info.Mode().IsRegular() && info.Size() > 0
	}
	// A pipe that is open and silent may have a slow writer, such as curl.
	state := []unix.PollFd{{Fd: int32(file.Fd()), Events: unix.POLLIN}}
	_, err = unix.Poll(state, pipeWaitMilliseconds)
	return err == nil && state[0].Revents != unix.POLLHUP
}
