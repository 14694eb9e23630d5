"""Lets a job time its own parts, and prints their seconds as JSON at its exit."""

import atexit
import collections
import contextlib
import json
import os
import time

measured = collections.defaultdict(float)
atexit.register(
    lambda: (
        measured and os.environ.get("RANK", "0") == "0" and print("measured", json.dumps(measured))
    )
)


@contextlib.contextmanager
def timing(name):
    began = time.perf_counter()
    yield
    measured[name] += time.perf_counter() - began
