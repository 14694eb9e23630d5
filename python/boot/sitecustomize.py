"""Installs the steplens hook when Python starts, then runs the sitecustomize that this file hides.

`steplens run` puts this file and the package in one folder, first on PYTHONPATH.
Every Python in the job runs it, so it imports next to nothing.
"""

import os
import sys


def _add_process_id(resources: object) -> None:
    from steplens import _process_id

    _process_id.attach(resources)


def _install() -> None:
    # An older Python can only be a helper script: the job goes on without the hook there.
    if sys.hexversion < 0x030A0000:
        return
    try:
        import steplens

        steplens.install()
        steplens._imports.after_import("opentelemetry.sdk.resources", _add_process_id)
    except Exception as error:
        sys.stderr.write("steplens: the hook is off in this process: " + repr(error) + "\n")


def _run_hidden() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    places = [i for i, entry in enumerate(sys.path) if os.path.abspath(entry) == here]
    entries = [sys.path.pop(i) for i in reversed(places)]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)
        sys.path.extend(entries[:1])


_install()
_run_hidden()
