"""GPU timing, against a fake that runs behind the host as a GPU does. test_gpu.py has the checks on a real one."""

import contextlib
import gc
from types import SimpleNamespace

import pytest
import torch

from steplens import _compute, _device


class FakeCuda:
    """Work is queued by launch, and has been done only once catch_up is called."""

    def __init__(self):
        self.stream = FakeStream(self)
        self.capturing = False
        self.queued_ms = self.done_ms = 0
        self.made = self.calls = 0

    def launch(self, milliseconds):
        self.queued_ms += milliseconds

    def catch_up(self, but=0):
        self.done_ms = self.queued_ms - but

    def is_current_stream_capturing(self):
        return self.capturing

    def current_stream(self, index):
        assert index == 3
        return self.stream

    def device(self, index):
        return contextlib.nullcontext()

    def get_device_properties(self, index):
        return SimpleNamespace(total_memory=1000)

    def memory_stats_as_nested_dict(self, index):
        return {"allocated_bytes": {"all": {"current": 300, "peak": 800}}, "num_alloc_retries": 2}

    def Event(self, enable_timing):
        assert enable_timing
        self.made += 1
        return FakeEvent(self)


class FakeStream:
    def __init__(self, cuda):
        self.cuda = cuda

    def query(self):
        self.cuda.calls += 1
        return self.cuda.queued_ms <= self.cuda.done_ms


class FakeEvent:
    def __init__(self, cuda):
        self.cuda = cuda

    def record(self, stream):
        self.cuda.calls += 1
        self.at = self.cuda.queued_ms

    def query(self):
        self.cuda.calls += 1
        return self.at <= self.cuda.done_ms

    def elapsed_time(self, last):
        assert self.query() and last.query(), "this would have failed or blocked"
        return last.at - self.at


@pytest.fixture
def cuda(hook, capfd):
    fake = FakeCuda()
    hook.recorder.device.use(fake, 3)
    return fake


@pytest.fixture
def step(hook, cuda):
    steps, module = hook.steps, SimpleNamespace(training=True, _modules={"layer": None})

    def run(in_forward=lambda: None):
        span = steps.begin_forward(module, True)
        cuda.launch(10)
        in_forward()
        steps.end_forward(span)
        span = steps.begin_backward()
        cuda.launch(20)
        hook.collectives._begin_gradient_wait()
        cuda.launch(5)
        steps.end_backward(span)
        steps.begin_optimizer(module)
        cuda.launch(2)
        steps.end_optimizer()

    return run


def times(spans):
    return {span.name: span.device_seconds for span in spans if span.name not in ("gc", "startup")}


def test_spans_wait_for_the_gpu_and_get_its_times(hook, cuda, step):
    step()
    assert times(hook.recorder.queue) == {}
    cuda.catch_up()
    step()
    expected = {"forward": 0.010, "all_reduce": 0.005, "backward": 0.025, "optimizer": 0.002, "step": 0.037}
    assert times(hook.recorder.queue) == expected
    assert [span.iteration for span in hook.recorder.queue if span.name == "step"] == [0]


def test_events_are_reused(cuda, step):
    for _ in range(100):
        step()
        cuda.catch_up()
    assert cuda.made < 40


def test_what_the_gpu_has_not_finished_at_exit_is_unknown(cuda, step, spans):
    step()
    cuda.catch_up(but=27)
    found = times(spans())
    assert found.pop("forward") == 0.010
    assert found == dict.fromkeys(["all_reduce", "backward", "optimizer", "step"])


def test_a_gpu_that_never_catches_up_costs_bounded_memory(hook, step, monkeypatch):
    monkeypatch.setattr(_device, "MAX_PENDING", 20)
    for _ in range(100):
        step()
    assert len(hook.recorder.queue) >= 480


@pytest.mark.parametrize("seen_by", ["stream", "capture_begin"])
def test_nothing_is_recorded_or_queried_during_a_capture(hook, cuda, step, spans, seen_by):
    device = hook.recorder.device
    step()
    if seen_by == "stream":
        cuda.capturing = True
    else:
        device.begin_capture()
        assert device.running_span([]) is None
    before = cuda.calls
    step()
    assert cuda.calls == before
    cuda.capturing = False
    device.end_capture()
    step()
    cuda.catch_up()
    assert [span.device_seconds for span in spans() if span.name == "forward"] == [0.010, None, 0.010]


def test_a_sharded_model_is_charged_where_compute_waits_and_not_on_side_streams(hook, cuda, step, spans):
    collectives = hook.collectives
    wait = hook.feature("test").around(lambda stream: cuda.launch(7), collectives._begin_stream_wait, collectives._end)

    def unshard():
        compute, cuda.stream = cuda.stream, FakeStream(cuda)
        collectives._end(collectives._begin("all_gather"))
        cuda.stream = compute
        names = {"__name__": "torch.distributed.fsdp._runtime_utils", "wait": wait, "compute": compute}
        exec("wait(compute); wait('side')", names)
        wait(compute)  # the job's own, for a copy perhaps

    step(unshard)
    cuda.catch_up()
    found = spans()
    assert [(span.name, span.device_seconds) for span in found[1:4]] == [
        ("forward", 0.031),
        ("collective_stream_wait", 0.007),
        ("backward", 0.025),
    ]


