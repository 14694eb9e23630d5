"""Runs cells in a real Jupyter kernel, and writes what the last one shows to a file."""

import sys
from pathlib import Path

import nbclient
from nbformat.v4 import new_code_cell, new_notebook

cells = [
    "import steplens\nrecording = steplens.record()",
    "import job, time\n@steplens.span\ndef score(seconds):\n    time.sleep(seconds)",
    "job.score = score\njob.train(20, slow=True)",
    "time.sleep(1)",
    "job.train(20, slow=True)",
    "report = recording.stop()\nassert report.json['budget']['idle_seconds'] >= 1\nreport",
]
notebook = new_notebook(cells=[new_code_cell(cell) for cell in cells])
nbclient.NotebookClient(notebook, timeout=120).execute()
shown = notebook.cells[-1].outputs[-1].data
assert shown["text/plain"].startswith("run notebook-"), shown["text/plain"]
for text in (" 40 steps", "score (In[2]:4)"):
    assert text in shown["text/plain"], shown["text/plain"]
Path(sys.argv[1]).write_text(
    f"<!doctype html><meta charset=utf-8><main>{shown['text/html']}</main>"
)
