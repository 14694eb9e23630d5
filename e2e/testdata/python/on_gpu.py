"""On the stand-in GPU, one block launches 30 ms of kernels, and a sleep in another is hidden."""

import sys
import time
from pathlib import Path

import steplens
import torch

sys.path.append(str(Path(__file__).parent.parent / "run" / "gpu"))
import standin

gpu, model = standin.GPU(), torch.nn.Linear(4, 1)
model.register_forward_hook(lambda *_: gpu.launch(0.03))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
with steplens.record() as recording:
    gpu.attach()
    for _ in range(30):
        model(torch.ones(2, 4)).sum().backward()
        with steplens.span("average"):
            gpu.launch(0.03)
        with steplens.span("hidden"):
            time.sleep(0.01)
        optimizer.step()
report = recording.report
assert abs(report.budget.phases["average"] - 0.9) < 0.1, report
assert report.budget.phases.get("hidden", 0) < 0.1 and not report.findings + report.hints, report
assert "GPU time" in report.text, report
print(report)
