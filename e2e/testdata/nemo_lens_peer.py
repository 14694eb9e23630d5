"""The Python side of a job that is partly written in Go, on real nemo-lens.

Standard input is a context as bytes. Standard output is JSON: the context of a
span started below it, and the ranks that the strategy "sampled" chooses.
"""

import json
import sys

from nemo.lens import NemoLensConfig, managed_span, setup_telemetry
from nemo.lens.contrib.nccl import extract_nccl_context, serialize_context
from nemo.lens.strategies import get_export_strategy
from opentelemetry import baggage, context

RANKS = 4096


def sampled_ranks(rate: float) -> list[int]:
    config = NemoLensConfig(export_sample_rate=rate)
    strategy = get_export_strategy("sampled")
    return [rank for rank in range(RANKS) if strategy(config, rank, RANKS)]


def main() -> None:
    handle = setup_telemetry(NemoLensConfig.from_env())
    context.attach(extract_nccl_context(sys.stdin.buffer.read()))
    context.attach(baggage.set_baggage("reply", f"{baggage.get_baggage('greeting')}!"))
    with managed_span("job", "python"):
        carried = serialize_context().decode()
    handle.shutdown()
    sampled = {rate: sampled_ranks(float(rate)) for rate in sys.argv[1:]}
    json.dump({"context": carried, "sampled": sampled}, sys.stdout)


if __name__ == "__main__":
    main()
