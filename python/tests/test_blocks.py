"""Phases and figures that the job names itself."""

import asyncio
import threading
import time

import pytest
import torch

import steplens
from steplens import _state, span


@pytest.fixture
def step():
    """A function that trains for one step."""
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def run():
        model(torch.ones(2, 2)).sum().backward()
        optimizer.step()

    run.model, run.optimizer = model, optimizer
    return run


def tree(spans):
    """Each span as its path from its root, which has its step's number."""
    by_id = {span.id: span for span in spans}

    def path(span):
        own = f"step {span.iteration}" if span.name == "step" else span.name
        return f"{path(by_id[span.parent])}/{own}" if span.parent else own

    return [path(span) for span in spans]


def test_a_block_holds_the_phases_within_it(spans, step):
    step()
    with span("augment"), span("crop"):
        pass
    with span("loss"):
        loss = step.model(torch.ones(2, 2)).sum()
    loss.backward()
    step.optimizer.step()
    assert [path for path in tree(spans("optimizer")) if path.startswith("step 1/")] == [
        "step 1/augment",
        "step 1/augment/crop",
        "step 1/loss",
        "step 1/loss/forward",
        "step 1/backward",
    ]


@pytest.mark.parametrize("name", ["update", "step"])
def test_a_step_ends_with_the_block_that_holds_its_optimizer(spans, step, name):
    step()
    for _ in range(3):
        with span(name):
            step()
            time.sleep(0.002)
    found = spans("forward", "backward", "optimizer")
    steps, blocks = [s for s in found if s.name == "step"], [s for s in found if s.is_block]
    assert len(steps) == 4
    assert [block.name for block in blocks] == [name if name == "update" else "step (block)"] * 3
    for own, block in zip(steps[1:], blocks, strict=True):
        assert own.start <= block.start < block.end <= own.end


def test_blocks_change_no_count_of_steps(hook, step):
    second = torch.optim.SGD(step.model.parameters(), lr=0.1)
    for _ in range(2):
        with span("epoch"):
            for _ in range(4):
                with span("first"):
                    step()
                with span("second"):
                    second.step()
    hook.steps.end_process()
    assert hook.steps.finished == 8
    assert [s.name for s in hook.recorder.queue if "epoch" in s.name] == ["epoch (across steps)"] * 2
    assert not hook.recorder.job_spans


def test_a_block_with_the_name_of_a_break_is_one_unless_it_trains(spans, step, tmp_path):
    step()
    with span("checkpoint"):
        torch.save({}, tmp_path / "weights")
        time.sleep(0.002)
    with span("checkpoint"):
        step()
    found = spans("forward", "backward", "optimizer")
    assert [s.name for s in found] == ["step", "checkpoint", "checkpoint", "step", "checkpoint (block)"]
    assert found[1].is_block
    assert found[1].end == found[3].start


def test_a_block_is_no_sign_of_progress(hook, step):
    step()
    before = hook.recorder.state.words[_state.PROGRESS]
    with span("poll"):
        pass
    assert hook.recorder.state.words[_state.PROGRESS] == before


def test_only_functions_and_methods_are_decorated():
    class Model:
        @span
        @staticmethod
        def one():
            return 1

        @span("two")
        @classmethod
        def two(cls):
            return cls

    assert (Model().one(), Model().two()) == (1, Model)
    for other in (Model, torch.nn.Linear(1, 1), 3):
        with pytest.raises(TypeError, match="decorate its method"):
            span(other)


def test_a_figure_follows_the_jobs_own_loader(spans, step):
    for _ in range(2):
        with span("data"):
            steplens.figure("size", 1)
        step()
    found = spans()
    assert [s for s in found if s.name == "steplens.figure"][1].start >= [s for s in found if s.name == "step"][1].start


def test_an_evaluation_keeps_the_blocks_within_it(spans, step):
    step()
    with span("logging"):
        pass
    step.model.eval()
    with torch.no_grad():
        for _ in range(2):
            step.model(torch.ones(2, 2))
            with span("metrics"):
                pass
    step.model.train()
    step()
    found = spans("forward", "backward", "optimizer")
    assert [s.name for s in found] == ["step", "logging", "evaluate", "metrics", "step", "metrics"]
    assert tree(found)[1] == "logging"


