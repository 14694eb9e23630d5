"""A loop with phases and a figure of its own. Sleeps stand in for work."""

import time

import steplens
import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
model.register_forward_hook(lambda *_: time.sleep(0.02))


@steplens.span
def score(seconds):
    time.sleep(seconds)  # the slow line


def train(steps, slow):
    with steplens.span("epoch"):
        for step, batch in enumerate(torch.utils.data.DataLoader(torch.ones(steps, 4))):
            model(batch).sum().backward()
            score(0.04 if slow else 0)
            optimizer.step()
            steplens.figure("accuracy", step / 100)
