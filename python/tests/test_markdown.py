"""The command's Markdown, as a real parser reads it."""

import json
import os
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import steplens

NAMES = [
    "a|b",
    "*a* _b_ `c`",
    "<img src=x>",
    "[a](b) ![c](d)",
    "a\\|b &amp;",
    "~~a~~",
    "# a",
    "1. a",
    "- a",
    "http://a.example",
]


@pytest.mark.parametrize("name", NAMES)
def test_a_name_stays_text(name, tmp_path, monkeypatch):
    command = os.environ.get("STEPLENS_TEST_BINARY", Path(__file__).parents[2] / "bin" / "steplens")
    monkeypatch.setenv("_STEPLENS_COMMAND", str(command))

    def span(name, number):
        start = 1_790_000_000_000_000_000 + number * 10**9
        ids = {"traceId": f"{number + 1:032x}", "spanId": os.urandom(8).hex()}
        return {**ids, "name": name, "startTimeUnixNano": str(start), "endTimeUnixNano": str(start + 10**9)}

    resource = {"attributes": [{"key": "steplens.run.id", "value": {"stringValue": name}}]}
    spans = [span(each, number) for number in range(8) for each in ("step", name)]
    path = tmp_path / "spans.json"
    path.write_text(json.dumps({"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": spans}]}]}))

    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(steplens.report(path).markdown)
    inline = [token.children for token in tokens if token.type == "inline"]
    texts = ["".join(child.content for child in children).replace("\u200b", "") for children in inline]
    assert f"run {name}" in texts
    assert name in texts
    assert {child.type for children in inline for child in children} <= {"text", "strong_open", "strong_close"}
