"""Turns the hook on when torch is imported. Every process of a job loads this file, so it imports next to nothing."""

from time import monotonic_ns

from . import _imports

_installed = False
# When the job began, on the monotonic clock. Under `steplens run` that is when Python started.
_began = 0


def install() -> None:
    """Start timing this process, now if it has imported torch and otherwise once it does.

    Call it before the job builds its model and process group. It never raises, and further
    calls do nothing, so it is safe under `steplens run`, which has called it already.
    Outside `steplens run`, OTEL_SDK_DISABLED=true keeps it off.
    """
    global _installed, _began
    if not _installed:
        _installed = True
        _began = monotonic_ns()
        _imports.after_import("torch", _export)
        _imports.after_import("ray._private.function_manager", lambda module: _attach_ray("attach_executor", module))
        _imports.after_import("ray._private.worker", lambda module: _attach_ray("attach_waits", module))
        _imports.after_import("ray.actor", lambda module: _attach_ray("attach_calls", module))


def _attach_ray(name: str, module: object) -> None:
    from . import _settings

    # Only the launcher reaches Ray's workers, and takes spans from a process that has no PyTorch.
    if _settings.launcher_folder():
        from . import _ray

        getattr(_ray, name)(module)


def _export(torch: object) -> None:
    from . import _settings

    if not _settings.disabled():
        from . import _hook, _sender

        _sender.exporting = True
        _hook.turn_on(torch, monotonic_ns() - _began)
