"""Counts the batches of the loader that the job trains from, so that a rank which ran out early can be named."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

# A job has a few loaders. One that makes them without end must not grow our tables.
_MAX_REMEMBERED = 256


@dataclass(slots=True)
class _Epoch:
    """One pass over a loader."""

    # Known only if the job itself asked: a sampler may draw random numbers to answer.
    length: int | None
    batches: int = 0
    stopped: bool = False
    is_trained_on: bool = False


class Loaders:
    def __init__(self) -> None:
        # The lengths are by the id of the loader's sampler, and the epochs by that of the iterator.
        self._lengths: dict[int, int] = {}
        self._epochs: dict[int, _Epoch] = {}
        self._fetched: _Epoch | None = None
        self._training: _Epoch | None = None
        self._epoch_count = self._total = 0

    def note_length(self, length: int, args: tuple[Any, ...]) -> None:
        if len(self._lengths) >= _MAX_REMEMBERED:
            self._lengths.clear()
        self._lengths[id(args[0]._index_sampler)] = length

    def note_fetch(self, iterator: Any, is_first: bool, stopped: bool) -> None:
        if is_first:
            if len(self._epochs) >= _MAX_REMEMBERED:
                self._epochs = {key: epoch for key, epoch in self._epochs.items() if epoch is self._training}
            self._epochs[id(iterator)] = _Epoch(self._lengths.get(id(iterator._index_sampler)))
        if (epoch := self._epochs.get(id(iterator))) is None:
            return
        if stopped:
            epoch.stopped = True
        else:
            epoch.batches += 1
            self._total += epoch.is_trained_on
            self._fetched = epoch

    def note_backward(self) -> None:
        """Whichever loader gave the last batch is the one that the job trains from."""
        self._training = epoch = self._fetched
        if epoch and not epoch.is_trained_on:
            epoch.is_trained_on = True
            self._epoch_count = self._epoch_count + 1
            self._total = self._total + epoch.batches

    def attributes(self) -> dict[str, object]:
        if (epoch := self._training) is None:
            return {}
        return {
            "steplens.loader.length": epoch.batches if epoch.stopped else max(epoch.batches, epoch.length or 0),
            "steplens.loader.epoch": self._epoch_count,
            "steplens.loader.batches": epoch.batches,
            "steplens.loader.total_batches": self._total,
            "steplens.loader.ended": epoch.stopped or epoch.batches == epoch.length,
        }
