"""Which passes without gradients are an RL loop's generation, and what verl's timers become."""

import copy
import textwrap
import time

import pytest
import torch
from torch import nn

from steplens._features import Feature, raised
from steplens._ray.methods import RateLimit, rl_part_of


@pytest.fixture
def policy(hook):
    model = nn.Sequential(nn.Embedding(16, 4), nn.Linear(4, 16))
    optimizer = torch.optim.SGD(model.parameters())

    def train(tokens=3):
        model.train()(torch.zeros(2, tokens, dtype=torch.int64)).sum().backward()
        optimizer.step()

    return model, train


@torch.no_grad()
def decode(model, tokens, cached=False):
    ids = torch.zeros(2, 3, dtype=torch.int64)
    for _ in range(tokens):
        picked = model.eval()(ids)[:, -1:].argmax(-1)
        ids = picked if cached else torch.cat([ids, picked], dim=1)


def names(spans):
    return [span.name for span in spans if span.name in ("generation", "evaluate")]


@pytest.mark.parametrize("cached", [False, True])
def test_decoding_before_each_step_is_one_span_of_generation(spans, policy, cached):
    model, train = policy
    for _ in range(4):
        decode(model, 20, cached)
        train()
    kept = spans()
    assert names(kept) == ["generation"] * 4
    assert sum(span.name == "forward" for span in kept) == 4
    assert [span.signals["steplens.generation.length"] for span in kept if span.name == "step"] == [20] * 4


def test_passes_that_do_not_decode_generate_if_they_came_first(spans, policy):
    model, train = policy
    for _ in range(5):
        with torch.no_grad():
            for _ in range(10):
                model.eval()(torch.zeros(2, 3, dtype=torch.int64))
        train()
    assert names(spans())[-4:] == ["generation"] * 4


def test_validation_after_each_step_is_no_generation(spans, policy):
    """So a graph network is trained, on one batch."""
    model, train = policy
    for _ in range(5):
        train()
        with torch.no_grad():
            model.eval()(torch.zeros(2, 3, dtype=torch.int64))
    assert names(spans()) == ["evaluate"] * 5


def test_a_sample_now_and_then_is_no_generation(spans, policy):
    model, train = policy
    for step in range(1, 41):
        train()
        if step % 10 == 0:
            decode(model, 20)
    assert names(spans()) == ["evaluate"] * 4


def test_a_sample_from_an_averaged_copy_is_no_generation(spans, policy):
    model, train = policy
    average = copy.deepcopy(model)
    for step in range(1, 41):
        train()
        if step % 10 == 0:
            decode(average, 20)
    assert names(spans()) == ["evaluate"] * 4


@pytest.mark.parametrize(("tokens", "want"), [(23, ["generation"] * 3), (64, ["generation", "evaluate", "evaluate"])])
def test_rare_decoding_is_generation_if_it_is_trained_on(spans, policy, tokens, want):
    model, train = policy
    for _ in range(3):
        decode(model, 20)
        for _ in range(16):
            train(tokens)
    assert names(spans()) == want


def test_a_reward_before_the_pass_for_log_probabilities_is_no_generation(spans, policy):
    model, train = policy
    for _ in range(3):
        decode(model, 20)
        time.sleep(0.2)
        with torch.no_grad():
            model(torch.zeros(2, 23, dtype=torch.int64))
        train(23)
    assert [span.signals["steplens.generation.length"] for span in spans() if span.name == "step"] == [20] * 3


def test_only_an_error_that_passes_a_wrapper_is_its_own():
    seen = []
    divide = Feature("test").around(lambda by: 1 / by, lambda _: True, lambda _: seen.append(type(raised())))
    try:
        raise TimeoutError
    except TimeoutError:
        divide(1)
        with pytest.raises(ZeroDivisionError):
            divide(0)
    assert seen == [type(None), ZeroDivisionError]


def test_a_pass_that_fails_while_decoding_leaves_no_span_open(hook, spans, policy):
    model, train = policy
    decode(model, 5, cached=True)
    with torch.no_grad(), pytest.raises(IndexError):
        model(torch.full((2, 1), 99))
    assert not hook.recorder.stack
    train()
    assert names(spans()) == ["generation"]


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("Worker.generate_sequences", "generation"),
        ("RewardModel.forward", "reward"),
        ("Engine.update_weights", "weight_sync"),
        ("Worker.compute_ref_log_prob", "log_probs"),
        ("Generator.health", ""),
        ("ReplayBuffer.get_rollouts", ""),
        ("Collector.add_rollout", ""),
    ],
)
def test_an_actors_method_is_known_by_its_name(name, part):
    assert rl_part_of(name) == part


def test_frequent_calls_are_thinned_but_slow_ones_are_kept():
    rate_limit, second = RateLimit(), 10**9
    assert sum(rate_limit.admits("Queue.put", second, second + 1) for _ in range(1000)) == 200
    assert rate_limit.admits("Queue.put", 0, second + 2)
    assert rate_limit.admits("Queue.put", 2 * second, 2 * second + 1)


def test_verls_timers_are_the_parts_of_its_steps(job, receiver, tmp_path):
    """A stand-in has the one function of verl's that is wrapped."""
    package = tmp_path / "verl" / "utils" / "profiler"
    package.mkdir(parents=True)
    (package / "performance.py").write_text(
        textwrap.dedent("""
        import contextlib

        def _timer(name, seen):
            yield
            seen.append(name)

        @contextlib.contextmanager
        def marked_timer(name, seen):
            yield from _timer(name, seen)
        """)
    )
    ran = job("""
        import torch
        from verl.utils.profiler.performance import marked_timer

        class Trainer:
            def fit(self, seen):
                for self.global_steps in (7, 8):
                    with marked_timer("step", seen):
                        for name in ("gen", "update_actor", "save_checkpoint"):
                            with marked_timer(name, seen):
                                pass
                with marked_timer("step", seen), marked_timer("gen", seen):
                    raise KeyError(len(seen))

        Trainer().fit([])
    """)
    assert ran.stderr.rstrip().endswith("KeyError: 8")
    assert [span.attributes["dl.iteration"] for span in receiver.named("step")][:2] == [7, 8]
    assert [len(receiver.named(name)) for name in ("verl.gen", "verl.update_actor", "checkpoint")] == [3, 2, 2]
