"""What the hook takes the job's own spans for."""

import json
import shutil

import pytest

from steplens import _names


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("megatron.train_step", "step"),
        ("megatron.evaluate.step", "evaluate"),
        ("megatron.checkpoint.exposed_save", "checkpoint"),
        ("megatron.checkpoint.save.finalize", ""),
        ("train.optimizer", "optimizer"),
        ("megatron.microbatch.forward", "forward"),
        ("megatron.layer.forward", ""),
        ("train.forward_backward", ""),
        ("megatron.p2p.recv_forward", "wait"),
        ("megatron.grad_sync.finish", "wait"),
        ("get_batch", "data_load"),
        ("trainXstep", ""),
    ],
)
def test_built_in_names(name, kind):
    assert _names.kind_of(name) == kind


@pytest.mark.parametrize(
    "name",
    [
        "load_dataset",
        "build_dataloader",
        "warmup_forward_pass",
        "feed_forward",
        "ref_forward",
        "register_backward_hooks",
        "rl.env.step",
        "maybe_save_checkpoint",
        "megatron.evaluate_setup",
        "setup_p2p",
        "nccl_init",
        "barrier",
    ],
)
def test_a_name_that_only_resembles_a_kind_hides_nothing(name):
    assert _names.kind_of(name) == ""


@pytest.mark.parametrize(("name", "ours"), [("load_dataset", 2), ("get_batch", 0)])
def test_only_a_span_for_a_batch_replaces_our_data_load(job, receiver, name, ours):
    script = f"""
        import torch
        import opentelemetry.exporter.otlp.proto.http.trace_exporter
        from opentelemetry.sdk.trace import TracerProvider
        with TracerProvider().get_tracer("job").start_as_current_span("{name}"):
            pass
        model = torch.nn.Linear(1, 1)
        optimizer = torch.optim.SGD(model.parameters())
        batches = iter(torch.utils.data.DataLoader(torch.ones(2, 1)))
        for _ in range(2):
            model(next(batches)).backward()
            optimizer.step()
    """
    result = job(script)
    assert (result.returncode, result.stderr) == (0, "")
    assert min(len(receiver.named("data_load")), 2) == ours


@pytest.mark.parametrize("known", [True, False])
def test_a_step_that_the_launchers_names_know_replaces_ours(job, receiver, boot_folder, tmp_path, known):
    folder = shutil.copytree(boot_folder, tmp_path / "boot")
    if known:
        names = {"step_number": ["turn"], "roles": [["loop.*", "step"]]}
        (folder / "steplens" / "_names.json").write_text(json.dumps(names))
    script = """
        import torch
        import opentelemetry.exporter.otlp.proto.http.trace_exporter
        from opentelemetry.sdk.trace import TracerProvider
        model = torch.nn.Linear(1, 1)
        with TracerProvider().get_tracer("job").start_as_current_span("loop.turn", attributes={"turn": 7}):
            model(torch.ones(1)).backward()
            torch.optim.SGD(model.parameters()).step()
    """
    result = job(script, hooked=False, path=[folder])
    assert (result.returncode, result.stderr) == (0, "")
    assert len(receiver.named("step")) == (0 if known else 1)
    assert receiver.named("steplens.process.exit")[0].attributes["dl.iteration"] == (8 if known else 1)
