"""Turns the hook on, and says for whom it is. Every process of a job loads this file, so it imports next to nothing."""

from time import monotonic_ns

from . import _imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ._blocks import Blocks
    from ._spool import Spool

# Whether spans are sent to a launcher or a server, and where those of a recording go. With neither, the hook is off.
exporting = False
spool: "Spool | None" = None
# Set while the hook is on.
blocks: "Blocks | None" = None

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
        _installed, _began = True, monotonic_ns()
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
    global exporting
    from . import _settings

    if not _settings.disabled():
        from ._hook import turn_on

        exporting = True
        turn_on(torch, monotonic_ns() - _began)
