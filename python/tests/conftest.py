"""Most tests run the hook in this process and read its queue. The rest run a job, and receive what it sends."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import steplens

ROOT = Path(__file__).parent.parent


@pytest.fixture
def hook():
    """The hook of this process, as new, with no thread to empty its queue."""
    import torch

    torch.set_num_threads(1)
    steplens.install()
    from steplens._hook import current, turn_on

    current.reset()
    turn_on(torch, 0)
    current.recorder.set_training_thread()
    current.recorder.started = True
    yield current
    current.reset()


@pytest.fixture
def spans(hook):
    """Ends the process as far as the hook knows, and returns its spans in the order of their starts."""

    def finish(*leave_out):
        hook.steps.end_process()
        kept = [
            span for span in hook.recorder.queue if span.name not in ("gc", "startup", "data_load.epoch", *leave_out)
        ]
        return sorted(kept, key=lambda span: (span.start, -span.end))

    return finish


@pytest.fixture
def receiver():
    # Imported here, so that the checks of a GPU need no OpenTelemetry.
    from receiver import Receiver

    with Receiver() as running:
        yield running


@pytest.fixture(scope="session")
def boot_folder(tmp_path_factory):
    """The folder that the launcher puts on PYTHONPATH."""
    folder = tmp_path_factory.mktemp("boot")
    shutil.copytree(ROOT / "steplens", folder / "steplens")
    shutil.copy(ROOT / "boot" / "sitecustomize.py", folder)
    return folder


@pytest.fixture
def job(tmp_path, receiver, boot_folder):
    """Runs a script, by default under the hook."""

    def run(script, hooked=True, path=(), wait=True, **variables):
        (tmp_path / "job.py").write_text(textwrap.dedent(script))
        env = {key: value for key, value in os.environ.items() if not key.startswith(("OTEL_", "NEMO_LENS_"))}
        env.update(OMP_NUM_THREADS="1", OTEL_EXPORTER_OTLP_ENDPOINT=receiver.url)
        env.update(variables, PYTHONPATH=os.pathsep.join(map(str, [*[boot_folder] * hooked, *path])))
        options = {"env": env, "cwd": tmp_path, "text": True, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        if not wait:
            return subprocess.Popen([sys.executable, "job.py"], stdin=subprocess.PIPE, **options)
        return subprocess.run([sys.executable, "job.py"], timeout=300, check=False, **options)

    return run
