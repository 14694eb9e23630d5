"""Four ranks over real NCCL on one GPU, with one fault or none. Usage: torchrun ... ranks.py CASE

NCCL refuses two ranks on one GPU of one host, so each rank claims a host of its own and they talk
over loopback sockets. Compute is a kernel that spins on the clock, which runs on while the GPU
serves another rank: so ranks do not slow each other, beyond time slices of a few milliseconds.
"""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

rank = int(os.environ["RANK"])
# NCCL reads these when it makes its first communicator.
os.environ.update(
    NCCL_HOSTID=f"host{rank}",
    NCCL_SOCKET_IFNAME="lo",
    NCCL_IB_DISABLE="1",
    NCCL_P2P_DISABLE="1",
    NCCL_SHM_DISABLE="1",
)

case = sys.argv[1]
style, fault = case.split("-", 1)
CYCLES_PER_MS = 1_980_000
step = 0


class Spin(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, ms):
        ctx.ms = ms
        torch.cuda._sleep(int(ms * CYCLES_PER_MS))
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        torch.cuda._sleep(int(2 * ctx.ms * CYCLES_PER_MS))
        return gradient, None


class Layer(nn.Linear):
    def __init__(self):
        super().__init__(64, 64)

    def forward(self, x):
        slow = fault.startswith("slow-gpu") and rank == 2 and step >= 15
        return Spin.apply(super().forward(x), 30 * (1.5 if slow else 1))


torch.cuda.set_device(0)
dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
model = nn.Sequential(*(Layer() for _ in range(3))).cuda()
if style == "ddp":
    model = nn.parallel.DistributedDataParallel(model)
elif style == "fsdp2":
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh("cuda", (dist.get_world_size(),))
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
elif style == "tp":
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Replicate
    from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

    class Shard(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(64, 64)

        def forward(self, x):
            slow = fault.startswith("slow-gpu") and rank == 2 and step >= 15
            return self.linear(Spin.apply(x, 30 * (1.5 if slow else 1)))

    model = nn.Sequential(*(Shard() for _ in range(3))).cuda()
    mesh = init_device_mesh("cuda", (dist.get_world_size(),))
    for module in model:
        parallelize_module(module, mesh, {"linear": ColwiseParallel(output_layouts=Replicate())})
optimizer = torch.optim.AdamW(model.parameters())
times = []
for step, batch in enumerate(DataLoader(torch.randn(40 * 8, 64), batch_size=8, pin_memory=True)):
    if fault == "slow-host" and rank == 1 and step >= 15:
        time.sleep(0.12)
    if fault == "hang" and rank == 3 and step == 12:
        time.sleep(600)
    if fault == "gpu-hang" and rank == 3 and step == 12:
        torch.cuda._sleep(25_000 * CYCLES_PER_MS)
    loss = model(batch.cuda(non_blocking=True).requires_grad_()).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if not fault.endswith("no-sync") or step in (4, 14, 39):
        loss.item()
    times.append(time.perf_counter())
if rank == 0:
    before, after = (times[14] - times[4]) / 10, (times[39] - times[14]) / 25
    print(
        f"MEASURED {case} before {before:.4f} after {after:.4f} cost {25 * (after - before):.3f}",
        flush=True,
    )
dist.destroy_process_group()
