"""Hand-written loops with one fault each. Usage: loops.py SHAPE [--mended]

Sleeps stand in for the GPU, so that ranks do not compete for cores. Several ranks need torchrun.
"""

import gc
import os
import re
import subprocess
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

shape, faulty = sys.argv[1], "--mended" not in sys.argv
rank, steps = int(os.environ.get("RANK", "0")), int(os.environ.get("STEPS", "40"))


def planted(name):
    return faulty and shape == name


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(64, 8), nn.Linear(8, 64)

    def forward(self, tokens):
        time.sleep(0.05 * tokens.numel() / 64)
        if planted("slower-line") and step >= steps // 2:
            look_up()
        return self.head(self.embed(tokens))


def look_up():
    time.sleep(0.04)  # look up


def score():
    re.fullmatch(r"(a+)+", "a" * 21 + "b")  # hold the GIL


def convert():
    subprocess.run(["sleep", "0.5"], check=True)  # wait for a child


def decode():
    time.sleep(0.004)


def tokenize():
    time.sleep(0.004)


def align():
    time.sleep(0.004)


def metrics():
    decode()
    tokenize()
    align()


def collate(rows):
    if planted("collator"):
        time.sleep(0.05)  # collate
    return torch.stack(rows)


def open_shards(_):
    if planted("epoch-start"):
        time.sleep(0.6)


def stream(loader):
    for batch in loader:
        time.sleep(0.05)  # stream
        yield batch


def epochs(rows):
    loader = DataLoader(
        rows[:40], 4, num_workers=1, worker_init_fn=open_shards, multiprocessing_context="fork"
    )
    for _ in range(steps // 10):
        yield from loader


def evaluate():
    model.eval()
    with torch.no_grad():
        for batch in DataLoader(rows[:40], 4):
            net(batch)
    model.train()


def scale(logits, factor):  # compiled
    return logits * factor


torch.manual_seed(rank)
model = net = Model()
if planted("in-forward"):
    net.head.register_forward_pre_hook(lambda *_: score())
if "RANK" in os.environ:
    dist.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(net)
optimizer, kept = torch.optim.AdamW(model.parameters()), []
rows = torch.randint(64, (4 * steps, 16))
batches = epochs(rows) if shape == "epoch-start" else DataLoader(rows, 4, collate_fn=collate)
compiled = (
    torch.compile(scale, backend="aot_eager", dynamic=False) if shape == "recompiling" else None
)
if shape == "garbage":
    kept = [[i] for i in range(1_000_000)]

for step, batch in enumerate(stream(batches) if planted("generator") else batches):
    if planted("curriculum"):
        batch = batch.repeat(1, 1 + step // 12)
    if planted("uneven"):
        batch = batch.repeat(1, int(torch.randint(1, 4, ())))
    if planted("longer-batches") and rank == 1:
        batch = batch.repeat(1, 2)
    logits = model(batch)
    if compiled:
        logits = compiled(logits, 1 + step // 5 if faulty else 1)
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), batch.flatten())
    if planted("diverged") and step >= steps // 2:
        loss = loss / 0 * 0
    if planted("gil"):
        score()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if planted("child") and step % 8 == 3:
        convert()
    if planted("helpers"):
        metrics()  # helpers
    if planted("garbage"):
        gc.collect()
    if planted("leak"):
        kept.append(torch.ones(1 << 20))
    if planted("cache") and step < steps // 3:
        kept.append(torch.ones(2 << 20))
    if planted("one-rank-logs") and rank == 0:
        look_up()
    if planted("evaluation") and rank == 0 and step % 10 == 4:
        evaluate()
if dist.is_initialized():
    dist.destroy_process_group()
