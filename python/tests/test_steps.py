"""Which spans each shape of training loop gives."""

import copy
import gc
import io
import pickle
import threading

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from steplens import _state

STEP = "step(data_load forward backward optimizer)"


def outline(spans):
    """The spans as a tree, by their parents' ids."""

    def children(parent):
        return " ".join(
            span.name + (f"({inner})" if (inner := children(span.id)) else "")
            for span in spans
            if span.parent == parent
        )

    ids = {span.id: span for span in spans}
    assert len(ids) == len(spans)
    for span in spans:
        if span.parent:
            parent = ids[span.parent]
            assert parent.trace == span.trace
            assert parent.start <= span.start <= span.end <= parent.end
    return children(0)


def numbers(spans):
    return [span.iteration for span in spans if span.name == "step"]


def loader(batches, **options):
    return DataLoader(torch.ones(batches, 2), **options)


@pytest.fixture
def model():
    return nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 1))


@pytest.fixture
def optimizer(model):
    return torch.optim.SGD(model.parameters(), lr=0.1)


def train(model, optimizer, batches):
    for batch in batches:
        model(batch).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def test_steps_follow_each_other_without_gaps_across_epochs(spans, model, optimizer):
    for _ in range(2):
        train(model, optimizer, loader(2))
    found = spans()
    assert outline(found) == " ".join([STEP] * 4)
    steps = [span for span in found if span.name == "step"]
    assert numbers(steps) == [0, 1, 2, 3]
    assert [step.start for step in steps[1:]] == [step.end for step in steps[:-1]]


def test_data_that_is_not_seen_has_no_span(spans, model, optimizer):
    train(model, optimizer, torch.ones(1, 2))
    assert outline(spans()) == "step(forward backward optimizer)"


def test_accumulation_is_one_step(spans, model, optimizer):
    for i, batch in enumerate(loader(4)):
        model(batch).sum().backward()
        if i % 2:
            optimizer.step()
    assert outline(spans()) == " ".join(["step(data_load forward backward data_load forward backward optimizer)"] * 2)


def test_nested_optimizers_are_one_step(spans, model):
    class Outer(torch.optim.SGD):
        def step(self):
            inner.step()
            super().step()

    inner = torch.optim.SGD(model.parameters(), lr=0.1)
    train(model, Outer(model.parameters(), lr=0.1), loader(2))
    assert outline(spans()) == f"{STEP} {STEP}"


def test_two_optimizers_in_a_row_are_one_step(spans, model):
    first, second = (torch.optim.SGD(model[i].parameters(), lr=0.1) for i in (0, 2))
    for i, batch in enumerate(loader(5)):
        model(batch).sum().backward()
        first.step()
        if i != 3:
            second.step()
    found = spans()
    assert numbers(found) == [0, 1, 2, 3, 4]
    both = "step(data_load forward backward optimizer optimizer)"
    assert outline(found).endswith(f"{both} {STEP} {both}")


def test_a_closure_is_not_the_optimizers_time(spans, model, optimizer):
    for batch in loader(2):
        optimizer.step(lambda batch=batch: model(batch).sum().backward())
    assert outline(spans()) == " ".join(["step(data_load optimizer forward backward optimizer)"] * 2)


def test_lbfgs_is_one_step(spans, model):
    def closure():
        loss = model(torch.ones(2)).square().sum()
        loss.backward()
        return loss

    optimizer = torch.optim.LBFGS(model.parameters(), max_iter=3)
    optimizer.step(closure)
    optimizer.step(closure)
    assert numbers(spans()) == [0, 1]


def test_optimizers_in_gradient_hooks_end_the_step_together(spans, model):
    for parameter in model.parameters():
        own = torch.optim.SGD([parameter], lr=0.1)
        parameter.register_post_accumulate_grad_hook(lambda _, own=own: own.step())
    for batch in loader(2):
        model(batch).sum().backward()
    assert outline(spans()) == " ".join(["step(data_load forward backward)"] * 2)


