"""What a real process sends: spans, open spans and its exit."""

import shutil
import ssl
import subprocess

import pytest
from receiver import Receiver

from steplens import _errors, _otlp, _sender, _settings
from steplens._span import Span

TRAIN = """
        import os, sys, torch
        model = torch.nn.Linear(2, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        def train(batches):
            for batch in batches:
                model(batch).sum().backward()
                optimizer.step()
"""


def test_loader_workers_stay_silent_and_an_exception_is_reported(job, receiver):
    result = job(
        TRAIN
        + """
        class Rows(torch.utils.data.Dataset):
            def __len__(self): return 2
            def __getitem__(self, i): return torch.nn.Identity()(torch.ones(2))
        if __name__ == "__main__":
            train(torch.ones(1, 2))
            for method in ("fork", "spawn"):
                train(torch.utils.data.DataLoader(Rows(), num_workers=1, multiprocessing_context=method))
            sys.excepthook = lambda *error: print("the job's own", file=sys.stderr)
            raise ValueError("bad batch")
        """,
        RANK="2",
        WORLD_SIZE="4",
        STEPLENS_RUN_ID="run-1",
    )
    assert (result.returncode, result.stderr.splitlines()[-1]) == (1, "the job's own")
    assert [step.attributes["dl.iteration"] for step in receiver.named("step")] == [0, 1, 2, 3, 4]
    assert len(receiver.named("forward")) == 5
    (resource,) = {tuple(item.resource.items()) for item in receiver.spans + receiver.events}
    expected = {"steplens.run.id": "run-1", "service.name": "job", "dl.rank": 2, "dl.world_size": 4}
    assert expected.items() < dict(resource).items()
    (end,) = receiver.named("steplens.process.exit")
    assert (end.attributes["exception.type"], end.attributes["exception.message"]) == ("ValueError", "bad batch")
    assert end.attributes["dl.iteration"] == 5


def test_an_exception_is_reported_though_a_thread_keeps_the_process_alive(job, receiver):
    script = """
        import sys, threading, torch
        torch.nn.Identity()(None)
        threading.Thread(target=sys.stdin.readline).start()
        raise KeyError("label")
    """
    with job(script, wait=False) as process:
        receiver.wait_for(lambda: receiver.events)
        process.communicate("go on\n")
    assert receiver.events[0].attributes["exception.type"] == "KeyError"


def test_a_forked_rank_is_timed_and_its_exception_is_reported(job, receiver):
    result = job("""
        import torch, torch.distributed as dist
        def rank(_):
            dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
            dist.all_reduce(torch.ones(1), async_op=True).wait()
            raise KeyError("label")
        torch.multiprocessing.start_processes(rank, start_method="fork")
    """)
    assert result.returncode == 1
    assert [span.name for span in receiver.spans if span.name != "gc"] == ["collective_init", "collective_wait"]
    assert [event.attributes["exception.type"] for event in receiver.events] == ["KeyError"]


def test_a_stall_is_reported_with_its_phase_and_line_and_then_the_exit_code(job, receiver):
    script = """
        def wait(*_):
            sys.stdin.readline()
        train(torch.ones(3, 2))
        model.register_forward_hook(wait)
        train(torch.ones(1, 2))
        sys.exit(3)
    """

    def reports():
        stalled = [event for event in receiver.named("steplens.span.open") if "code.stacktrace" in event.attributes]
        return [event for event in stalled if event.attributes["code.stacktrace"].endswith("in wait\n")]

    with job(TRAIN + script, wait=False, _STEPLENS_STALL_SECONDS="0.3") as process:
        receiver.wait_for(lambda: len(reports()) >= 2)
        process.communicate("go on\n")
    event = reports()[0]
    assert (event.attributes["steplens.span.name"], event.attributes["dl.iteration"]) == ("forward", 3)
    line = (TRAIN + script).splitlines().index("            sys.stdin.readline()") + 1
    assert f'job.py", line {line}, in wait' in event.attributes["code.stacktrace"]
    assert "steplens" not in event.attributes["code.stacktrace"]
    (span,) = [span.raw for span in receiver.spans if span.raw.span_id == event.raw.span_id]
    assert span.trace_id == event.raw.trace_id
    assert span.start_time_unix_nano == event.attributes["steplens.span.start_unix_nano"]
    assert receiver.named("steplens.process.exit")[0].attributes["process.exit.code"] == process.returncode == 3


