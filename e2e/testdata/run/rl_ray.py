"""An RL loop of Ray's actors: three that generate, one that scores without PyTorch, and a learner.

Usage: rl_ray.py [FAULT...]. A sleep stands in for a GPU. The actors are killed at the end.
"""

import asyncio
import os
import pathlib
import sys
import tempfile
import time

# Ray asks the clouds' metadata addresses, even with usage statistics off, unless this file exists.
# The last setting keeps it on loopback.
home = tempfile.TemporaryDirectory(prefix="r", dir="/tmp", ignore_cleanup_errors=True)
pathlib.Path(home.name, "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
os.environ.update(
    HOME=home.name, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"
)

import ray  # noqa: E402
from stopwatch import timing  # noqa: E402

FAULTS, STEPS = sys.argv[1:], 12


def make_model(seconds):
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(8, 8))
    model[0].register_forward_pre_hook(lambda *_: time.sleep(seconds))
    return torch, model


@ray.remote
class Sampler:
    def __init__(self, seconds):
        self.torch, self.model = make_model(seconds)

    def act(self):
        batch = self.torch.randn(4, 8)
        with self.torch.no_grad():
            for _ in range(10):
                batch = self.model(batch)
        return batch.tolist()

    def set_weights(self, seconds):
        time.sleep(seconds)


@ray.remote
class Grader:
    async def score(self, seconds):
        await asyncio.sleep(seconds)

    async def refuse(self):
        raise ValueError("no such task")


@ray.remote
class Learner:
    def __init__(self):
        self.torch, self.model = make_model(0.04)
        self.optimizer = self.torch.optim.AdamW(self.model.parameters())

    def update(self, batches):
        for batch in batches:
            self.model(self.torch.tensor(batch)).square().mean().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()


def main():
    loopback = {
        "address": "local",
        "_node_ip_address": "127.0.0.1",
        "include_dashboard": False,
        "_temp_dir": home.name,
    }
    # Ray only counts GPUs, and needs none to be there.
    gpus = int("own-gpus" in FAULTS)
    ray.init(num_cpus=5, num_gpus=gpus, object_store_memory=100 << 20, **loopback)
    samplers = [
        Sampler.remote(0.05 if "slow-actor" in FAULTS and i == 1 else 0.02) for i in range(3)
    ]
    grader, learner = Grader.remote(), Learner.options(num_gpus=gpus).remote()
    ray.get([actor.__ray_ready__.remote() for actor in (*samplers, grader, learner)])
    try:
        ray.get(grader.refuse.remote())
    except ValueError as error:
        print("refused:", error.cause)
    for step in range(STEPS):
        with timing("generation"):
            batches = ray.get([sampler.act.remote() for sampler in samplers])
        with timing("reward"):
            ray.get(grader.score.remote(1 if "stalls" in FAULTS and step % 4 == 3 else 0.05))
        ray.get(learner.update.remote(batches))
        with timing("weight_sync"):
            ray.get(
                [
                    sampler.set_weights.remote(0.15 if "slow-sync" in FAULTS else 0.01)
                    for sampler in samplers
                ]
            )
    for actor in (*samplers, grader, learner):
        ray.kill(actor)
    ray.shutdown()


main()
