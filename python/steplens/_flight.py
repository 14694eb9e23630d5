"""Gives the launcher this rank's last collectives when it stalls, from PyTorch's flight recorder.

What the launcher gets is a dump in PyTorch's own format, with what gloo leaves out: the ranks of
each process group, and the send or receive that the rank waits in.
"""

from __future__ import annotations

import os
import pickle
import weakref
from typing import Any, NamedTuple

from . import _settings, _state
from ._core import Core
from ._features import raised

# The ring's size. It is PyTorch's own default, in the releases that record without being asked.
_ENTRIES = 2000
# A larger ring takes seconds to dump whole, with the GIL held.
_MAX_WHOLE_RING = 20_000
# The second name of each pair is the older. Releases from 2.8 on prefer the first, and may warn of the other.
_SIZE = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
_PATH = ("TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE")
_NATIVE_STACKS = ("TORCH_FR_CPP_STACK", "TORCH_NCCL_TRACE_CPP_STACK")
# NCCL's recorder and gloo's each number their groups from 0.
_GLOO_IDS = 1 << 20


class _Exchange(NamedTuple):
    """A send or a receive on CPUs. Its name is as NCCL would give it."""

    group: str
    name: str
    shape: list[int]
    dtype: str


def _first_set(names: tuple[str, ...]) -> str:
    return next((os.environ[name] for name in names if os.environ.get(name)), "")


def turn_on(has_new_names: bool) -> None:
    """Turn the recorder on unless the job has chosen. Call it just before PyTorch reads the variables."""
    if _settings.launcher_folder() and not _first_set(_SIZE):
        os.environ[_SIZE[0 if has_new_names else 1]] = str(_ENTRIES)
        os.environ.setdefault("TORCH_NCCL_DUMP_ON_TIMEOUT", "1")


def _paths_on_timeout(rank: int) -> list[str]:
    """Where NCCL's watchdog may write its own dump, in one release or another."""
    if prefix := _first_set(_PATH):
        return [os.path.abspath(f"{prefix}{rank}")]
    caches = {os.environ.get("XDG_CACHE_HOME"), os.path.expanduser("~/.cache")}
    folders = [*(f"{cache}/torch" for cache in caches if cache), "/tmp"]
    return [f"{folder}/{name}_trace_rank_{rank}" for folder in folders for name in ("comm_lib", "nccl")]