def test_the_first_report_of_a_stall_has_the_span_that_is_younger_than_its_step(job, receiver):
    script = """
        import time
        def wait(*_):
            sys.stdin.readline()
        train(torch.ones(3, 2))
        time.sleep(0.6)
        model.register_forward_hook(wait)
        train(torch.ones(1, 2))
    """

    def reports():
        return [event for event in receiver.named("steplens.span.open") if event.attributes.get("dl.iteration") == 3]

    with job(TRAIN + script, wait=False, _STEPLENS_STALL_SECONDS="2") as process:
        receiver.wait_for(reports)
        process.communicate("go on\n")
    assert [event.attributes["steplens.span.name"] for event in reports()[:2]] == ["step", "forward"]


def test_the_jobs_own_spans_are_added_to_and_not_repeated(job, receiver):
    result = job(
        TRAIN
        + """
        from nemo.lens import NemoLensConfig, managed_span, setup_telemetry
        from opentelemetry import trace
        handle = setup_telemetry(NemoLensConfig.from_env())
        provider = trace.get_tracer_provider()
        for i, batch in enumerate(torch.utils.data.DataLoader(torch.ones(3, 2))):
            with managed_span("step", "train.step", iteration=100 + i):
                with managed_span("forward_backward", "train.forward_backward"):
                    model(batch).sum().backward()
                with managed_span("optimizer", "train.optimizer"):
                    optimizer.step()
        assert trace.get_tracer_provider() is provider
        assert len(provider._active_span_processor._span_processors) == 1
        handle.shutdown()
        """,
        NEMO_LENS_ENABLED="1",
        NEMO_LENS_SPAN_GROUPS="per_step",
        OTEL_EXPORTER_OTLP_PROTOCOL="http/protobuf",
    )
    assert (result.returncode, result.stderr) == (0, "")
    ours = [span for span in receiver.spans if span.scope == "steplens.python" and span.name != "gc"]
    assert sorted(span.name for span in ours) == sorted(
        ["startup", *["backward", "data_load", "forward", "steplens.work"] * 3]
    )
    for carrier, step in zip(receiver.named("steplens.work"), receiver.named("train.step"), strict=True):
        assert (carrier.raw.parent_span_id, carrier.attributes["dl.samples"]) == (step.raw.span_id, 1)
    passes = receiver.named("train.forward_backward")
    for inner, outer in zip(receiver.named("forward"), passes, strict=True):
        assert (inner.raw.trace_id, inner.raw.parent_span_id) == (outer.raw.trace_id, outer.raw.span_id)
        assert inner.resource == outer.resource
    assert receiver.named("steplens.process.exit")[0].attributes["dl.iteration"] == 103


def test_step_spans_that_go_elsewhere_do_not_replace_ours(hook, spans, monkeypatch):
    import torch
    from opentelemetry.sdk.trace import TracerProvider

    monkeypatch.setenv("_STEPLENS_ENDPOINT", "http://127.0.0.1:1")
    model = torch.nn.Linear(1, 1)
    with TracerProvider().get_tracer("job").start_as_current_span("train.step"):
        model(torch.ones(1)).backward()
        torch.optim.SGD(model.parameters()).step()
    assert [span.name for span in spans()] == ["step", "forward", "backward", "optimizer"]


def test_a_job_under_the_newer_names_of_nemo_lens_keeps_its_own_steps(hook, spans, monkeypatch):
    import opentelemetry.exporter.otlp.proto.http.trace_exporter  # noqa: F401
    import torch
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider

    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    model = torch.nn.Linear(1, 1)
    tracer = TracerProvider(resource=Resource({"nv.dl.rank": 1})).get_tracer("job")
    with tracer.start_as_current_span("nv.dl.training.iteration", attributes={"nv.dl.training.step": 41}):
        model(torch.ones(1)).backward()
        with tracer.start_as_current_span("nv.dl.training.iteration.optimizer_step"):
            torch.optim.SGD(model.parameters()).step()
    assert [(span.name, span.iteration) for span in spans("steplens.work")] == [("forward", 41), ("backward", 41)]


