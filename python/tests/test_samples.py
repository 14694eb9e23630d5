"""Which line a stack stands for, and what is sent of it."""

import gc
import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from steplens import _machine, _pass_code, _sampler
from steplens._stacks import Stacks, current_frame

LIBRARY = "/env/lib/python3.13/site-packages/"


def called_through(*frames):
    """The innermost of real frames, each given as "file:function", with a module named after the file."""

    def call():
        return sys._getframe(1)

    for spec in reversed(frames):
        file, name = spec.split(":")
        module = file.removeprefix(LIBRARY).removesuffix(".py").replace("/", ".")
        scope = {"__name__": module, "inner": call}
        body = "yield inner()" if name == "batches" else "return inner()"
        exec(compile(f"def {name}(self=None): {body}", file, "exec"), scope)
        call = _same.setdefault((spec, frames[: frames.index(spec)]), scope)[name]
        call.__globals__["inner"] = scope["inner"]
        if name == "batches":
            call = call().__next__
    return call()


# The same path gives the same code objects, as in a real job.
_same = {}

TRAINER = ("/job/train.py:main", LIBRARY + "transformers/trainer.py:train")
INSTALLED = (LIBRARY + "lab/cli.py:main", LIBRARY + "transformers/trainer.py:train")
PLAIN = ("/job/train.py:main",)
DDP = LIBRARY + "torch/nn/parallel/distributed.py:forward"


@pytest.mark.parametrize(
    ("loop", "beneath", "function", "activity"),
    [
        (PLAIN, ["/job/metrics.py:score", LIBRARY + "sklearn/metrics.py:f1"], "score", ""),
        (PLAIN, [LIBRARY + "wandb/run.py:log"], "main", ""),
        (PLAIN, ["/job/data.py:batches", "/job/data.py:read"], "read", "data"),
        (PLAIN, ["/job/model.py:forward", "/job/model.py:attend"], "attend", "forward"),
        (PLAIN, [LIBRARY + "torchmetrics/metric.py:forward", "/job/metrics.py:update"], "update", ""),
        (PLAIN, [LIBRARY + "torch/nn/functional.py:cross_entropy"], "main", "forward"),
        (PLAIN, [LIBRARY + "torch/nn/utils/clip_grad.py:clip"], "main", "optimizer"),
        (TRAINER, [LIBRARY + "transformers/callback.py:call_event", "/job/train.py:on_log"], "on_log", ""),
        (TRAINER, [LIBRARY + "transformers/callback.py:on_log", LIBRARY + "wandb/run.py:log"], "log", ""),
        (TRAINER, [LIBRARY + "transformers/trainer.py:count"], "count", ""),
        (TRAINER, [DDP, "/job/model.py:training_step", "/job/model.py:plot"], "plot", ""),
        (TRAINER, [DDP, "/job/model.py:forward"], "forward", "forward"),
        (TRAINER, [DDP], "forward", "forward"),
        (INSTALLED, [LIBRARY + "lab/hooks.py:upload", LIBRARY + "boto3/s3.py:put"], "upload", ""),
    ],
)
@pytest.mark.usefixtures("hook")
def test_the_line_is_the_innermost_of_the_jobs_own_beneath_its_loop(loop, beneath, function, activity):
    stacks = Stacks()
    # From one line, since this test's own frames are part of both stacks.
    for look, rest in ((stacks.note_loop, [LIBRARY + "torch/_tensor.py:backward"]), (stacks.walk, beneath)):
        stack = look(called_through(*loop, *rest))
    attribution = stacks.attribute(stack)
    assert (stack[attribution.place].code.co_name, attribution.activity) == (function, activity)


