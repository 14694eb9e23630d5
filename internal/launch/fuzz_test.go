package launch

import (
	"maps"
	"strings"
	"testing"
)

func FuzzEnvironment(f *testing.F) {
	f.Add("A=1\x00B==\x00=C\x00D\x00A=2")
	f.Fuzz(func(t *testing.T, block string) {
		env := parseEnviron(strings.Split(block, "\x00"))
		if again := parseEnviron(env.list()); !maps.Equal(env, again) {
			t.Errorf("%q comes back as %q", env, again)
		}
	})
}

// A job may be killed while its stacks are being written.
func FuzzStackOf(f *testing.F) {
	f.Add("Thread 0x0000000000000001 (most recent call first):\n  File \"a.py\", line 2 in f\n  File \"/steplens/_x.py\", line 1 in g\n\n" +
		"Thread 0x0000000000000002\n  File \"b")
	f.Fuzz(func(t *testing.T, dump string) {
		for line := range strings.Lines(stackOf(dump, 1)) {
			if !strings.HasPrefix(line, `  File "`) || !strings.Contains(line, ", in ") || !strings.HasSuffix(line, "\n") {
				t.Errorf("%q is no frame", line)
			}
		}
	})
}