class Flight:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._feature = core.feature("reading of the flight recorder")
        self._exchanges: weakref.WeakKeyDictionary[Any, _Exchange] = weakref.WeakKeyDictionary()
        self._awaited: _Exchange | None = None
        self._failed: _Exchange | None = None
        self._gpu: int | None = None
        # The progress of the job and of each group when the last dump was published.
        self._published: tuple[int, list[bytes]] | None = None

    def attach(self, dist: Any) -> None:
        with self._core.feature("watching of sends and receives") as feature:
            feature.watch(dist.ProcessGroup, "send", lambda *args: self._note_exchange("send {}->{}", *args))
            feature.watch(dist.ProcessGroup, "recv", lambda *args: self._note_exchange("recv {}<-{}", *args))
            feature.patch(dist.Work, "wait", self._begin_wait, self._end_wait)

    def publish_dump_paths(self, rank: int) -> None:
        with self._feature:
            self._core.recorder.state.publish("dumps", os.fsencode("\n".join(_paths_on_timeout(rank))))

    def note_gpu(self) -> None:
        """Note the training thread's GPU. Without it, another thread's dump would start a context on GPU 0."""
        cuda = self._core.torch.cuda
        if not self._core.recorder.device.on and cuda.is_initialized():
            self._gpu = cuda.current_device()

    def publish_dump(self, failed: bool = False) -> None:
        """Write a dump for the launcher, in a stall or after a failed wait, unless nothing has moved since the last."""
        recorder, dist = self._core.recorder, self._core.torch.distributed
        if not (self._feature.on and recorder.state.prefix and dist.is_available() and dist.is_initialized()):
            return
        with self._feature, recorder.device.outside_capture() as is_outside:
            if not is_outside:
                return
            now = recorder.now()
            progress = recorder.state.words[_state.PROGRESS], self._dump(entries=False, stacks=False, only_active=False)
            if progress == self._published:
                return
            self._published = progress
            size = _first_set(_SIZE)
            is_huge = size.isdecimal() and int(size) > _MAX_WHOLE_RING
            with_stacks = not (is_huge or _first_set(_NATIVE_STACKS))
            dumps = [pickle.loads(dump) for dump in self._dump(entries=True, stacks=with_stacks, only_active=is_huge)]
            if dump := self._merge(dumps, self._failed if failed else self._awaited):
                recorder.state.words[_state.FLIGHT] = now
                recorder.state.publish("flight", pickle.dumps(dump, protocol=4))

    def _dump(self, entries: bool, stacks: bool, only_active: bool) -> list[bytes]:
        """The pickled dumps of NCCL's recorder and then gloo's, as far as this release has them."""
        torch = self._core.torch
        native = torch._C._distributed_c10d
        dumps = []
        gpu = self._core.recorder.device.index() if self._core.recorder.device.on else self._gpu
        # Before 2.4 the format was another, and the function took no arguments.
        if gpu is not None and hasattr(native, "_dump_nccl_trace") and torch.__version__ >= "2.4":
            with torch.cuda.device(gpu):
                dumps.append(native._dump_nccl_trace(entries, stacks, only_active))
        if hasattr(native, "_dump_fr_trace"):
            dumps.append(native._dump_fr_trace(entries, stacks, only_active))
        return dumps

    def _merge(self, dumps: list[dict[str, Any]], exchange: _Exchange | None) -> dict[str, Any] | None:
        entries: list[dict[str, Any]] = []
        statuses = {}
        for offset, dump in zip((0, _GLOO_IDS), dumps, strict=False):
            entries += ({**entry, "pg_id": entry["pg_id"] + offset} for entry in dump.get("entries", ())[-_ENTRIES:])
            statuses.update({str(int(key) + offset): status for key, status in dump.get("pg_status", {}).items()})
        if not entries and not statuses and not exchange:
            return None
        entries.sort(key=lambda entry: entry["time_created_ns"])
        world = self._core.torch.distributed.distributed_c10d._world
        groups = {name: group for group, name in world.pg_names.copy().items()}
        if exchange and exchange.group in groups:
            entries.append(self._entry_of(exchange, groups[exchange.group], entries))
        configs = {name: {"ranks": str(list(world.pg_group_ranks.get(group, ())))} for name, group in groups.items()}
        return {"version": "2.10", "pg_config": configs, "pg_status": statuses, "entries": entries}

    def _entry_of(self, exchange: _Exchange, group: Any, entries: list[dict[str, Any]]) -> dict[str, Any]:
        def is_of_group(entry: dict[str, Any]) -> bool:
            return bool(entry["process_group"][0] == exchange.group and entry["profiling_name"].startswith("gloo:"))

        last = next(filter(is_of_group, reversed(entries)), {"pg_id": 2 * _GLOO_IDS, "collective_seq_id": 0})
        frames = self._core.training_frames()
        return {
            "pg_id": last["pg_id"],
            "process_group": (exchange.group, getattr(group, "group_desc", "")),
            "collective_seq_id": last["collective_seq_id"],
            "profiling_name": f"gloo:{exchange.name}",
            "time_created_ns": self._core.recorder.state.words[_state.PROGRESS],
            "input_sizes": [exchange.shape],
            "input_dtypes": [exchange.dtype],
            "frames": [
                {"name": f.f_code.co_name, "filename": f.f_code.co_filename, "line": f.f_lineno} for f in frames
            ],
        }

    def _note_exchange(self, name: str, work: Any, args: tuple[Any, ...]) -> None:
        if len(args) >= 3 and work is not None and args[1][0].is_cpu:
            group, (tensor, *_), peer = args[:3]
            dtype = str(tensor.dtype).removeprefix("torch.")
            self._exchanges[work] = _Exchange(group.group_name, name.format(group.rank(), peer), [*tensor.shape], dtype)

    def _begin_wait(self, work: object, /, *_: object, **__: object) -> _Exchange | None:
        if not self._exchanges or not self._core.acts_for_training_thread():
            return None
        self._awaited = self._exchanges.get(work)
        return self._awaited

    def _end_wait(self, exchange: _Exchange) -> None:
        self._awaited = None
        self._failed = exchange if raised() else None
