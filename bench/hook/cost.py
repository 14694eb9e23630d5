"""What the Python hook costs, beside nemo-lens, in one run.

    python bench/hook/cost.py

It needs torch, nemo-lens and the OpenTelemetry SDK, and exits with 1 if a target is missed.
Each side runs in a process of its own and exports over OTLP/HTTP to a receiver that discards.
Times are CPU times. For a span the sides take turns, and each figure is the median of its rounds.
Steps are paced at 100 ms for three minutes, so that the hook's threads wake as in a real job.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

STEP_SECONDS = 0.1
MAX_SHARE_OF_STEP = 0.01
MAX_RATIO_TO_LENS = 0.2
# Under the 2,048 that the SDK's batch processor holds, so that nemo-lens drops none.
SPANS = 2000
STEPS = 20
# Module calls in a step. A 7-billion-parameter Llama makes some 420.
MODULES = 500
# A model that takes 10 ms for a token has some 24 layers, of 13 modules each.
TOKEN_SECONDS, TOKEN_MODULES, TOKENS, TOKEN_ROUNDS = 0.01, 320, 100, 60
# Frames that a sample has to walk, beyond PyTorch's own: about as many as under the Trainer.
STACK_DEPTH = 30
# The sampler is at its fastest for the first 10 s, and at its usual rate from 40 s on.
STEP_ROUNDS, EARLY_ROUNDS, LATE_ROUNDS = 80, slice(1, 5), slice(21, None)

Round = Callable[[], int]


def span_round(side: str) -> tuple[Round, Callable[[], object]]:
    """A round of spans around nothing, and what sends them."""
    if side == "nemo-lens":
        from nemo.lens import NemoLensConfig, managed_span, setup_telemetry
        from opentelemetry import trace

        setup_telemetry(NemoLensConfig(enabled=True, span_groups="per_step", metrics_enabled=False))

        def lens_spans() -> int:
            for i in range(SPANS):
                with managed_span("step", "train.step", iteration=i):
                    pass
            return SPANS

        provider: Any = trace.get_tracer_provider()
        return lens_spans, provider.force_flush

    hook = install()
    steps = hook.steps
    # The wrappers that PyTorch's functions get, around functions that do nothing.
    feature, model = hook.feature("benchmark"), hook.torch.nn.Linear(1, 1)
    load = feature.around(int, steps.begin_load, hook.recorder.close)
    forward = feature.around(int, lambda: steps.begin_forward(model, True), steps.end_forward)
    backward = feature.around(int, steps.begin_backward, steps.end_backward)
    optimizer = feature.around(
        int, lambda: steps.begin_optimizer(model) or False, steps.end_optimizer
    )

    def hook_spans() -> int:
        for _ in range(SPANS // 5):
            load(), forward(), backward(), optimizer()
        return SPANS

    return hook_spans, lambda: hook.report_exit({}, final=False)


def block_round(side: str) -> tuple[Round, Callable[[], object]]:
    """A round of blocks that the job names itself, with steplens on or off."""
    import torch  # noqa: F401

    sys.path.insert(0, str(Path(__file__).parents[2] / "python"))
    import steplens

    hook = install() if side == "on" else None

    def blocks() -> int:
        for _ in range(SPANS):
            with steplens.span("augment"):
                pass
        return SPANS

    return blocks, lambda: hook and hook.report_exit({}, final=False)


def step_round(side: str) -> tuple[Round, Callable[[], object]]:
    """A round of real DDP steps, with many modules and so little arithmetic that the hook shows."""
    import torch
    import torch.distributed as dist

    if side == "hook":
        install()
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    layers = torch.nn.Sequential(
        torch.nn.Linear(2, 2), *(torch.nn.Identity() for _ in range(MODULES - 3))
    )
    layers.register_forward_pre_hook(lambda *_: sleep_at_depth(STACK_DEPTH))
    model = torch.nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batches = iter(torch.utils.data.DataLoader(torch.ones(100_000, 2)))

    def steps() -> int:
        for _ in range(STEPS):
            model(next(batches)).sum().backward()
            optimizer.step()
        return STEPS

    # The hook's own threads send, and sample.
    return steps, lambda: None


def token_round(side: str) -> tuple[Round, Callable[[], object]]:
    """A round of a hand-written RL loop, whose every token the hook looks at. TRL's cost less."""
    import torch

    if side == "hook":
        install()
    # Its layers are called as modules are, and do nothing.
    model = torch.nn.Sequential(
        torch.nn.Embedding(2, 2), *(torch.nn.Identity() for _ in range(TOKEN_MODULES - 2))
    )
    model.register_forward_pre_hook(lambda *_: sleep_at_depth(STACK_DEPTH, TOKEN_SECONDS))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    prompt = torch.ones(4, 8, dtype=torch.long)
    token = prompt[:, :1]

    def tokens() -> int:
        with torch.no_grad():
            for batch in (prompt, *[token] * (TOKENS - 1)):
                model(batch)
        model(prompt).sum().backward()
        optimizer.step()
        return TOKENS

    return tokens, lambda: None


