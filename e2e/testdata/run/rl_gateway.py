"""A hand-written RL loop whose agents call model servers through the gateway.

Usage: rl_gateway.py GATEWAY [--ahead]
With --ahead, the next batch is made while this one is trained on.
"""

import json
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import torch
from stopwatch import timing

GATEWAY, STEPS, ROLLOUTS, TURNS = sys.argv[1], 10, 8, 2
model = torch.nn.Sequential(torch.nn.Embedding(256, 8), torch.nn.Linear(8, 256))
model[0].register_forward_pre_hook(lambda *_: time.sleep(0.15))
optimizer = torch.optim.AdamW(model.parameters())
agents = ThreadPoolExecutor(ROLLOUTS)


def post(url, body):
    request = urllib.request.Request(
        url, json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    with urllib.request.urlopen(request) as reply:
        return reply.read()


def roll_out(step, n):
    rollout = f"{GATEWAY}/rollouts/{step}-{n}"
    for turn in range(TURNS):
        time.sleep(0.05 * turn)
        question = {"model": "tiny", "prompt": "Go on.", "max_tokens": 150 + 10 * n, "stream": True}
        answer = post(f"{rollout}/step/{step}/v1/completions", question)
    post(rollout, {"status": "completed", "reward": n % 2})
    return list(answer[:64])


def begin(step):
    return [agents.submit(roll_out, step, n) for n in range(ROLLOUTS)]


coming = begin(0) if "--ahead" in sys.argv else None
for step in range(STEPS):
    with timing("rollouts"):
        answers = [rollout.result() for rollout in coming or begin(step)]  # waits
    coming = begin(step + 1) if coming and step + 1 < STEPS else None
    model(torch.tensor(answers)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
