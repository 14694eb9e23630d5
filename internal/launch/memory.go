package launch

import (
	"io/fs"
	"path"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// memoryKills follows the kernel's count of the processes that it has killed for memory.
type memoryKills struct {
	root fs.FS
	// file is that of the launcher's control group, which the job shares, or else the whole host's. It is empty if there is none.
	file  string
	count int64
}

var killCount = regexp.MustCompile(`(?m)^oom_kill (\d+)$`)

func newMemoryKills(root fs.FS) *memoryKills {
	var files []string
	groups, _ := fs.ReadFile(root, "proc/self/cgroup") // Only Linux has it.
	for line := range strings.Lines(string(groups)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		switch controllers, group, _ := strings.Cut(rest, ":"); controllers {
		case "memory":
			// Within a container, its own group is at the top.
			files = append(files, path.Join("sys/fs/cgroup/memory", group, "memory.oom_control"), "sys/fs/cgroup/memory/memory.oom_control")
		case "":
			// A group has the file only if its memory is accounted for. The nearest that does counts those below it too.
			for ; path.IsAbs(group) && group != "/"; group = path.Dir(group) {
				files = append(files, path.Join("sys/fs/cgroup", group, "memory.events"))
			}
			files = append(files, "sys/fs/cgroup/memory.events")
		}
	}
	for _, file := range append(files, "proc/vmstat") {
		k := &memoryKills{root: root, file: file}
		if count, ok := k.read(); ok {
			k.count = count
			return k
		}
	}
	return &memoryKills{root: root}
}

func (k *memoryKills) read() (count int64, ok bool) {
	content, _ := fs.ReadFile(k.root, k.file) // A file that cannot be read has no count.
	found := killCount.FindSubmatch(content)
	if found == nil {
		return 0, false
	}
	count, err := strconv.ParseInt(string(found[1]), 10, 64)
	return count, err == nil
}

// rose reports whether there has been a kill since it was last asked.
func (k *memoryKills) rose() bool {
	count, ok := k.read()
	if ok && count > k.count {
		k.count = count
		return true
	}
	return false
}

// noteMemoryKills reports a kill under every process. The count does not say which was killed,
// and that may be a loader's worker, which has no hook.
func (w *watcher) noteMemoryKills() {
	if w.kills.rose() {
		for _, p := range w.processes {
			w.reporter.events(p, event("steplens.memory.kill", time.Now().UnixNano()))
		}
	}
}