@pytest.mark.parametrize("scope", ["module", "function"])
@pytest.mark.parametrize(
    ("expression", "activity"),
    [
        ("np.dot(array + 1, probe)", ""),
        ("dot(array, probe)", ""),
        ("array @ probe", ""),
        ("print(tensor, (array + 1).dot(probe))", ""),
        ("torch.add(tensor * np.sqrt(2), probe)", "forward"),
        ("(np.sqrt(2) * tensor).add(probe)", "forward"),
        ("np.sqrt(tensor.add(probe))", "forward"),
        ("tensor.add(probe if array.size else array)", "forward"),
    ],
)
def test_native_code_before_a_backward_pass_is_the_loss_unless_it_is_numpys(
    hook, monkeypatch, scope, expression, activity
):
    def sample():
        """Samples the frame whose native call has come back to the probe."""
        frame = sys._getframe(2)
        monkeypatch.setattr(_sampler, "current_frame", lambda _: frame)
        hook.sampler.sample(1, 1, late=False)

    class Probe:
        def __array__(self, *_, **__):
            sample()
            return np.ones(2)

        @classmethod
        def __torch_function__(cls, *_, **__):
            sample()
            return 1.0

    monkeypatch.setattr(_machine, "is_running", lambda _: True)
    names = {"np": np, "dot": np.dot, "torch": torch, "probe": Probe(), "array": np.ones(2), "tensor": torch.ones(2)}
    if scope == "function":
        if sys.version_info < (3, 13):
            pytest.skip("locals are not read")
        expression = f"(lambda tensor, array, probe: {expression})(tensor, array, probe)"
    exec(compile(expression, "/job/train.py", "exec"), {"__name__": "train", **names})
    assert {sample.activity for sample in hook.sampler._waiting} == {activity}


MODEL = "/job/model.py:forward"
STANDARD = os.path.dirname(os.__file__)


@pytest.mark.parametrize(
    ("beneath", "is_code"),
    [
        ([MODEL, "/job/model.py:match", LIBRARY + "scipy/optimize.py:solve"], True),
        ([MODEL, LIBRARY + "transformers/tokenization_utils.py:encode"], True),
        ([MODEL, STANDARD + "/json.py:dumps"], True),
        ([MODEL, "/job/model.py:attend"], False),
        ([MODEL, LIBRARY + "einops/einops.py:rearrange"], False),
        ([MODEL, LIBRARY + "torch/nn/utils.py:pad", STANDARD + "/copy.py:deepcopy"], False),
        ([MODEL, LIBRARY + "timm/layers.py:forward", LIBRARY + "numpy/random.py:choice"], False),
        ([MODEL, LIBRARY + "asyncio/runners.py:run", STANDARD + "/selectors.py:select"], False),
    ],
)
@pytest.mark.usefixtures("hook")
def test_a_sample_in_a_pass_is_the_models_unless_it_works_without_tensors(beneath, is_code):
    stacks, frame = Stacks(), called_through(*PLAIN, *beneath)
    stack = stacks.walk(frame)
    is_own = _pass_code.is_own_work(stacks, stack, stacks.attribute(stack).place)
    assert (is_own and _pass_code.works_without_tensors(stacks, frame, stack)) == is_code


def test_a_job_marks_its_python_within_a_pass_and_not_its_waits_or_its_set_up(job, receiver):
    result = job(
        """
        import time, torch
        def set_up():
            for i in range(20_000_000):
                pass
        def count():
            for i in range(4_000_000):
                pass
        def wait_for_device():
            time.sleep(0.05)
        class Model(torch.nn.Linear):
            def forward(self, x):
                set_up() if step == 0 else count()
                wait_for_device()
                return super().forward(x)
        model = Model(1, 1)
        optimizer = torch.optim.SGD(model.parameters())
        for step in range(16):
            model(torch.ones(1)).backward()
            optimizer.step()
        """
    )
    assert (result.returncode, result.stderr) == (0, "")
    sent = windows(receiver)
    assert {("forward", "set_up"), ("forward", "wait_for_device")} <= {key for window in sent for key in window.seconds}
    assert {function for window in sent for function in window.code} - {"forward"} == {"count"}


