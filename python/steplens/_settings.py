"""Reads the environment: where to send, and who this process is."""

from __future__ import annotations

import os
import socket
import sys
from urllib.parse import unquote

# The launcher's own variables, which may change with any release.
_ENDPOINT = "_STEPLENS_ENDPOINT"
_KEY = "_STEPLENS_KEY"
_FOLDER = "_STEPLENS_FOLDER"
_PROFILE = "_STEPLENS_PROFILE"
_STALL_SECONDS = "_STEPLENS_STALL_SECONDS"

# The rank, the world's size and the local rank, as torchrun, Open MPI, MVAPICH, MPICH and Slurm name them.
# The first row whose rank is set is used.
_RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
)

# If this process is a Ray actor, role is its class, and worker its class with its name or the start of its id.
role = worker = ""


def _get(*names: str) -> str:
    return next((value for name in names if (value := os.environ.get(name, "").strip())), "")


def _number(name: str) -> int | None:
    text = _get(name)
    return int(text) if text.isdecimal() else None


def _pairs(text: str) -> dict[str, str]:
    pairs = (item.partition("=") for item in text.split(","))
    return {unquote(key.strip()): unquote(value.strip()) for key, equals, value in pairs if equals}


def _exporter_setting(signal: str, name: str) -> str:
    return _get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}", f"OTEL_EXPORTER_OTLP_{name}")


def disabled() -> bool:
    """Whether OTEL_SDK_DISABLED turns the hook off. It does not under the launcher, which was asked for the hook."""
    return _get("OTEL_SDK_DISABLED").lower() == "true" and not under_launcher()


def under_launcher() -> bool:
    return bool(_get(_ENDPOINT))


def launcher_folder() -> str | None:
    return _get(_FOLDER) or None


def is_rays_worker() -> bool:
    return sys.argv[0].endswith("ray/_private/workers/default_worker.py") if sys.argv else False


def wants_profile() -> bool:
    return bool(_get(_PROFILE) and launcher_folder())


def stall_seconds() -> float:
    """How long a span is open before it is reported, and between reports."""
    return float(_get(_STALL_SECONDS) or 10)


def attempt() -> int:
    """How often the job has been restarted, by Slurm or by torchrun."""
    return (_number("SLURM_RESTART_COUNT") or 0) * 100 + (_number("TORCHELASTIC_RESTART_COUNT") or 0)


def url(signal: str) -> str:
    """Where "traces" or "logs" go."""
    if own := _get(_ENDPOINT):
        return f"{own}/v1/{signal}"
    base = _get("OTEL_EXPORTER_OTLP_ENDPOINT") or "http://127.0.0.1:4318"
    return _get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT") or f"{base.rstrip('/')}/v1/{signal}"


def headers(signal: str) -> dict[str, str]:
    if under_launcher():
        return {"steplens-key": _get(_KEY)}
    return _pairs(_exporter_setting(signal, "HEADERS"))


def tls_files(signal: str) -> tuple[str | None, ...]:
    """The authorities to trust, the certificate to present, and its key."""
    return tuple(
        _exporter_setting(signal, name) or None for name in ("CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY")
    )


def job_exports_here() -> bool:
    """Whether the spans of the job's own OpenTelemetry SDK go where ours do."""
    own = _get(_ENDPOINT)
    if own and not _get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT").startswith(own):
        return False
    return any(f"opentelemetry.exporter.otlp.proto.{way}.trace_exporter" in sys.modules for way in ("grpc", "http"))


def script_name() -> str:
    return os.path.splitext(os.path.basename(sys.argv[0] if sys.argv else ""))[0]


def resource(rank: int | None = None, world_size: int | None = None) -> dict[str, object]:
    """This process's resource attributes. A rank from the process group beats the environment's."""
    names = next((names for names in _RANK_VARIABLES if _number(names[0]) is not None), None)
    found = (_number(names[0]), _number(names[1]), _number(names[2])) if names else (0, 1, None)
    if rank is not None:
        found = (rank, world_size, found[2] if rank == found[0] else None)
    script = script_name()
    attributes: dict[str, object] = {
        "service.name": role or (script if script.strip("-") else "python"),
        "steplens.role": role,
        "steplens.rollout.worker": worker,
        "host.name": socket.gethostname(),
        "slurm.job.id": _get("SLURM_JOB_ID"),
        **_pairs(_get("OTEL_RESOURCE_ATTRIBUTES")),
    }
    chosen = {
        "service.name": _get("OTEL_SERVICE_NAME"),
        "steplens.run.id": _get("STEPLENS_RUN_ID"),
        "nemo.run.id": _get("NEMO_LENS_RUN_ID"),
        "process.pid": os.getpid(),
        **dict(zip(("dl.rank", "dl.world_size", "dl.local_rank"), found, strict=True)),
    }
    attributes.update((key, value) for key, value in chosen.items() if value not in ("", None))
    return {key: value for key, value in attributes.items() if value != ""}
