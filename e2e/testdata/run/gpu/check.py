"""Runs the jobs in this folder under steplens, and checks each report.

It also holds the live idle share against the profiler's, measures the hook's cost, and keeps
every run. python/check-gpu.sh starts it.
"""

import argparse
import fnmatch
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
MAX_IDLE_ERROR = 0.05
# The hook's cost, as a share of a step.
MAX_COST = 0.01
COST_ROUNDS = 3
PROFILE, KILL = ("--profile",), ("--kill-on-hang", "15s")

# For each case, the launcher's flags and the expected findings, which may have more fields.
JOBS = {
    "healthy": ((), []),
    "loss-item": ((), []),
    "compiled": ((), []),
    "hidden-loader": ((), []),
    "exposed-loader": ((), [{"kind": "input_bound"}]),
    "slow-workers": ((), [{"kind": "input_bound"}]),
    "resnet-few-workers": ((), [{"kind": "input_bound"}]),
    "resnet-many-workers": ((), []),
    "own-loader": ((), [{"kind": "slow_code"}]),
    "slow-logging": ((), [{"kind": "slow_code", "function": "log_to_dashboard"}]),
    "empty-cache": ((), [{"kind": "slow_code", "function": "lm_steps"}]),
    "small-batch": (PROFILE, [{"kind": "host_bound", "cause": "launches"}]),
    "per-tensor-sync": (PROFILE, [{"kind": "host_bound", "cause": "syncs"}]),
    "small-batch-graphs": ((), []),
    "fp32": (PROFILE, [{"kind": "precision"}]),
    "recompile": ((), [{"kind": "recompiling"}]),
    "leak": ((), [{"kind": "crash"}, {"kind": "memory_growth", "cause": "gpu"}]),
    "checkpoint": ((), [{"kind": "checkpoint"}]),
    "neighbour": ((), [{"kind": "slowdown", "cause": "shared_gpu"}]),
}
FAULTS_OF_RANKS = {
    "healthy": ((), []),
    "healthy-no-sync": ((), []),
    "slow-gpu": ((), [{"kind": "straggler", "ranks": [2]}]),
    "slow-gpu-no-sync": ((), [{"kind": "straggler", "ranks": [2]}]),
    "slow-host": ((), [{"kind": "straggler", "ranks": [1], "function": "<module>"}]),
    "hang": (KILL, [{"kind": "hang", "ranks": [3]}]),
    "gpu-hang": (KILL, [{"kind": "hang", "ranks": [3], "function": None}]),
}
FRAMEWORK_STEPS = {"trainer": 50, "lightning": 60, "lora": 50}
# Their steps are all alike, so the profiler's few stand for the run. The stand-in has them too.
STEADY = ["healthy", "loss-item", "hidden-loader", "exposed-loader", "own-loader", "slow-logging"]
STEADY += ["small-batch", "per-tensor-sync", "fp32"]

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("steplens")
parser.add_argument("folder", type=Path, help="where the runs are kept")
parser.add_argument("--only", default="*", help="a pattern for the checks' names")
parser.add_argument("--stand-in", action="store_true", help="try this script without a GPU")
args = parser.parse_args()
jobs = [sys.executable, HERE / ("standin_jobs.py" if args.stand_in else "jobs.py")]
quiet = {"HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1", "PYTHONDONTWRITEBYTECODE": "1"}


def call(*command):
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | quiet)


def measured(done):
    found = re.search(r"^MEASURED (\{.*)$", done.stdout, re.MULTILINE)
    if not found:
        raise RuntimeError(f"the job measured nothing: {done.stderr[-500:]}")
    return json.loads(found[1])


def launch(name, flags, command):
    """Returns the job's process and the report, and keeps its output and its telemetry."""
    kept = args.folder / name
    kept.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as data:
        done = call(args.steplens, "run", "--data", data, *flags, "--", *command)
        (kept / "output.txt").write_text(done.stdout + done.stderr)
        report = call(args.steplens, "report", "--json", "--data", data)
        if report.returncode:
            raise RuntimeError(f"no report: {done.stderr[-500:]}")
        run = json.loads(report.stdout)["runs"][0]
        call(args.steplens, "export", "--data", data, "-o", kept / "otlp.jsonl", run["id"])
    return done, run


