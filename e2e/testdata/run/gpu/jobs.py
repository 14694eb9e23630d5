"""Ordinary single-GPU training jobs, each with one common mistake or none.

Usage: jobs.py CASE [--truth FILE] [--profile FILE]
With --truth the job measures itself: seconds a step between two synchronisations and,
from the profiler, the share of a step in which a kernel or copy ran.
"""

import argparse
import gc
import io
import json
import os
import subprocess
import sys
import tempfile
import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset

VOCAB = 16384


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        b, t, w = x.shape
        q, k, v = self.qkv(self.norm1(x)).view(b, t, 3, w // 64, 64).permute(2, 0, 3, 1, 4)
        x = x + self.out(
            F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).reshape(b, t, w)
        )
        return x + self.down(F.gelu(self.up(self.norm2(x))))


class Lm(nn.Module):
    def __init__(self, width=1024, layers=12):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(layers)))
        self.head = nn.Linear(width, VOCAB)

    def forward(self, tokens):
        logits = self.head(self.blocks(self.embed(tokens)))
        return F.cross_entropy(logits.flatten(0, 1), tokens.roll(-1, 1).flatten())


def spin(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


class Tokens(Dataset):
    def __init__(self, length, seconds=0.0):
        self.length, self.seconds = length, seconds

    def __len__(self):
        return 1 << 20

    def __getitem__(self, index):
        spin(self.seconds)
        return torch.randint(VOCAB, (self.length,))


class Jpegs(Dataset):
    def __init__(self):
        from PIL import Image
        from torchvision import transforms

        self.image, buffer = Image, io.BytesIO()
        Image.effect_noise((500, 375), 40).convert("RGB").save(buffer, "JPEG", quality=90)
        self.data = buffer.getvalue()
        self.transform = transforms.Compose(
            [transforms.RandomResizedCrop(224), transforms.ToTensor()]
        )

    def __len__(self):
        return 1 << 20

    def __getitem__(self, index):
        return self.transform(self.image.open(io.BytesIO(self.data))), index % 1000


def tokenize(seconds):
    spin(seconds)


def log_to_dashboard(loss, seconds):
    loss.item()
    time.sleep(seconds)


def lm_steps(case):
    batch, length = {"small-batch": (1, 256), "small-batch-graphs": (1, 256)}.get(case, (16, 1024))
    options = {"num_workers": 2, "pin_memory": True}
    dataset = Tokens(
        length,
        {"slow-workers": 0.016, "hidden-loader": 0.0016, "exposed-loader": 0.0016}.get(case, 0),
    )
    if case in ("hidden-loader", "exposed-loader"):
        options["num_workers"] = 0
    model = Lm(layers=2 if case == "recompile" else 12).cuda()
    optimizer = torch.optim.AdamW(
        model.parameters(), lr=1e-4, fused=True, capturable=case == "small-batch-graphs"
    )
    if case == "recompile":
        model = torch.compile(model, dynamic=False)
    if case == "compiled":
        for block in model.blocks:
            block.compile()
    loader = iter(DataLoader(dataset, batch_size=batch, **options))
    kept, folder, neighbour = [], tempfile.mkdtemp(), None

    def train(tokens):
        with torch.autocast("cuda", torch.bfloat16, enabled=case != "fp32"):
            loss = model(tokens)
        loss.backward()
        return loss

    if case == "small-batch-graphs":
        static, side, graph = next(loader).cuda(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
        with torch.cuda.stream(side):
            for _ in range(3):
                train(static)
                optimizer.step()
                optimizer.zero_grad()
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(graph):
            train(static)
            optimizer.step()
        while True:
            static.copy_(next(loader), non_blocking=True)
            graph.replay()
            yield

    for step in range(1 << 20):
        if case == "own-loader":
            tokenize(0.04)
            tokens = torch.randint(VOCAB, (batch, length)).cuda()
        else:
            tokens = next(loader).cuda(non_blocking=True)
        if case == "recompile":
            tokens = tokens[:, : length - 64 * min(step // 15, 4)].contiguous()
        loss = train(tokens)
        if case == "per-tensor-sync":
            for parameter in model.parameters():
                for figure in (
                    parameter.norm,
                    parameter.grad.norm,
                    parameter.grad.max,
                    parameter.grad.std,
                ):
                    figure().item()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if case in ("loss-item", "exposed-loader", "own-loader", "neighbour", "leak"):
            loss.item()
        if case == "slow-logging":
            log_to_dashboard(loss, 0.03)
        if case == "empty-cache":
            gc.collect()
            torch.cuda.empty_cache()
        if case == "leak":
            kept.append(torch.empty(2 << 30, dtype=torch.uint8, device="cuda"))
        if case == "checkpoint" and step % 25 == 24:
            torch.save(model.state_dict(), f"{folder}/model.pt")
        if case == "neighbour" and step == 5:
            code = (
                "import torch,time\nx=torch.randn(8192,8192,device='cuda').bfloat16()\n"
                "t=time.time()\nwhile time.time()-t<9: (x@x).sum().item()"
            )
            clean = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
            neighbour = subprocess.Popen([sys.executable, "-c", code], env=clean)
            kept.append(neighbour)
        yield


def vision_steps(case):
    import torchvision

    model = torchvision.models.resnet50().cuda().to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    workers = 2 if case == "resnet-few-workers" else 14
    for images, labels in DataLoader(Jpegs(), batch_size=128, num_workers=workers, pin_memory=True):
        images = images.cuda(non_blocking=True).contiguous(memory_format=torch.channels_last)
        with torch.autocast("cuda", torch.bfloat16):
            loss = F.cross_entropy(model(images), labels.cuda(non_blocking=True))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield


def busy_seconds(profile):
    spans = sorted(
        (e.time_range.start, e.time_range.end)
        for e in profile.events()
        if e.device_type == torch.autograd.DeviceType.CUDA and not e.is_user_annotation
    )
    busy, reached = 0, spans[0][0]
    for start, end in spans:
        busy, reached = busy + max(0, end - max(start, reached)), max(reached, end)
    return busy / 1e6


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("case")
    parser.add_argument("--truth")
    parser.add_argument("--profile")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(2)
    steps = (vision_steps if args.case.startswith("resnet") else lm_steps)(args.case)
    count = {
        "fp32": 25,
        "small-batch": 200,
        "small-batch-graphs": 200,
        "recompile": 85,
        "leak": 100,
        "neighbour": 120,
    }.get(args.case, 55)
    if args.truth:
        count = min(count, 30)
    for _ in range(5):
        next(steps)
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(count):
        next(steps)
    torch.cuda.synchronize()
    result = {"case": args.case, "step_seconds": (time.perf_counter() - began) / count}
    if args.truth:
        schedule = torch.profiler.schedule(wait=0, warmup=1, active=4, repeat=1)
        with torch.profiler.profile(schedule=schedule) as profile:
            for index in range(5):
                next(steps)
                if index in (0, 4):
                    torch.cuda.synchronize()
                profile.step()
        result["gpu_busy_seconds"] = busy_seconds(profile) / 4
        if args.profile:
            profile.export_chrome_trace(args.profile)
        with open(args.truth, "a") as out:
            print(json.dumps(result), file=out)
    print("MEASURED", json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
