"""Hands the launcher this rank's last collectives when it stalls, from PyTorch's flight recorder.

What the launcher gets is a dump in PyTorch's own format, with what gloo leaves out: the ranks of
each process group, and the send or receive that the rank waits in.
"""

from __future__ import annotations

import os
import pickle
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _settings, _state
from ._parts import raised

if TYPE_CHECKING:
    from ._hook import Hook

# PyTorch's own, in the releases that record unasked.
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


def _chosen(names: tuple[str, ...]) -> str:
    return next((os.environ[name] for name in names if os.environ.get(name)), "")


def turn_on(has_new_names: bool) -> None:
    """For the last moment before PyTorch reads these, so that a job which sets them in its own code has chosen too."""
    if _settings.launcher_folder() and not _chosen(_SIZE):
        os.environ[_SIZE[0 if has_new_names else 1]] = str(_ENTRIES)
        os.environ.setdefault("TORCH_NCCL_DUMP_ON_TIMEOUT", "1")


def _paths_on_timeout(rank: int) -> list[str]:
    """Where NCCL's watchdog may write its own dump, in one release or another."""
    if prefix := _chosen(_PATH):
        return [os.path.abspath(f"{prefix}{rank}")]
    caches = {os.environ.get("XDG_CACHE_HOME"), os.path.expanduser("~/.cache")}
    folders = [*(f"{cache}/torch" for cache in caches if cache), "/tmp"]
    return [f"{folder}/{name}_trace_rank_{rank}" for folder in folders for name in ("comm_lib", "nccl")]


class Flight:
    def __init__(self, hook: Hook) -> None:
        self._hook = hook
        self._part = hook.part("reading of the flight recorder")
        self._exchanges: weakref.WeakKeyDictionary[Any, _Exchange] = weakref.WeakKeyDictionary()
        self._awaited: _Exchange | None = None
        self._failed: _Exchange | None = None
        self._gpu: int | None = None
        # What was last handed over: in which stall, and how far each group had got.
        self._handed: tuple[int, list[bytes]] | None = None

    def attach(self, dist: Any) -> None:
        with self._hook.part("watching of sends and receives") as part:
            part.watch(dist.ProcessGroup, "send", lambda *args: self._note_exchange("send {}->{}", *args))
            part.watch(dist.ProcessGroup, "recv", lambda *args: self._note_exchange("recv {}<-{}", *args))
            part.patch(dist.Work, "wait", self._begin_wait, self._end_wait)

    def joined(self, rank: int) -> None:
        with self._part:
            self._hook.recorder.state.describe("dumps", os.fsencode("\n".join(_paths_on_timeout(rank))))

    def note_gpu(self) -> None:
        """From the training thread. Asking NCCL's recorder from another would start a context on GPU 0."""
        cuda = self._hook.torch.cuda
        if not self._hook.recorder.device.on and cuda.is_initialized():
            self._gpu = cuda.current_device()

    def hand_over(self, failed: bool = False) -> None:
        """In a stall, or when a wait has failed. It does nothing while neither the job nor any collective has moved."""
        recorder, dist = self._hook.recorder, self._hook.torch.distributed
        if not (self._part.on and recorder.state.prefix and dist.is_available() and dist.is_initialized()):
            return
        with self._part, recorder.device.outside_capture() as is_outside:
            if not is_outside:
                return
            now = recorder.now()
            moment = recorder.state.words[_state.PROGRESS], self._dump(False, False, False)
            if moment == self._handed:
                return
            self._handed = moment
            size = _chosen(_SIZE)
            is_huge = size.isdecimal() and int(size) > _MAX_WHOLE_RING
            dumps = [pickle.loads(dump) for dump in self._dump(True, not (is_huge or _chosen(_NATIVE_STACKS)), is_huge)]
            if dump := self._complete(dumps, self._failed if failed else self._awaited):
                recorder.state.words[_state.FLIGHT] = now
                recorder.state.describe("flight", pickle.dumps(dump, protocol=4))

    def _dump(self, entries: bool, stacks: bool, only_active: bool) -> list[bytes]:
        """Gloo's recorder comes last. Releases differ in which they have."""
        torch = self._hook.torch
        native, dumps = torch._C._distributed_c10d, []
        gpu = self._hook.recorder.device.index() if self._hook.recorder.device.on else self._gpu
        # Before 2.4 the format was another, and the function took no arguments.
        if gpu is not None and hasattr(native, "_dump_nccl_trace") and torch.__version__ >= "2.4":
            with torch.cuda.device(gpu):
                dumps.append(native._dump_nccl_trace(entries, stacks, only_active))
        if hasattr(native, "_dump_fr_trace"):
            dumps.append(native._dump_fr_trace(entries, stacks, only_active))
        return dumps

    def _complete(self, dumps: list[dict[str, Any]], exchange: _Exchange | None) -> dict[str, Any] | None:
        entries: list[dict[str, Any]] = []
        statuses = {}
        for offset, dump in zip((0, _GLOO_IDS), dumps, strict=False):
            entries += ({**entry, "pg_id": entry["pg_id"] + offset} for entry in dump.get("entries", ())[-_ENTRIES:])
            statuses.update({str(int(key) + offset): status for key, status in dump.get("pg_status", {}).items()})
        if not entries and not statuses and not exchange:
            return None
        entries.sort(key=lambda entry: entry["time_created_ns"])
        world = self._hook.torch.distributed.distributed_c10d._world
        groups = {name: group for group, name in world.pg_names.copy().items()}
        if exchange and exchange.group in groups:
            entries.append(self._entry_of(exchange, groups[exchange.group], entries))
        configs = {name: {"ranks": str(list(world.pg_group_ranks.get(group, ())))} for name, group in groups.items()}
        return {"version": "2.10", "pg_config": configs, "pg_status": statuses, "entries": entries}

    def _entry_of(self, exchange: _Exchange, group: Any, entries: list[dict[str, Any]]) -> dict[str, Any]:
        def is_of_group(entry: dict[str, Any]) -> bool:
            return bool(entry["process_group"][0] == exchange.group and entry["profiling_name"].startswith("gloo:"))

        last = next(filter(is_of_group, reversed(entries)), {"pg_id": 2 * _GLOO_IDS, "collective_seq_id": 0})
        frames = self._hook.training_frames()
        return {
            "pg_id": last["pg_id"],
            "process_group": (exchange.group, getattr(group, "group_desc", "")),
            "collective_seq_id": last["collective_seq_id"],
            "profiling_name": f"gloo:{exchange.name}",
            "time_created_ns": self._hook.recorder.state.words[_state.PROGRESS],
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
        if not self._exchanges or not self._hook.acts_for_training_thread():
            return None
        self._awaited = self._exchanges.get(work)
        return self._awaited

    def _end_wait(self, exchange: _Exchange) -> None:
        self._awaited, self._failed = None, exchange if raised() else None
