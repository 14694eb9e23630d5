package launch

import (
	"testing"
	"testing/fstest"
)

func TestKillsForMemoryAreCountedWhereTheJobIs(t *testing.T) {
	const host = "proc/vmstat"
	for name, c := range map[string]struct{ groups, own string }{
		"version 2":                       {"0::/job/task\n", "sys/fs/cgroup/job/task/memory.events"},
		"version 2, accounted for above":  {"0::/job/task\n", "sys/fs/cgroup/job/memory.events"},
		"version 2, in a container":       {"0::/\n", "sys/fs/cgroup/memory.events"},
		"version 1":                       {"4:memory:/job\n0::/\n", "sys/fs/cgroup/memory/job/memory.oom_control"},
		"version 1, in a container":       {"4:memory:/docker/1\n", "sys/fs/cgroup/memory/memory.oom_control"},
		"no control group has the figure": {"0::/\n", host},
	} {
		files := fstest.MapFS{"proc/self/cgroup": {Data: []byte(c.groups)}}
		set := func(path, count string) {
			files[path] = &fstest.MapFile{Data: []byte("oom_kill_disable 0\noom_kill " + count + "\noom_group_kill 0\n")}
		}
		set(host, "40")
		set(c.own, "2")
		kills := newMemoryKills(files)
		if c.own != host {
			set(host, "41")
		}
		before := kills.rose()
		set(c.own, "3")
		if first, second := kills.rose(), kills.rose(); before || !first || second {
			t.Errorf("%s: got %t, %t and %t; want only its own kill, once", name, before, first, second)
		}
	}
	if newMemoryKills(fstest.MapFS{}).rose() {
		t.Error("a system without the count has a kill")
	}
}
