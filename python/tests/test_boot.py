"""Getting into a process."""

from pathlib import Path

import pytest


def test_a_process_without_torch_loads_next_to_nothing(job, receiver):
    script = "import sys, threading; print(threading.active_count(), *sys.modules)"
    threads, *with_hook = job(script).stdout.split()
    without = job(script, hooked=False).stdout.split()
    assert threads == "1"
    assert set(with_hook) - set(without) - {"sitecustomize"} == {"steplens", "steplens._imports", "steplens._start"}
    assert receiver.headers == []


def test_the_jobs_own_sitecustomize_runs_once_and_is_the_one_it_imports(job, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "sitecustomize.py").write_text("print('ran'); MARK = 'theirs'")
    result = job("import sitecustomize; print(sitecustomize.MARK)", path=[tmp_path / "own"])
    assert (result.stdout.split(), result.stderr) == (["ran", "theirs"], "")


@pytest.mark.parametrize("source", ["1 / 0", "import not_installed"])
def test_an_error_in_the_jobs_own_sitecustomize_shows_as_it_did(job, tmp_path, source):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "sitecustomize.py").write_text(source)
    with_hook, without = (job("pass", hooked=hooked, path=[tmp_path / "own"]) for hooked in (True, False))
    assert with_hook.stderr == without.stderr != ""


def test_a_torch_that_is_nothing_like_ours_gives_one_warning(job, tmp_path):
    (tmp_path / "torch.py").write_text("VALUE = 7")
    result = job("""
        import importlib.util
        importlib.util.find_spec("torch")
        import torch
        print(torch.VALUE, type(torch.__loader__).__name__, type(torch.__spec__.loader).__name__)
    """)
    assert result.stdout.split() == ["7", "SourceFileLoader", "SourceFileLoader"]
    assert result.stderr.count("steplens: ") == 1


@pytest.mark.parametrize(("endpoint", "hooked"), [("", False), ("http://127.0.0.1:1", True)])
def test_the_standard_switch_turns_the_hook_off_except_under_the_launcher(job, tmp_path, endpoint, hooked):
    (tmp_path / "torch.py").write_text("")
    script = "import sys, torch; print('steplens._hook' in sys.modules)"
    assert job(script, OTEL_SDK_DISABLED="True", _STEPLENS_ENDPOINT=endpoint).stdout.strip() == str(hooked)


@pytest.mark.parametrize("fails_first", [False, True])
def test_an_action_waits_for_a_module_that_is_half_imported(job, tmp_path, fails_first):
    (tmp_path / "framework.py").write_text("import os, inner\nos.environ['READY']\nVALUE = 7")
    (tmp_path / "inner.py").write_text(
        "from steplens._imports import after_import\nafter_import('framework', lambda module: print(module.VALUE))"
    )
    result = job(f"""
        import importlib.machinery, os
        if {fails_first}:
            try:
                import framework
            except KeyError:
                pass
        os.environ["READY"] = "1"
        import framework
        print(type(framework.__spec__) is importlib.machinery.ModuleSpec)
    """)
    assert (result.stdout.split(), result.stderr) == (["7", "True"], "")


def test_the_public_names_are_documented_and_no_others_show():
    import steplens

    reference = (Path(__file__).parents[2] / "docs" / "reference" / "python.md").read_text()
    for name in steplens.__all__:
        assert getattr(steplens, name).__doc__
        assert f"`{name}" in reference
    assert sorted(name for name in vars(steplens) if not name.startswith("_")) == steplens.__all__