def faults_of(done, run, expected):
    found = [{k: f.get(k) for k in ("kind", "cause", "ranks", "function")} for f in run["findings"]]
    faults = [f"no {d}" for d in expected if not any(d.items() <= f.items() for f in found)]
    faults += [f"also {f}" for f in found if all(d["kind"] != f["kind"] for d in expected)]
    return faults + re.findall(r"^steplens: (.* is off in process .*)$", done.stderr, re.MULTILINE)


def check_job(case):
    flags, expected = JOBS[case]
    done, run = launch(case, flags, [*jobs, case])
    faults = faults_of(done, run, expected)
    if case == "small-batch-graphs" and run["training"]["steps"] < 200:
        faults.append(f"only {run['training']['steps']} steps")
    if case not in STEADY:
        return faults, ""
    kept = args.folder / case
    profiled = ("--truth", kept / "truth.jsonl", "--profile", kept / "trace.json.gz")
    truth = measured(done if args.stand_in else call(*jobs, case, *profiled))
    # The kernels take as long in every run, but a host's speed differs from one run to the next.
    step = run["training"]["step_seconds"]["p50"] if flags else measured(done)["step_seconds"]
    idle = max(1 - truth["gpu_busy_seconds"] / step, 0)
    live = run["training"].get("gpu", {}).get("idle")
    if live is None:
        return [*faults, "no idle share"], ""
    if abs(live - idle) > MAX_IDLE_ERROR:
        faults.append("the idle shares differ")
    return faults, f"idle {live:.1%} live, and {idle:.1%} by the kernels"


def check_ranks(style, fault):
    flags, expected = FAULTS_OF_RANKS[fault]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    name = f"{style}-{fault}"
    return faults_of(*launch(name, flags, [*torchrun, HERE / "ranks.py", name]), expected), ""


def check_framework(case):
    done, run = launch(case, (), [sys.executable, HERE / "frameworks.py", case])
    steps = run["training"]["steps"]
    faults = faults_of(done, run, [])
    if steps != FRAMEWORK_STEPS[case]:
        faults.append(f"{steps} steps")
    return faults, ""


def check_cost(case, max_share):
    """A job bound by its GPU hides the hook, and one bound by its host shows all of it."""
    plain, hooked = [], []
    for _ in range(COST_ROUNDS):
        plain.append(measured(call(*jobs, case))["step_seconds"])
        hooked.append(measured(launch(f"cost-{case}", (), [*jobs, case])[0])["step_seconds"])
    step = statistics.median(plain)
    added = statistics.median(hooked) - step
    figures = f"{added * 1e6:.0f} µs, {added / step:.2%} of a step of {step * 1e3:.1f} ms"
    return ["too costly"] if added > max_share * step else [], figures


def checks():
    for case in JOBS:
        if not args.stand_in or case in (*STEADY, "leak"):
            yield case, check_job, (case,)
    if not args.stand_in:
        for style in ("ddp", "fsdp2", "tp"):
            yield from ((f"{style}-{f}", check_ranks, (style, f)) for f in FAULTS_OF_RANKS)
        yield from ((case, check_framework, (case,)) for case in FRAMEWORK_STEPS)
        yield "cost-long-step", check_cost, ("loss-item", MAX_COST)
        yield "cost-short-step", check_cost, ("small-batch", 10 * MAX_COST)


def main():
    results = []
    for name, check, arguments in checks():
        if fnmatch.fnmatch(name, args.only):
            try:
                faults, figures = check(*arguments)
            except (RuntimeError, KeyError) as error:
                faults, figures = [repr(error)], ""
            results.append(not faults)
            print(
                f"{'WRONG' if faults else 'right'}  {name:24}{figures}",
                *faults,
                sep="  ",
                flush=True,
            )
    print(f"{sum(results)} of {len(results)} are right. The runs are in {args.folder}.")
    return not (results and all(results))


sys.exit(main())
