"""A plain training script that knows nothing of steplens. Sleeps stand in for compute."""

import argparse
import contextlib
import ctypes
import os
import signal
import socket
import sys
import time

import torch
import torch.distributed as dist
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--fault", default="", help="what goes wrong; see below")
parser.add_argument("--rank", type=int, default=1, help="where it goes wrong")
parser.add_argument("--model", choices=["ddp", "batchnorm", "fsdp", "fsdp2"], default="ddp")
parser.add_argument("--steps", type=int, default=25)
parser.add_argument("--lens", action="store_true", help="make nemo-lens spans")
parser.add_argument("--spawn", type=int, help="start this many ranks with torch.multiprocessing")
parser.add_argument("--fork", type=int, help="the same by forking, which imports PyTorch only once")
parser.add_argument("--store", help="a folder in which ranks meet, if torchrun does not start them")
parser.add_argument("--announce", type=int, help="say when this step is reached")
args = parser.parse_args()

COMPUTE, DELAY, FATAL_STEP = 0.1, 0.15, 4


def has(fault: str) -> bool:
    return args.fault == fault and (not dist.is_initialized() or dist.get_rank() == args.rank)


class Rows(torch.utils.data.Dataset[torch.Tensor]):
    def __len__(self) -> int:
        return 2 * args.steps

    def __getitem__(self, index: int) -> torch.Tensor:
        if has("slow-loader"):
            time.sleep(DELAY / 2)
        return torch.randn(8)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 6))
        if args.model == "batchnorm":
            self.layers.append(nn.BatchNorm1d(6))

    def forward(self, batch: torch.Tensor, step: int) -> torch.Tensor:
        time.sleep(COMPUTE + DELAY * has("slow-forward"))
        if step == args.announce:
            print("at step", step, file=sys.stderr)
        if step == FATAL_STEP:
            if has("stuck"):
                time.sleep(3600)  # stuck here
            if has("gil"):
                ctypes.PyDLL(None).sleep(3600)  # holds the GIL here
            if has("raise"):
                raise ValueError("the loss is not a number")  # raises here
            if has("killed"):
                os.kill(os.getpid(), signal.SIGKILL)
        return self.layers(batch)


def distribute(model: nn.Module) -> nn.Module:
    if args.model == "fsdp":
        from torch.distributed.fsdp import FullyShardedDataParallel

        return FullyShardedDataParallel(model, device_id=torch.device("cpu"))
    if args.model == "fsdp2":
        from torch.distributed.fsdp import fully_shard

        return fully_shard(model, mesh=dist.init_device_mesh("cpu", (dist.get_world_size(),)))
    return nn.parallel.DistributedDataParallel(model)


def train() -> None:
    def span(group: str, name: str, **attributes: int) -> contextlib.AbstractContextManager[object]:
        return (
            lens.managed_span(group, name, **attributes) if args.lens else contextlib.nullcontext()
        )

    if args.lens:
        from nemo import lens

        lens.setup_telemetry(lens.NemoLensConfig.from_env(), dist.get_rank(), dist.get_world_size())
    model = distribute(Model()) if dist.is_initialized() else Model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step, batch in enumerate(torch.utils.data.DataLoader(Rows(), batch_size=2)):
        with span("step", "train.step", iteration=step):
            with span("forward_backward", "train.forward"):
                loss = model(batch, step).square().mean()
            loss.backward()
            with span("optimizer", "train.optimizer"):
                optimizer.step()
                optimizer.zero_grad()


def hang_up() -> None:
    """Close gloo's connections, which the model keeps open after the group is destroyed."""
    for fd in range(3, 256):
        with (
            contextlib.suppress(OSError),
            socket.fromfd(fd, socket.AF_INET, socket.SOCK_STREAM) as connection,
        ):
            connection.getpeername()
            connection.shutdown(socket.SHUT_RDWR)


def run_rank(rank: int, ranks: int, store: str | None) -> None:
    meeting = store and f"file://{store}/meeting"
    dist.init_process_group("gloo", init_method=meeting, rank=rank, world_size=ranks)
    try:
        train()
    finally:
        linger = has("raise")
        dist.destroy_process_group()
        # Its peers now die first, and are the ones that torchrun blames.
        if linger:
            hang_up()
            time.sleep(3600)


if __name__ == "__main__":
    if args.spawn:
        torch.multiprocessing.spawn(run_rank, (args.spawn, os.getcwd()), args.spawn)
    elif args.fork:
        import torch._dynamo  # Each rank's optimizer would import it.

        torch.multiprocessing.start_processes(
            run_rank, (args.fork, os.getcwd()), args.fork, start_method="fork"
        )
    elif "RANK" in os.environ:
        run_rank(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), args.store)
    else:
        train()
