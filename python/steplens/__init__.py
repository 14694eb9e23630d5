"""Times the steps of an unmodified PyTorch job, and sends them to steplens as OTLP."""

from time import monotonic_ns as _now

from . import _imports

__all__ = ["install"]

# On the monotonic clock. Under `steplens run` that is when Python started.
_installed_at = 0


def install() -> None:
    """Start timing this process, now if it has imported torch and otherwise once it does.

    Call it before the job builds its model and process group. It never raises, and further
    calls do nothing, so it is safe under `steplens run`, which has called it already.
    Outside `steplens run`, OTEL_SDK_DISABLED=true keeps it off.
    """
    global _installed_at
    if not _installed_at:
        _installed_at = _now()
        _imports.after_import("torch", _attach)
        _imports.after_import("ray._private.function_manager", lambda module: _attach_ray("attach_executor", module))
        _imports.after_import("ray._private.worker", lambda module: _attach_ray("attach_waits", module))
        _imports.after_import("ray.actor", lambda module: _attach_ray("attach_calls", module))


def _attach_ray(name: str, module: object) -> None:
    from . import _settings

    # Only the launcher reaches Ray's workers, and takes spans from a process that has no PyTorch.
    if _settings.launcher_folder():
        from . import _ray

        getattr(_ray, name)(module)


def _attach(torch: object) -> None:
    from . import _settings

    if not _settings.disabled():
        from ._hook import attach

        attach(torch, _now() - _installed_at)
