"""Asks Linux about this process and its threads. On other systems the answers are None or False."""

from __future__ import annotations

import os
import re
import signal

_RESIDENT = re.compile(rb"RssAnon:\s*(\d+).*?RssShmem:\s*(\d+)", re.DOTALL)
# For control groups of versions 2 and 1: their root, the files of the limit and the usage, and memory.stat's cache.
_CONTROL_GROUPS = {
    "": ("/sys/fs/cgroup", "memory.max", "memory.current", "file"),
    "memory": ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_cache"),
}


def block_signals() -> None:
    """Block signals on one of the hook's threads, so that they interrupt the job's. SIGURG stays, for stack dumps."""
    if hasattr(signal, "pthread_sigmask"):
        faults = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - faults - {signal.SIGURG})


def _read(path: str) -> bytes:
    # Nothing stays open, since a job may close descriptors that it does not know.
    try:
        file = os.open(path, os.O_RDONLY)
        try:
            return os.read(file, 8192)
        finally:
            os.close(file)
    except OSError:
        return b""


def is_running(thread: int) -> bool:
    """Whether a thread is on a CPU or waits for one, and does not sleep."""
    return _read(f"/proc/self/task/{thread}/stat").rpartition(b") ")[2].startswith(b"R")


def cpu_wait_seconds() -> float | None:
    """How long the calling thread has been ready to run, with no CPU free for it."""
    fields = _read("/proc/thread-self/schedstat").split()
    return int(fields[1]) / 1e9 if fields else None


def memory_bytes() -> int | None:
    """The resident memory, without files that are mapped: the kernel can free those."""
    found = _RESIDENT.search(_read("/proc/self/status"))
    return (int(found[1]) + int(found[2])) * 1024 if found else None


def _read_number(path: str, name: str) -> int | None:
    rows = (line.split() for line in _read(path).decode().splitlines())
    return next((int(row[1]) for row in rows if row[0] == name), None)


def free_memory_bytes() -> int | None:
    """How much more the process could take, on this host and within its container's or its scheduler's limit."""
    available = _read_number("/proc/meminfo", "MemAvailable:")
    free = [] if available is None else [available * 1024]
    for line in _read("/proc/self/cgroup").decode(errors="replace").splitlines():
        _, controller, group = line.split(":", 2)
        if controller not in _CONTROL_GROUPS:
            continue
        root, limit_file, usage_file, cache = _CONTROL_GROUPS[controller]
        names = group.rstrip("/").split("/")
        for depth in range(len(names)):
            folder = root + "/".join(names[: depth + 1])
            limit = _read(f"{folder}/{limit_file}").strip()
            # Without a limit the file says "max", or has a number near 2**63.
            if limit.isdigit() and int(limit) < 2**62 and (usage := _read(f"{folder}/{usage_file}")):
                free.append(int(limit) - int(usage) + (_read_number(f"{folder}/memory.stat", cache) or 0))
    return max(min(free), 0) if free else None
