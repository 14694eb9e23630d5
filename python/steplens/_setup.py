"""Tells steplens, once, how a process is set up: its place among the ranks, its frameworks' versions and its GPU.

None of that is known when the process sends its first span, so it is an event and not part of the resource.
"""

from __future__ import annotations

import os
import platform
import socket
import sys
from typing import Any

from . import _otlp
from ._features import Feature
from ._recorder import Recorder

# The packages whose versions are reported. Those of the adapters are added when those are loaded.
VERSIONED = {"torch", "peft", "ray"}


class Setup:
    def __init__(self, torch: Any, recorder: Recorder) -> None:
        self._torch = torch
        self._recorder = recorder
        self._feature = Feature("describing of the job's layout")
        self._attributes: dict[str, object] = {}
        self.tensor_size = 1
        self._sent = False
        # The collectives that each process group had begun when the second step did.
        self._counts: dict[str, int] | None = None
        self._world_in_backward = False

    def set_stage(self, stage: int, stages: int) -> None:
        if stages > 1:
            self._attributes.update({"dl.pipeline_parallel.rank": stage, "dl.pipeline_parallel.size": stages})

    def set_tensor_group(self, rank: int, size: int) -> None:
        if size > 1:
            self.tensor_size = size
            self._attributes.update({"dl.tensor_parallel.rank": rank, "dl.tensor_parallel.size": size})

    def set_separate_generators(self) -> None:
        """Say that an RL job's generators have GPUs of their own."""
        self._attributes["steplens.generators"] = "separate"

    def set_attribute(self, key: str, value: object) -> None:
        """Add an attribute to the event, which is sent after the second step."""
        self._attributes[key] = value

    def world_count(self) -> int:
        """The default group's collectives so far, in the one step in which they are watched, or else -1."""
        count = self._recorder.count_collectives
        return count() if self._counts is not None and count else -1

    def after_backward(self, world_count_before: int) -> None:
        self._world_in_backward = self._world_in_backward or self.world_count() != world_count_before

    def after_step(self) -> None:
        """Find the groups that the second step uses. The first also sets things up, over groups that do not train."""
        if not self._sent and self._feature.on:
            with self._feature:
                if self._counts is None:
                    self._counts = {name: count for name, (count, _) in self._groups().items()}
                else:
                    self._attributes["steplens.process_groups"] = self._used_groups(self._counts)
                    self.send()

    def send(self) -> None:
        if self._sent:
            return
        self._sent = True
        self._counts = None
        versions = {"python": platform.python_version()}
        for name in sorted(VERSIONED):
            if name in sys.modules:
                versions[name] = str(getattr(sys.modules[name], "__version__", ""))
        attributes = {**self._attributes, "steplens.versions": versions, "steplens.world": self._world()}
        self._recorder.events.append(_otlp.event("steplens.process.setup", self._recorder.now(), attributes))

    def _groups(self) -> dict[str, tuple[int, bool]]:
        """By name, each group's count of collectives, and whether it has all ranks."""
        dist = self._torch.distributed
        if not dist.is_available() or not dist.is_initialized():
            return {}
        return {
            name: (group._get_sequence_number_for_group(), group.size() == dist.get_world_size())
            for group, name in dist.distributed_c10d._world.pg_names.items()
            if group.size() > 1
        }

    def _used_groups(self, before: dict[str, int]) -> list[str]:
        """The groups with which this rank trains. Ranks that only share a barrier or their metrics are not peers."""
        used = {name: whole for name, (count, whole) in self._groups().items() if count != before.get(name, 0)}
        if self._world_in_backward or all(used.values()):
            return []
        return [name for name, whole in used.items() if not whole]

    def _world(self) -> str:
        """Tells this process's world from another that has the same ranks."""
        dist = self._torch.distributed
        if not dist.is_available() or not dist.is_initialized():
            # Ranks that the environment numbers may have found each other in some other way.
            return "" if "RANK" in os.environ else f"{socket.gethostname()}:{os.getpid()}"
        store = dist.distributed_c10d._get_default_store()
        while hasattr(store, "underlying_store"):
            store = store.underlying_store
        return str(getattr(store, "port", None) or getattr(store, "path", ""))
