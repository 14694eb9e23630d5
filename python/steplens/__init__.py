"""Times the steps of an unmodified PyTorch job, and sends them to steplens as OTLP."""

from ._imports import after_import

__all__ = ["install"]

_installed = False


def install() -> None:
    """Start timing this process, now if it has imported torch and otherwise once it does.

    Call it before the job builds its model and process group. It never raises, and further
    calls do nothing, so it is safe under `steplens run`, which has called it already.
    """
    global _installed
    if not _installed:
        _installed = True
        after_import("torch", _attach)


def _attach(torch: object) -> None:
    from ._hook import attach

    attach(torch)
