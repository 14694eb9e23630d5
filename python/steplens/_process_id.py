"""Has the job's own OpenTelemetry SDK say which process it is in.

The SDK's `process` detector would do that too, but up to version 1.43 it also sends the command line.
"""

from __future__ import annotations

import functools
import os
from typing import Any


def attach(resources: Any) -> None:
    """The SDK calls this function for each new resource, and its newer versions again after a fork."""
    aggregate = getattr(resources, "get_aggregated_resources", None)
    if aggregate is None:
        return

    @functools.wraps(aggregate)
    def with_process_id(*args: Any, **kwargs: Any) -> Any:
        return resources.Resource({"process.pid": os.getpid()}).merge(aggregate(*args, **kwargs))

    resources.get_aggregated_resources = with_process_id
