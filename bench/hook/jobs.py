"""Runs live jobs, to check what findings predict and how much room samples take.

    python bench/hook/jobs.py

It needs torch and bin/steplens, and a quiet machine. It exits with 1 if a target is missed.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
JOBS = ROOT / "e2e" / "testdata" / "run"
MAX_ERROR = 0.1
MAX_GROWTH = 2.0

# A shape of loops.py, its ranks, and the finding that it must give.
FAULTS = [
    ("gil", 1, "slow_code"),
    ("child", 1, "slow_code"),
    ("helpers", 1, "slow_code"),
    ("garbage", 1, "slow_code"),
    ("generator", 1, "input_bound"),
    ("epoch-start", 1, "input_bound"),
    ("recompiling", 1, "recompiling"),
    ("evaluation", 2, "evaluation"),
    ("leak", 1, "memory_growth"),
    ("diverged", 1, "diverged"),
]


def steplens(*arguments: object, **variables: str) -> str:
    command = [str(ROOT / "bin" / "steplens"), *map(str, arguments)]
    env = {**os.environ, "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", **variables}
    return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout


def run(data: Path, ranks: int, *job: object, **variables: str) -> Any:
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    launcher = [*torchrun, f"--nproc-per-node={ranks}"] if ranks > 1 else []
    steplens("run", "--data", data, "--", sys.executable, *launcher, *job, **variables)
    return json.loads(steplens("report", "--json", "--data", data))["runs"][0]


def check_predictions(scratch: Path) -> bool:
    print(f"{'fault':12} {'finding':14} {'predicted':>10} {'mended':>9} {'error':>7}")
    errors = []
    for shape, ranks, kind in FAULTS:
        report = run(scratch / shape, ranks, JOBS / "loops.py", shape, STEPS="80")
        predicted = next(f["step_seconds_without"] for f in report["findings"] if f["kind"] == kind)
        data = scratch / f"{shape}-mended"
        run(data, ranks, JOBS / "loops.py", shape, "--mended", STEPS="80")
        query = "SELECT avg(duration_seconds) FROM steps WHERE step > 0"
        mended = float(steplens("sql", "--data", data, "--format", "csv", query).split()[-1])
        errors.append(predicted / mended - 1)
        print(
            f"{shape:12} {kind:14} {predicted:9.4f}s {mended:8.4f}s {errors[-1]:+7.1%}", flush=True
        )
    return max(map(abs, errors)) <= MAX_ERROR


def stored_bytes(data: Path, lines: list[str]) -> int:
    """The size of a data folder that holds some OTLP requests."""
    file = data.with_suffix(".jsonl")
    file.write_text("".join(line + "\n" for line in lines))
    steplens("import", "--data", data, file)
    return sum(path.stat().st_size for path in data.rglob("*") if path.is_file())


def without_samples(line: str) -> str:
    request = json.loads(line)
    for resource in request.get("resourceLogs", ()):
        for scope in resource["scopeLogs"]:
            kept = [
                log for log in scope["logRecords"] if log.get("eventName") != "steplens.samples"
            ]
            scope["logRecords"] = kept
    return json.dumps(request)


def check_sizes(scratch: Path) -> bool:
    print(f"\n{'bytes on disk':27} {'with samples':>12} {'without':>9} {'ratio':>6}")
    ratios = []
    for name, job, steps in (
        ("a loop, 40 steps", ["loops.py", "none"], "40"),
        ("a loop, 2,000 steps", ["loops.py", "none"], "2000"),
        ("the Trainer, 20 steps", ["frameworks.py", "trainer"], "20"),
    ):
        data = scratch / f"size-{len(ratios)}"
        report = run(data, 1, JOBS / job[0], job[1], STEPS=steps)
        lines = steplens("export", "--data", data, report["id"]).splitlines()
        whole = stored_bytes(scratch / f"whole-{len(ratios)}", lines)
        bare = stored_bytes(scratch / f"bare-{len(ratios)}", list(map(without_samples, lines)))
        ratios.append(whole / bare)
        print(f"{name:27} {whole:12,} {bare:9,} {ratios[-1]:6.2f}", flush=True)
    return max(ratios) <= MAX_GROWTH


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        return int(not all([check_predictions(Path(scratch)), check_sizes(Path(scratch))]))


if __name__ == "__main__":
    sys.exit(main())