def windows(receiver):
    """Each window's steps, and its seconds by phase and function, and the functions marked as code within a pass."""
    found = []
    for event in receiver.named("steplens.samples"):
        texts, frames, rows = (event.attributes[f"steplens.samples.{key}"] for key in ("texts", "frames", "stacks"))
        seconds, code = {}, set()
        for _, place, _, phase, activity, _, microseconds in zip(*[iter(rows)] * 7, strict=True):
            key = (texts[phase], texts[frames[5 * (place - 1) + 1]])
            seconds[key] = seconds.get(key, 0) + microseconds / 1e6
            if texts[activity] == "code":
                code.add(key[1])
        steps = event.attributes["steplens.samples.steps"]
        found.append(SimpleNamespace(steps=steps, seconds=seconds, code=code, raw=event.raw))
    return found


def test_a_job_sends_its_lines_in_windows_and_no_source_or_value(job, receiver):
    result = job(
        """
        import time, torch
        model = torch.nn.Linear(1, 1)
        optimizer = torch.optim.SGD(model.parameters())
        def upload(password):
            time.sleep(0.15)  # a telltale comment
        def rank_answers():
            time.sleep(0.4)
        for step in range(16):
            model(torch.ones(1)).backward()
            optimizer.step()
            if step == 7:
                model.eval()
                with torch.no_grad():
                    model(torch.ones(1)), rank_answers(), model(torch.ones(1))
                model.train()
            upload("telltale value")
        """
    )
    assert (result.returncode, result.stderr) == (0, "")
    *sent, tail = windows(receiver)
    assert 1 < len(sent) < 5
    assert tail.steps == [15, 15]
    assert [step for window in sent for step in range(window.steps[0], window.steps[1] + 1)] == list(range(16))
    seen = {key for window in sent for key in window.seconds}
    assert {("", "upload"), ("evaluate", "rank_answers")} <= seen
    assert not {("evaluate", "upload"), ("", "rank_answers")} & seen
    assert not any(b"telltale" in window.raw.SerializeToString() for window in sent)


def test_a_late_sample_stands_for_the_instants_that_passed_and_no_more(hook, monkeypatch):
    now = hook.recorder.now()
    monkeypatch.setattr(hook.recorder, "now", lambda: now)
    hook.sampler._due = now
    for _ in range(400):
        now += 130_000_000
        hook.sampler.sample_if_due()
        hook.sampler.sample_if_due()
    assert sum(sample.nanoseconds for sample in hook.sampler._waiting) == pytest.approx(52e9, rel=0.06)


def test_samples_grow_rarer_as_the_job_goes_on(hook):
    hook.steps.first_end = began = hook.recorder.now()
    intervals = []
    for seconds, steps in ((1, 10), (3600, 36_000), (3600, 100)):
        hook.steps.finished = steps
        intervals.append(hook.sampler._interval(began + seconds * 10**9) / 1e9)
    assert intervals == [0.05, 0.2, 2]


def test_a_sampler_that_fails_turns_off_and_the_steps_go_on(hook, spans, capfd, monkeypatch):
    monkeypatch.setattr(hook.sampler.stacks, "walk", lambda _: 1 / 0)
    hook.sampler.needs_loop_stack, hook.sampler._due = False, hook.recorder.now()
    hook.sampler.sample_if_due()
    model = torch.nn.Linear(1, 1)
    model(torch.ones(1)).backward()
    torch.optim.SGD(model.parameters()).step()
    assert "sampling of stacks is off" in capfd.readouterr().err
    assert "step" in [span.name for span in spans()]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="it needs operator.call")
@pytest.mark.parametrize("enabled", [True, False])
def test_python_3_11_reads_frames_with_the_collector_off(monkeypatch, enabled):
    monkeypatch.setattr(sys, "version_info", (3, 11, 2))
    monkeypatch.setattr(sys, "_current_frames", lambda: {1: gc.isenabled()})
    (gc.enable if enabled else gc.disable)()
    during, after = current_frame(1), gc.isenabled()
    gc.enable()
    assert (during, after) == (False, enabled)
