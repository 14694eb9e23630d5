"""The job must not be able to tell that it is timed."""

import json
import random
from pathlib import Path

import pytest
import torch

from steplens._features import Feature

OBSERVE = """
    import hashlib, json, random, signal, warnings
    import torch, torch.distributed as dist
    from torch import nn
    from torch.distributed import _functional_collectives as funcol

    random.seed(0)
    torch.manual_seed(0)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
    ddp = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters())
    for batch in torch.utils.data.DataLoader(torch.randn(12, 4), batch_size=4, shuffle=True):
        ddp(batch).sum().backward()
        optimizer.step()
    seen = {
        "weights": hashlib.sha256(b"".join(t.numpy().tobytes() for t in model.state_dict().values())).hexdigest(),
        "random": [random.random(), torch.rand(1).item()],
        "signals": [str(signal.getsignal(number)) for number in sorted(signal.valid_signals())],
        "blocked": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
        "wakeup": signal.set_wakeup_fd(-1),
    }

    def graphs(run):
        found = []
        torch.compiler.reset()
        run(lambda graph, inputs: found.append(graph.code) or graph.forward)
        return found

    def broken_layer(i):
        # Each has code of its own, as the layers of a real model do.
        scope = {"torch": torch}
        exec(f"def forward(self, x): x = x + {i}; torch._dynamo.graph_break(); return x * {i}", scope)
        return type(f"Layer{i}", (nn.Module,), {"forward": scope["forward"]})()

    def reduce(x):
        dist.all_reduce(x)
        return x + 1

    def gather(x):
        return funcol.all_reduce(x, "sum", dist.group.WORLD) + 1

    def step(x):
        model(x).sum().backward()
        optimizer.step()

    x = torch.randn(4, 4)
    layers = nn.Sequential(*map(broken_layer, range(12)))
    with warnings.catch_warnings(record=True) as warned:
        seen["whole"] = graphs(lambda backend: torch.compile(model, backend=backend, fullgraph=True)(x))
        seen["ddp"] = graphs(lambda backend: torch.compile(ddp, backend=backend)(x).sum().backward())
        seen["breaks"] = graphs(lambda backend: torch.compile(layers, backend=backend)(x))
        seen["collective"] = graphs(lambda backend: torch.compile(reduce, backend=backend, fullgraph=True)(x))
        seen["step"] = graphs(lambda backend: torch.compile(step, backend=backend)(x))
        seen["in place"] = graphs(lambda backend: (layers.compile(backend=backend), layers(x)))
        seen["wait"] = graphs(lambda backend: torch.compile(gather, backend=backend, fullgraph=True)(x))
        seen["fx"] = torch.fx.symbolic_trace(model).code
        seen["script"] = torch.jit.script(model).code
        seen["export"] = torch.export.export(model, (x,)).graph_module.code
    seen["warnings"] = [str(warning.message) for warning in warned]
    dist.destroy_process_group()
    print(json.dumps(seen))
"""


def test_weights_generators_signals_and_graphs_are_the_same(job, receiver):
    with_hook, without = job(OBSERVE), job(OBSERVE, hooked=False)
    assert with_hook.returncode == 0, with_hook.stderr
    assert "steplens" not in with_hook.stderr
    seen, expected = json.loads(with_hook.stdout), json.loads(without.stdout)
    assert len(expected["breaks"]) == 24
    for aspect in expected:
        assert seen[aspect] == expected[aspect], aspect
    assert len(receiver.named("all_reduce")) >= 3
    assert len(receiver.named("collective_broadcast")) >= 3


def test_ids_do_not_follow_the_seed(hook):
    ids = set()
    for _ in range(2):
        random.seed(0)
        torch.manual_seed(0)
        hook.reset()
        span = hook.recorder.new_root("step", 0)
        ids |= {span.id, span.trace}
    assert len(ids) == 4


@pytest.mark.parametrize("failing", ["begin", "end"])
def test_a_failure_in_the_hook_warns_once_and_leaves_the_call_alone(capfd, failing):
    actions = {"begin": lambda *_: True, "end": lambda _: None, failing: lambda *_: 1 / 0}
    divide = Feature("timing of division").around(lambda a, b: a / b, **actions)
    assert [divide(6, 3), divide(8, 2)] == [2, 4]
    with pytest.raises(TypeError):
        divide("a", 1)
    assert capfd.readouterr().err.count("timing of division is off") == 1


def test_static_and_class_methods_stay_what_they_are():
    class Base:
        @staticmethod
        def double(number):
            return 2 * number

        @classmethod
        def kind(cls):
            return cls

    class Derived(Base):
        pass

    calls, feature = [], Feature("test")
    for name in ("double", "kind"):
        feature.patch(Base, name, lambda *args: calls.append(args))
        feature.watch(Base, name, lambda result, _: calls.append(result))
    assert (Derived().double(3), Derived().kind()) == (6, Derived)
    assert calls == [(3,), 6, (Derived,), Derived]


def test_a_private_name_that_has_gone_turns_off_only_its_feature(job, receiver):
    result = job(
        """
        import torch
        del torch.utils.data.dataloader._BaseDataLoaderIter
        import steplens
        steplens.install()
        steplens.install()
        model = torch.nn.Linear(1, 1)
        model(torch.ones(1)).backward()
        """,
        hooked=False,
        path=[Path(__file__).parent.parent],
    )
    assert result.returncode == 0
    assert result.stderr.count("steplens: ") == 1
    assert "timing of data loading is off" in result.stderr
    assert [span.name for span in receiver.spans if span.name != "gc"] == ["startup", "forward", "backward"]