def test_a_step_that_the_scaler_skips_still_counts(spans, model, optimizer):
    scaler = torch.amp.GradScaler("cpu")
    for i, batch in enumerate(loader(3)):
        scaler.scale(model(batch).sum() * (float("inf") if i == 1 else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    found = spans()
    assert outline(found) == " ".join([STEP] * 3)
    assert [span.skipped for span in found if span.name == "step"] == [False, True, False]


def test_steps_go_on_after_exceptions(spans, model, optimizer):
    with pytest.raises(RuntimeError, match="shapes"):
        model(torch.ones(1, 3))
    with pytest.raises(ZeroDivisionError):
        optimizer.step(lambda: 1 / 0)
    train(model, optimizer, loader(3))
    found = spans()
    assert numbers(found) == [0, 1, 2]
    assert outline(found).endswith(f"{STEP} {STEP}")


@pytest.mark.parametrize("style", ["loader", "no loader", "another model", "with gradients", "in train mode"])
def test_an_evaluation_lies_between_steps(spans, model, optimizer, style):
    train(model, optimizer, loader(1))
    judged = copy.deepcopy(model) if style == "another model" else model
    judged.train(style == "in train mode")
    with torch.set_grad_enabled(style == "with gradients"):
        for batch in torch.ones(3, 2) if style == "no loader" else loader(3):
            nn.MSELoss()(judged(batch).sum(), torch.ones(()))
    model.train()
    train(model, optimizer, loader(1))
    found = spans()
    assert outline(found) == f"{STEP} evaluate {STEP}"
    first, evaluation, second = (span for span in found if not span.parent)
    assert first.end <= evaluation.start < evaluation.end <= second.start


def test_evaluations_before_and_after_training(spans, model, optimizer):
    def evaluate():
        with torch.inference_mode():
            for batch in loader(2):
                model(batch)

    evaluate()
    train(model, optimizer, loader(1))
    evaluate()
    assert outline(spans()) == f"evaluate {STEP} evaluate"


def test_a_frozen_teacher_is_part_of_the_step(spans, model, optimizer):
    teacher = copy.deepcopy(model).eval()
    for batch in loader(2):
        with torch.no_grad():
            target = teacher(batch)
        (model(batch) - target).sum().backward()
        optimizer.step()
    assert outline(spans()) == " ".join(["step(data_load forward forward backward optimizer)"] * 2)


def test_a_process_that_only_infers_has_no_steps_and_stays_small(hook, spans):
    model = nn.Identity()
    with torch.no_grad():
        for _ in range(10_000):
            model(None)
    assert hook.recorder.open_spans() == []
    assert len(hook.recorder.held) < 5000
    assert numbers(spans()) == []


def test_a_checkpoint_lies_between_steps_and_pickling_is_none(spans, model, optimizer, tmp_path):
    train(model, optimizer, loader(1))
    torch.save(model, tmp_path / "model.pt")
    torch.save(model, io.BytesIO())
    pickle.dumps(torch.ones(1))
    train(model, optimizer, loader(1))
    torch.save({"state_dict": model.state_dict()}, io.BytesIO())
    assert outline(spans()) == f"{STEP} checkpoint {STEP} checkpoint"
    assert pickle.loads(pickle.dumps(torch.save)) is torch.save


@pytest.mark.filterwarnings("ignore")
def test_a_distributed_checkpoint_is_one_span(spans, model, optimizer, tmp_path):
    import torch.distributed.checkpoint as dcp

    train(model, optimizer, loader(1))
    dcp.save(model.state_dict(), checkpoint_id=tmp_path)
    assert outline(spans()) == f"{STEP} checkpoint"


def test_a_resumed_job_goes_on_counting(hook, spans, model):
    optimizer = torch.optim.Adam(model.parameters())
    train(model, optimizer, loader(3))
    saved = optimizer.state_dict()
    hook.steps.reset()
    hook.steps.set_iteration(0)
    hook.recorder.queue.clear()
    optimizer = torch.optim.Adam(model.parameters())
    optimizer.step()  # as loading a distributed checkpoint does
    optimizer.load_state_dict(saved)
    train(model, optimizer, loader(2))
    assert numbers(spans()) == [3, 4]


@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputation_is_part_of_backward(spans, model, optimizer, reentrant):
    class Recomputed(nn.Sequential):
        def forward(self, batch):
            return checkpoint(self[0], batch.requires_grad_(), use_reentrant=reentrant)

    train(Recomputed(model), optimizer, loader(1))
    assert outline(spans()) == STEP


def test_transforms_and_prefetching_threads_make_no_spans(spans, model, optimizer):
    transform = nn.Identity()
    prefetcher = threading.Thread(target=lambda: [model(batch) for batch in loader(3)])
    prefetcher.start()
    prefetcher.join()
    train(model, optimizer, loader(1, collate_fn=lambda rows: transform(torch.stack(rows))))
    assert outline(spans()) == STEP


def test_training_on_another_thread(spans, model, optimizer):
    trainer = threading.Thread(target=train, args=(model, optimizer, loader(3)))
    trainer.start()
    trainer.join()
    assert outline(spans()).endswith(f"{STEP} {STEP}")


def test_a_long_collection_is_a_span_of_its_phase(hook, model, optimizer):
    model.register_forward_hook(lambda _, inputs, output: (gc.collect(), output)[1])
    train(model, optimizer, loader(2))
    names = {span.id: span.name for span in hook.recorder.queue}
    assert "forward" in [names.get(span.parent) for span in hook.recorder.queue if span.name == "gc"]


def test_compilation_is_a_span_also_after_a_reset(spans, model, optimizer):
    torch.compiler.reset()
    train(torch.compile(model, backend="eager"), optimizer, loader(2))
    assert outline(spans()) == f"step(data_load forward(compile) backward optimizer) {STEP}"


def test_a_compiled_optimizer_still_ends_steps(spans, model, optimizer):
    step = torch.compile(optimizer.step, backend="eager")
    for batch in loader(3):
        model(batch).sum().backward()
        step()
    assert numbers(spans()) == [0, 1, 2]


def test_a_wholly_compiled_step_still_counts(spans, model, optimizer):
    @torch.compile(backend="eager")
    def step(batch):
        model(batch).sum().backward()
        optimizer.step()

    for batch in loader(3):
        step(batch)
    assert numbers(spans()) == [0, 1, 2]


def test_files_saved_one_after_another_are_one_checkpoint(spans, model, optimizer, tmp_path):
    for _ in range(2):
        train(model, optimizer, loader(1))
        torch.save(model.state_dict(), tmp_path / "model.pt")
        torch.save(optimizer.state_dict(), tmp_path / "optimizer.pt")
    assert outline(spans()) == f"{STEP} checkpoint {STEP} checkpoint"


def test_a_direct_call_of_the_engine_is_a_backward_pass(spans, model, optimizer):
    engine = torch.autograd.Variable._execution_engine
    for batch in loader(1):
        engine.run_backward((model(batch).sum(),), (torch.ones(()),), False, False, (), accumulate_grad=True)
        optimizer.step()
    assert outline(spans()) == STEP


@pytest.mark.parametrize("midway", [False, True])
def test_an_evaluation_with_given_ends_has_no_spans_within_and_shows_progress(hook, spans, model, optimizer, midway):
    train(model, optimizer, loader(1))
    if midway:
        model(torch.ones(2)).backward()
    evaluation = hook.steps.begin_evaluation()
    for batch in loader(2):
        model(batch)
    assert hook.recorder.state.words[_state.PROGRESS] > evaluation.start
    hook.steps.end_evaluation(evaluation)
    train(model, optimizer, loader(1))
    resumed = "step(forward backward data_load forward backward optimizer) evaluate"
    assert outline(spans()) == f"{STEP} " + (resumed if midway else f"evaluate {STEP}")


def test_a_second_training_goes_on_from_the_firsts_numbers(hook, spans, model, optimizer):
    for number in (1, 2, 1, 2):
        hook.steps.take_number("outer", number, first=1)
        hook.steps.take_number("inner", 70, first=0)
        train(model, optimizer, loader(1))
    assert numbers(spans()) == [1, 2, 3, 4]
    assert [span.name for span in hook.recorder.queue].count("startup") == 2


def test_the_model_within_a_wrapper_is_evaluated_too(spans, model, optimizer):
    wrapper = nn.DataParallel(model)
    train(wrapper, optimizer, loader(1))
    with torch.no_grad():
        model.eval()(torch.ones(2))
    train(wrapper.train(), optimizer, loader(1))
    assert outline(spans()) == f"{STEP} evaluate {STEP}"