def sleep_at_depth(frames: int, seconds: float = STEP_SECONDS) -> None:
    return sleep_at_depth(frames - 1, seconds) if frames else time.sleep(seconds)


def install() -> Any:
    import torch  # noqa: F401

    sys.path.insert(0, str(Path(__file__).parents[2] / "python"))
    import steplens
    from steplens import _hook

    steplens.install()
    return _hook.current


def serve_rounds(kind: str, side: str) -> None:
    """Run a round for each line of input, and answer with microseconds for a span or step."""
    kinds = {"span": span_round, "block": block_round, "step": step_round, "token": token_round}
    work, send = kinds[kind](side)
    for _ in sys.stdin:
        caller, total = time.thread_time(), time.process_time()
        count = work()
        caller = time.thread_time() - caller
        send()
        total = time.process_time() - total
        print(json.dumps([caller / count * 1e6, total / count * 1e6]), flush=True)


class Discard(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def compare(kind: str, sides: list[str], rounds: int, endpoint: str) -> list[list[list[float]]]:
    """Each side's rounds, as microseconds in the calling thread and in the whole process."""
    env = {
        **os.environ,
        "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
    }
    options: dict[str, Any] = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "text": True,
        "bufsize": 1,
    }
    workers: list[Any] = [
        subprocess.Popen(
            [sys.executable, __file__, "--serve", kind, side],
            env=env | {"OMP_NUM_THREADS": "1"},
            **options,
        )
        for side in sides
    ]
    results: list[list[list[float]]] = [[] for _ in sides]
    # Steps mostly sleep, and a sampler must not run on between rounds, so they run side by side.
    groups = [range(len(sides))] if kind != "span" else [range(i, i + 1) for i in range(len(sides))]
    for _ in range(rounds + 1):
        for group in groups:
            for i in group:
                workers[i].stdin.write("\n")
            for i in group:
                results[i].append(json.loads(workers[i].stdout.readline()))
    for worker in workers:
        worker.communicate()
    return results


def medians(rounds: list[list[float]]) -> list[float]:
    return [statistics.median(figures) for figures in zip(*rounds, strict=True)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve_rounds(*args.serve)
        return 0

    server = ThreadingHTTPServer(("127.0.0.1", 0), Discard)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    spans = compare("span", ["hook", "nemo-lens"], args.rounds, endpoint)
    hook, lens = (medians(rounds[1:]) for rounds in spans)
    blocks = compare("block", ["on", "off"], args.rounds, endpoint)
    on, off = (medians(rounds[1:])[0] for rounds in blocks)
    print(
        f"a block, µs of CPU in the caller: {on:.2f} on, {off:.2f} off, and nemo-lens {lens[0]:.2f}"
    )
    steps = compare("step", ["hook", "plain"], STEP_ROUNDS, endpoint)
    tokens = compare("token", ["hook", "plain"], TOKEN_ROUNDS, endpoint)

    ratios = [hook[0] / lens[0], hook[1] / lens[1]]
    print(f"{'a span, µs of CPU':28} {'hook':>9} {'nemo-lens':>10} {'ratio':>7}   target")
    for name, ours, theirs, ratio in zip(
        ("in the caller", "with its export"), hook, lens, ratios, strict=True
    ):
        print(f"  {name:26} {ours:9.2f} {theirs:10.2f} {ratio:7.3f}   at most {MAX_RATIO_TO_LENS}")
    print(f"{'a step, µs of CPU':28} {'hook':>9} {'no hook':>10} {'added':>7}")
    shares = []
    for label, chosen in (("in the first seconds", EARLY_ROUNDS), ("from 40 s on", LATE_ROUNDS)):
        # Means, since only some rounds send a window of samples.
        hooked, plain = (statistics.mean(r[1] for r in rounds[chosen]) for rounds in steps)
        share = (hooked - plain) / 1e6 / STEP_SECONDS
        shares.append(share)
        target = f"under {MAX_SHARE_OF_STEP:.0%} of 100 ms"
        print(f"  {label:26} {hooked:9.0f} {plain:10.0f} {share:7.2%}   {target}")
    hooked, plain = (statistics.mean(r[1] for r in rounds[2:]) for rounds in tokens)
    share = (hooked - plain) / 1e6 / TOKEN_SECONDS
    shares.append(share)
    print(f"{'a token, µs of CPU':28} {hooked:9.0f} {plain:10.0f} {share:7.2%}   under 1% of 10 ms")
    return int(max(ratios) > MAX_RATIO_TO_LENS or max(shares) >= MAX_SHARE_OF_STEP)


if __name__ == "__main__":
    sys.exit(main())