def test_a_stall_is_placed_by_the_first_unfinished_event(hook, cuda, step):
    step()
    step()
    running_span = hook.recorder.device.running_span
    for behind, name, iteration in [(70, "forward", 0), (42, "all_reduce", 0), (20, "backward", 1)]:
        cuda.catch_up(but=behind)
        found = running_span(hook.recorder.open_spans())
        assert (found.name, found.iteration) == (name, iteration)


def test_a_cuda_error_turns_gpu_timing_off_with_one_warning(cuda, step, spans, capfd, monkeypatch):
    step()
    monkeypatch.setattr(FakeEvent, "record", lambda *_: 1 / 0)
    step()
    step()
    assert [span.iteration for span in spans() if span.name == "step"] == [0, 1, 2]
    assert capfd.readouterr().err.count("GPU timing is off") == 1


def test_a_job_on_the_cpu_never_touches_cuda(hook):
    torch.nn.Linear(1, 1)(torch.ones(1)).backward()
    assert not hook.recorder.device.on


def test_a_sample_is_hidden_while_the_gpu_has_work(hook, cuda, step):
    step()
    hook.sampler.sample(1, 1, late=True)
    cuda.catch_up()
    hook.sampler.sample(2, 1, late=True)
    hook.recorder.device.begin_capture()
    calls = cuda.calls
    hook.sampler.sample(3, 1, late=True)
    assert [sample.activity for sample in hook.sampler._waiting] == ["gpu", "", ""]
    assert cuda.calls == calls


def test_a_loss_on_the_gpu_is_read_only_once_its_step_has_passed(hook, cuda, step, monkeypatch):
    class OnGPU:
        is_cpu, is_cuda = False, True

        def dim(self):
            return 0

        def detach(self):
            return self

        def reshape(self, _):
            return self

    class Slot:
        def copy_(self, _, non_blocking):
            assert non_blocking

        def item(self):
            assert cuda.done_ms, "this would have been read before it was copied"
            return 2.5

    work = hook.steps.signals
    monkeypatch.setattr(work, "_torch", SimpleNamespace(Tensor=OnGPU, _C=torch._C))
    work._copies = [Slot()]
    step(lambda: work.note_backward(OnGPU()))
    cuda.catch_up()
    hook.recorder.device.collect()
    [signals] = [span.signals for span in hook.recorder.queue if span.name == "step"]
    assert signals["dl.loss"] == 2.5
    assert (signals["steplens.memory.gpu_bytes"], signals["steplens.memory.gpu_free_bytes"]) == (300, 200)
    assert (signals["steplens.memory.gpu_peak_bytes"], signals["steplens.memory.gpu_retries"]) == (800, 2)


def test_a_sample_says_which_phase_the_gpu_has_got_to(hook, cuda, step):
    step()
    step()
    for behind, found in [
        (70, ("forward", True)),
        (50, ("backward", True)),
        (42, ("all_reduce", True)),
        (0, ("", False)),
    ]:
        cuda.catch_up(but=behind)
        assert hook.recorder.device.sample() == found
        hook.recorder.device.collect()
        assert hook.recorder.device.sample() == found


@pytest.mark.parametrize(("generation", "idled", "seconds"), [(2, 7, 0.007), (2, 0, 0.0), (1, 7, 0.0)])
def test_a_collection_costs_only_what_the_gpu_lost(hook, cuda, step, spans, monkeypatch, generation, idled, seconds):
    class Garbage:
        def __del__(self):
            cuda.launch(idled)

    def collect():
        garbage = Garbage()
        garbage.itself = garbage
        del garbage
        gc.collect(generation)

    monkeypatch.setattr(_compute, "_MIN_GC_NANOSECONDS", 0)
    gc.disable()
    try:
        step(collect)
    finally:
        gc.enable()
    cuda.catch_up()
    hook.recorder.device.collect()
    assert next(span.device_seconds for span in hook.recorder.queue if span.name == "gc") == seconds


def test_each_replay_of_a_graph_with_an_update_is_a_step(hook, cuda, step, spans):
    class Graph:
        def capture_begin(self): ...
        def capture_end(self): ...
        def replay(self):
            cuda.launch(30)

    graphs = SimpleNamespace(cuda=SimpleNamespace(CUDAGraph=Graph))
    _compute.attach_graphs(
        SimpleNamespace(recorder=hook.recorder, steps=hook.steps, feature=hook.feature, torch=graphs)
    )
    whole, layer = Graph(), Graph()
    for graph, captured in ((whole, step), (layer, lambda: None)):
        graph.capture_begin()
        captured()
        graph.capture_end()
    for _ in range(3):
        layer.replay()
        whole.replay()
    cuda.catch_up()
    found = spans()
    assert [span.iteration for span in found if span.name == "step"] == [0, 1, 2, 3]
    assert [span.device_seconds for span in found if span.name == "graph_replay"] == [0.030] * 3


def test_a_batch_that_is_fetched_on_a_side_stream_is_timed_on_the_one_that_trains(hook, cuda, step):
    step()
    compute, cuda.stream = cuda.stream, FakeStream(cuda)
    assert hook.recorder.open("data_load").stream is compute


def test_a_save_and_the_time_before_it_get_the_gpus_time(hook, cuda, step, spans):
    step()
    cuda.launch(3)
    for _ in range(2):
        span = hook.steps.begin_checkpoint()
        cuda.launch(4)
        hook.steps.end_checkpoint(span)
    step()
    cuda.catch_up()
    found = [(span.name, span.device_seconds) for span in spans() if span.name in ("between steps", "checkpoint")]
    assert found == [("between steps", 0.003), ("checkpoint", 0.008)]