def test_a_sampler_that_reads_the_end_of_a_trace_id_keeps_its_share_of_steps(hook):
    ids = {hook.recorder.new_root("step", 1).trace for _ in range(1000)}
    assert len(ids) == 1000
    assert 50 < sum(int.from_bytes(id[-7:], "big") < 2**56 / 10 for id in ids) < 150


@pytest.fixture
def sender(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url + "/")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20abc")
    return _sender.Sender()


def request(name, **attributes):
    span = Span(name, 1, b"t" * 16, 2**64 - 1, 0, 0)
    span.device_seconds = 0.25
    return _otlp.request(_otlp.resource(attributes), [_otlp.span(span)])


def test_values_keep_their_types(sender, receiver):
    values = {"text": "é" * 200, "int": -1, "float": 0.5, "bool": True, "list": ["a", 1], "map": {"a": b"\0"}}
    sender.add("traces", request("forward", **values))
    sender.send(60)
    (span,) = receiver.spans
    assert repr(span.resource) == repr(values)
    assert span.attributes == {"steplens.device.duration_seconds": 0.25}
    assert receiver.headers[0]["Authorization"] == "Bearer abc"


def test_a_busy_receiver_is_tried_again_and_a_refusal_warns_once(sender, receiver, capfd):
    receiver.refusals = [503, 200, 400, 400]
    for name in "abcd":
        sender.add("traces", request(name))
    sender.send(60)
    assert (receiver.spans, capfd.readouterr().err) == ([], "")
    sender.send(60)
    assert [span.name for span in receiver.spans] == ["a", "d"]
    assert capfd.readouterr().err.count("was lost (HTTP status 400)") == 1


def test_a_pause_that_the_receiver_asks_for_is_kept_until_the_process_ends(sender, receiver):
    receiver.refusals = [429]
    sender.add("traces", request("a"))
    for _ in range(2):
        sender.send(60)
    assert receiver.spans == []
    sender.send(60, urgent=True)
    assert [span.name for span in receiver.spans] == ["a"]


def test_mutual_tls_by_the_variables_of_one_signal(tmp_path, monkeypatch):
    openssl = shutil.which("openssl") or pytest.skip("openssl is not installed")
    certificate, key = str(tmp_path / "certificate.pem"), str(tmp_path / "key.pem")
    options = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([openssl, *options.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(certificate, key)
    with Receiver(tls) as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        for name, file in (("CERTIFICATE", certificate), ("CLIENT_CERTIFICATE", certificate), ("CLIENT_KEY", key)):
            monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_" + name, file)
        sender = _sender.Sender()
        sender.add("traces", request("a"))
        sender.send(60, last_chance=True)
    assert [span.name for span in receiver.spans] == ["a"]


def test_the_backlog_is_bounded_and_keeps_the_newest(sender, receiver, monkeypatch):
    monkeypatch.setattr(_sender, "MAX_BACKLOG_BYTES", 2 * len(request("a")))
    for name in "abcd":
        sender.add("traces", request(name))
    sender.send(60)
    assert [span.name for span in receiver.spans] == ["c", "d"]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, (0, 1)),
        ({"RANK": "3", "WORLD_SIZE": "8", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2"}, (3, 8)),
        ({"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"}, (1, 2)),
        ({"OMPI_COMM_WORLD_RANK": "5", "OMPI_COMM_WORLD_SIZE": "6", "SLURM_PROCID": "0"}, (5, 6)),
        ({"RANK": "1", "WORLD_SIZE": "many"}, (1, None)),
    ],
)
def test_ranks_come_from_the_nearest_launcher(monkeypatch, variables, expected):
    monkeypatch.setattr("os.environ", variables)
    resource = _settings.resource()
    assert (resource["dl.rank"], resource.get("dl.world_size")) == expected


def test_an_exception_that_cannot_be_printed_is_still_described():
    class Odd(Exception):
        __str__ = None

    assert _errors.exception_attributes(Odd())["exception.type"].endswith("Odd")
