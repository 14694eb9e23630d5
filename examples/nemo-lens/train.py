"""A small DDP job, instrumented with nemo-lens, in which one rank can be slowed.

It runs on CPUs over gloo; README.md has the commands.
"""

import argparse
import time

import torch
import torch.distributed as dist
from nemo.lens import NemoLensConfig, managed_span, setup_telemetry
from torch import nn
from torch.nn.parallel import DistributedDataParallel

FEATURES = 32
# The model is tiny, so that the job runs anywhere. Sleeps stand in for a large one's compute.
FORWARD_SECONDS = 0.05
BACKWARD_SECONDS = 0.08


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--slow-rank", type=int, help="the rank whose forward pass is slowed")
    parser.add_argument("--slow-from", type=int, default=15, help="the first slowed step")
    parser.add_argument("--delay", type=float, default=0.12, help="seconds added to each pass")
    return parser.parse_args()


def train(arguments: argparse.Namespace, rank: int) -> None:
    layers = nn.Sequential(nn.Linear(FEATURES, 64), nn.ReLU(), nn.Linear(64, 1))
    model = DistributedDataParallel(layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    for step in range(arguments.steps):
        with managed_span("step", "train.step", iteration=step):
            with managed_span("step", "train.data"):
                inputs = torch.randn(16, FEATURES)
                targets = inputs.sum(dim=1, keepdim=True)
            with managed_span("forward_backward", "train.forward"):
                loss = nn.functional.mse_loss(model(inputs), targets)
                slowed = rank == arguments.slow_rank and step >= arguments.slow_from
                time.sleep(FORWARD_SECONDS + (arguments.delay if slowed else 0))
            # DDP's all-reduce has no span: the healthy ranks will seem slow in here.
            with managed_span("forward_backward", "train.backward"):
                time.sleep(BACKWARD_SECONDS)
                torch.autograd.backward(loss)
            with managed_span("optimizer", "train.optimizer"):
                optimizer.step()
                optimizer.zero_grad()


def main() -> None:
    arguments = parse_arguments()
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    telemetry = setup_telemetry(NemoLensConfig.from_env(), rank, dist.get_world_size())
    try:
        with managed_span("job", "train"):
            train(arguments, rank)
    finally:
        telemetry.shutdown()
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
