"""Jobs that stop, each for one reason. Their ranks are forked, which imports PyTorch only once."""

import argparse
import datetime
import os
import threading
import time

import torch
import torch._dynamo  # Each rank's optimizer would import it.
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("job", choices=["ddp", "grid"])
parser.add_argument("--fault", default="", help="what goes wrong; see below")
parser.add_argument("--rank", type=int, default=1, help="where it goes wrong")
parser.add_argument("--ranks", type=int, default=3)
parser.add_argument("--timeout", type=float, default=600, help="of a collective, in seconds")
parser.add_argument("--dump", help="write the flight recorder's dumps to this folder, and exit")
args = parser.parse_args()


def has(fault):
    return args.fault == fault and dist.get_rank() == args.rank


def evaluate(model):
    model.eval()
    with torch.no_grad():
        model(torch.randn(4, 8))  # evaluates here
    model.train()


def upload():
    time.sleep(3600)  # uploads here


def ddp():
    layers = [nn.Linear(8, 8)] + [nn.BatchNorm1d(8)] * (args.fault == "evaluates")
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    pair = dist.new_group([0, 1]) if args.fault == "other-group" else None
    for epoch in range(3):
        short = epoch == 1 and (has("short") or has("short-unnoticed") or has("short-and-leaves"))
        for batch in DataLoader(torch.randn(4 * (6 - short), 8), batch_size=4):
            model(batch).mean().backward()
            optimizer.step()
        if short and has("short-and-leaves"):
            return
        if epoch == 1 and has("evaluates"):
            evaluate(model)
        if epoch == 1 and has("side-work"):
            upload()
        if epoch == 1 and has("other-group"):
            dist.all_reduce(torch.ones(2), group=pair)  # strays here
        if args.fault != "short-unnoticed" or epoch == 2:
            dist.barrier()


def grid():
    """Eight ranks: two stages of a pipeline, each with two tensor ranks, twice over."""
    mesh = dist.init_device_mesh("cpu", (2, 2, 2), mesh_dim_names=("stage", "data", "tensor"))
    rank, layer = dist.get_rank(), nn.Linear(8, 8)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.01)
    for step in range(10):
        batch = torch.randn(4, 8)
        if rank >= 4:
            dist.recv(batch, rank - 4, group=mesh["stage"].get_group())
        output = layer(batch)
        if step == 5 and has("stuck"):
            time.sleep(3600)  # stuck here
        dist.all_reduce(output.detach(), group=mesh["tensor"].get_group())
        gradient = torch.ones(4, 8)
        if rank >= 4:
            dist.send(gradient, rank - 4, group=mesh["stage"].get_group())
        else:
            dist.send(output.detach(), rank + 4, group=mesh["stage"].get_group())
            dist.recv(gradient, rank + 4, group=mesh["stage"].get_group())
        output.backward(gradient)
        dist.all_reduce(layer.weight.grad, group=mesh["data"].get_group())
        optimizer.step()


def dump():
    with open(f"{args.dump}/trace_rank_{dist.get_rank()}", "wb") as file:
        file.write(torch._C._distributed_c10d._dump_fr_trace())
    time.sleep(2)
    os._exit(0)


def run_rank(rank):
    timeout = datetime.timedelta(seconds=args.timeout)
    meeting = f"file://{os.getcwd()}/meeting"
    dist.init_process_group("gloo", meeting, timeout, args.ranks, rank)
    if args.dump:
        threading.Timer(5, dump).start()
    {"ddp": ddp, "grid": grid}[args.job]()


torch.multiprocessing.start_processes(run_rank, nprocs=args.ranks, start_method="fork")
