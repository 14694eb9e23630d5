"""A plain DDP job on CPUs, which knows nothing of steplens. One rank can be slowed or hung.

steplens run -- torchrun --nproc-per-node 3 examples/pytorch/ddp.py --slow-rank 1
"""

import argparse
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

FEATURES, BATCH = 32, 16
# The model is tiny, so that the job runs anywhere. A sleep stands in for a large one's compute.
FORWARD_SECONDS = 0.1


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(FEATURES, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, inputs: torch.Tensor, seconds: float) -> torch.Tensor:
        time.sleep(seconds)
        outputs: torch.Tensor = self.layers(inputs)
        return outputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--slow-rank", type=int, help="is twice as slow from step 15 on")
    parser.add_argument("--hang-rank", type=int, help="stops in step 15")
    arguments = parser.parse_args()

    dist.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(Model())
    optimizer = torch.optim.AdamW(model.parameters())
    rows = torch.randn(arguments.steps * BATCH, FEATURES)
    loader = DataLoader(TensorDataset(rows, rows.sum(dim=1, keepdim=True)), BATCH)

    for step, (inputs, targets) in enumerate(loader):
        seconds = FORWARD_SECONDS
        if step >= 15 and dist.get_rank() == arguments.slow_rank:
            seconds *= 2
        if step == 15 and dist.get_rank() == arguments.hang_rank:
            seconds = 3600
        torch.autograd.backward(nn.functional.mse_loss(model(inputs, seconds), targets))
        optimizer.step()
        optimizer.zero_grad()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
