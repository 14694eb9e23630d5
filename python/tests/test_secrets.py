"""What the hook sends holds no credential."""

import re
from pathlib import Path

import pytest

from steplens._errors import exception_attributes
from steplens._secrets import REDACTED, mask

LINES = (Path(__file__).parents[2] / "testdata" / "credentials.txt").read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize("line", [line for line in LINES if line and not line.startswith("#")])
def test_mask(line):
    want = re.sub("«.*?»", REDACTED, line)
    assert mask(re.sub("[«»]", "", line)) == want
    assert mask(want) == want


@pytest.mark.parametrize("before", [0, 1980])
def test_an_exception_is_masked_wherever_it_is_cut(before):
    message = exception_attributes(OSError(" " * before + "https://me:hunter2hunter2hunter2@example.com"))[
        "exception.message"
    ]
    assert "hunter" not in message
    assert message.strip().startswith("https://" + REDACTED)


def test_the_jobs_own_resource_gets_the_process_id_and_no_command_line(job):
    result = job("""
        import os
        from opentelemetry.sdk.resources import Resource
        attributes = Resource.create().attributes
        print(attributes["process.pid"] == os.getpid(), [key for key in attributes if "command" in key])
        print(Resource.create({"process.pid": 7}).attributes["process.pid"])
    """)
    assert (result.stdout, result.stderr) == ("True []\n7\n", "")
