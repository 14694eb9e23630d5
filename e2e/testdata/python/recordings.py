"""Records twice, and reads the results in each way. It works alone and under the launcher."""

import json
import os
import sys
import threading
import time

import job
import pandas
import steplens

alone = "_STEPLENS_FOLDER" not in os.environ
job.train(3, slow=False)
with steplens.record("job") as slow:
    job.train(40, slow=True)
job.train(3, slow=False)
recording = steplens.record("job")
job.train(30, slow=False)
quick, report = recording.stop(), slow.report

assert [each.json["training"]["steps"] for each in (report, quick)] == [40, 30], (report, quick)
assert [(f.kind, f.function) for f in report.findings] == [("slow_code", "score")], report
assert not quick.findings, quick
assert 1.5 < report.budget.phases["score"] < 2.5, report.budget
assert abs(sum(report.budget.parts.values()) - report.budget.seconds) < 0.001
assert str(report).startswith(f"run {slow.id} ") and report.markdown.startswith("## run job-")
assert "better" in str(steplens.diff(report, quick))

with steplens.record(data="other") as first:
    job.train(10, slow=False)
with steplens.record(data="other") as second:
    job.train(10, slow=True)
assert "worse" in str(steplens.diff(first.report, second.report))

runs = pandas.DataFrame(steplens.runs()).set_index("id")
assert runs.start[report.id] < runs.start[quick.id]
query = f"SELECT step, signals FROM steps WHERE run = '{quick.id}' ORDER BY step"
signals = pandas.DataFrame(steplens.sql(query)).signals
read = [json.loads(each) if isinstance(each, str) else each for each in signals]
assert [round(100 * each["accuracy"]) for each in read] == list(range(30)), read

try:
    with steplens.record() as failed:
        job.train(3, slow=False)
        raise KeyError("the job's own")
except KeyError:
    assert [f.kind for f in failed.report.findings] == ["crash"], failed.report
else:
    sys.exit("the recording swallowed an error")

for mistake, cause in (
    (lambda: steplens.report("absent"), 'no stored run is named "absent"'),
    (lambda: steplens.diff(report, steplens.report(quick.id, steps="0-9")), "narrowed"),
    (lambda: steplens.diff(report, first.report), "one data folder"),
    (lambda: steplens.sql("DROP VIEW spans"), "SELECT"),
    (lambda: steplens.record().stop(), "nothing was recorded" if alone else ""),
):
    try:
        mistake()
        assert not cause, cause
    except steplens.Error as error:
        assert cause in str(error), error

deadline = time.monotonic() + 30
while alone and any("steplens" in thread.name for thread in threading.enumerate()):
    assert time.monotonic() < deadline, "the hook's threads outlive the recording"
    time.sleep(0.1)