def test_a_decorated_function_is_as_it_was(spans, step):
    @span
    def add(a, function=1):
        """Adds."""
        return a + function

    @span("items")
    def items():
        try:
            return (yield 1) + (yield 2)
        except KeyError:
            yield "caught"

    @span("fetch")
    async def fetch():
        with span("inner"):
            await asyncio.sleep(0)
        raise ValueError("no")

    step()
    assert (add(1, function=2), add.__name__, add.__doc__) == (3, "add", "Adds.")
    running = items()
    assert [next(running), running.send(5)] == [1, 2]
    with pytest.raises(StopIteration, match="11"):
        running.send(6)
    running = items()
    assert [next(running), running.throw(KeyError())] == [1, "caught"]
    with pytest.raises(ValueError, match="no"):
        asyncio.run(fetch())
    thread = threading.Thread(target=add, args=(1,))
    thread.start()
    thread.join()
    step()
    found = [(s.name, s.error) for s in spans("step", "forward", "backward", "optimizer")]
    assert found == [
        ("add", ""),
        *[("items", "")] * 5,
        ("fetch (async)", "no"),
        ("inner (async)", ""),
        ("add (async)", ""),
    ]


def test_groups(spans, step):
    step()
    for groups in ("per_step", "Debug, default", "all", "none"):
        steplens.set_span_groups(groups)
        for group in (None, "debug", "optimizer"):
            with span(f"{groups[0]} {group}", group=group):
                pass
    steplens.set_span_groups("per_step")
    step()
    found = ", ".join(s.name for s in spans() if s.is_block)
    assert found == "p None, p optimizer, D None, D debug, a None, a debug, a optimizer, n None"


def test_names_are_bounded(spans, step, capfd):
    step()
    for number in range(300):
        with span(f"item {number}"):
            steplens.figure(f"item {number}", 1)
    assert len({s.name for s in spans() if s.is_block}) == 257
    assert capfd.readouterr().err.count("over 256 names") == 2


def test_a_figure_is_the_last_steps_until_the_next_begins(spans, step, capfd):
    for number, batch in enumerate(torch.utils.data.DataLoader(torch.ones(3, 2))):
        steplens.figure("before", number)
        loss = step.model(batch).sum()
        steplens.figure("loss", loss * 0 + number)
        loss.backward()
        step.optimizer.step()
        steplens.figure("after", number)
        steplens.figure("wrong", batch)
    found = spans()
    steps, figures = [s for s in found if s.name == "step"], [s for s in found if s.name == "steplens.figure"]
    assert len(figures) == 9
    for figure in figures:
        own = steps[int(figure.attributes["steplens.figure.value"])]
        assert own.start <= figure.start < own.end
    assert capfd.readouterr().err.count("'wrong' is left out") == 1


@pytest.mark.parametrize("on", [True, False])
def test_compiled_code_has_the_graphs_that_it_had(hook, on):
    if not on:
        hook.reset()
    graphs = []

    def count(graph, _):
        graphs.append(graph)
        return graph

    @span
    def double(x):
        return x * 2

    def whole(x):
        with span("block"):
            steplens.figure("mean", x.mean())
            return double(x) + 1

    def broken(x):
        with span("block"):
            x = x + 1
            torch._dynamo.graph_break()
            return x * 3

    assert torch.compile(whole, backend=count, fullgraph=True)(torch.ones(1)) == 3
    assert torch.compile(broken, backend=count)(torch.ones(1)) == 6
    for number in range(12):
        added = eval(f"lambda x: x + {number}")
        assert torch.compile(span("each")(added), backend=count)(torch.ones(1)) == number + 1
    assert len(graphs) == 3 + 12


def test_while_steplens_is_off_they_load_no_hook(job):
    result = job(
        """
        import sys, steplens
        with steplens.span("a"):
            steplens.figure("b", object())
        print(steplens.span(len)("four"), "steplens._hook" in sys.modules)
    """
    )
    assert (result.stdout.split(), result.stderr) == (["4", "False"], "")


def test_a_decorated_function_can_be_sent_to_a_worker(spans, step):
    from ray import cloudpickle

    @span
    def double(number):
        return 2 * number

    # A function in __main__ is pickled by value, with every global that it names.
    sent = cloudpickle.loads(cloudpickle.dumps(double))
    step()
    assert sent(2) == 4
    step()
    assert "step 1/double" in tree(spans("optimizer"))
