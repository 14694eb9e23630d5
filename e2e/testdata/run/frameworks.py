"""A small job for each framework. Usage: frameworks.py NAME [--fault]

The fault is a slow callback on one process, and a slow rank 1 on several.
"""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

STEPS = 20
fault, rank = "--fault" in sys.argv, int(os.environ.get("RANK", "0"))
rows = torch.randint(64, (8 * STEPS, 16))


def compute():
    """A sleep stands in for the GPU, so that ranks do not compete for cores."""
    time.sleep(0.1 if fault and rank == 1 else 0.04)


def publish():
    if fault:
        time.sleep(0.08)  # publish


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.up, self.down = nn.Embedding(64, 8), nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, input_ids, labels=None):
        compute()
        return {"loss": self.down(self.up(self.embed(input_ids))).square().mean()}


def trainer():
    import transformers

    class Callback(transformers.TrainerCallback):
        def on_log(self, *_, **__):
            publish()

    def compute_metrics(_):
        time.sleep(0.3)
        return {}

    class Scored(Model):
        def forward(self, input_ids, labels=None):
            return {**super().forward(input_ids), "logits": input_ids.float()}

    data = [{"input_ids": row, "labels": row} for row in rows]
    arguments = transformers.TrainingArguments(
        "out",
        max_steps=STEPS,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        eval_strategy="steps",
        eval_steps=10,
        save_steps=10,
        logging_steps=1,
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )
    options = {"train_dataset": data, "eval_dataset": data[:8], "compute_metrics": compute_metrics}
    transformers.Trainer(Scored(), arguments, callbacks=[Callback()], **options).train()


def accelerate():
    from accelerate import Accelerator

    accelerator, model = Accelerator(cpu=True, gradient_accumulation_steps=2), Model()
    loader = DataLoader(rows.repeat(accelerator.num_processes, 1), 4)
    model, optimizer, loader = accelerator.prepare(
        model, torch.optim.AdamW(model.parameters()), loader
    )
    for i, batch in enumerate(loader):
        with accelerator.accumulate(model):
            accelerator.backward(model(batch)["loss"])
            optimizer.step()
            optimizer.zero_grad()
        if i % 20 == 19:
            accelerator.save_state("state")


def lightning():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, batch):
            return self.model(batch)["loss"]

        def validation_step(self, batch):
            self.log("loss", self.model(batch)["loss"])

        def on_before_optimizer_step(self, _):
            publish()

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    options = {
        "logger": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
    }
    fit = lightning.Trainer(
        accelerator="cpu", max_epochs=2, accumulate_grad_batches=2, **options
    ).fit
    fit(Module(), DataLoader(rows[: 4 * STEPS], 4), DataLoader(rows[:8], 4))


def deepspeed():
    import deepspeed

    # Its shared-memory collectives would take minutes to build.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    dist.init_process_group("gloo")
    model = Model()
    groups = [
        {"params": model.embed.parameters()},
        {"params": [*model.up.parameters(), *model.down.parameters()]},
    ]
    zero = {"stage": 2, "reduce_bucket_size": 10_000, "allgather_bucket_size": 10_000}
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "gradient_accumulation_steps": 2,
        "zero_optimization": zero,
    }
    engine, *_ = deepspeed.initialize(
        model=model, optimizer=torch.optim.AdamW(groups), config=config
    )
    for i, batch in enumerate(DataLoader(rows, 4)):
        engine.backward(engine(batch)["loss"])
        engine.step()
        if i % 20 == 19:
            engine.save_checkpoint("state")


def train(model, passes):
    optimizer = torch.optim.SGD(model.parameters(), 0.01, foreach=False)
    for batch in rows.view(STEPS, 8, 16):
        passes(batch)
        optimizer.step()
        optimizer.zero_grad()
    dist.destroy_process_group()


def direct_backward():
    """Calls autograd's engine itself, as Megatron does."""
    dist.init_process_group("gloo")
    model, engine = (
        nn.parallel.DistributedDataParallel(Model()),
        torch.autograd.Variable._execution_engine,
    )
    options = {"keep_graph": False, "create_graph": False, "inputs": (), "accumulate_grad": True}

    def passes(batch):
        engine.run_backward(
            tensors=(model(batch)["loss"],), grad_tensors=(torch.ones(()),), **options
        )

    train(model, passes)


def pipelining():
    from torch.distributed.pipelining import PipelineStage, ScheduleGPipe

    class Stage(nn.Sequential):
        def forward(self, batch):
            compute()
            return super().forward(batch)

    dist.init_process_group("gloo")
    model = Stage(nn.Linear(8, 8) if rank else nn.Embedding(64, 8))
    schedule = ScheduleGPipe(
        PipelineStage(model, rank, 2, torch.device("cpu")), 2, loss_fn=nn.functional.mse_loss
    )
    train(
        model,
        lambda batch: schedule.step(target=torch.ones(8, 16, 8)) if rank else schedule.step(batch),
    )


def tensor_parallel():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor.parallel import (
        ColwiseParallel,
        RowwiseParallel,
        parallelize_module,
    )

    @torch.library.custom_op("job::kernel", mutates_args=())
    def kernel(batch: torch.Tensor) -> torch.Tensor:
        compute()
        return batch.clone()

    kernel.register_fake(torch.empty_like)
    kernel.register_autograd(lambda _, gradient: gradient)

    class Sharded(Model):
        def forward(self, input_ids):
            return self.down(kernel(self.up(self.embed(input_ids)))).square().mean()

    dist.init_process_group("gloo")
    plan = {"up": ColwiseParallel(), "down": RowwiseParallel()}
    model = parallelize_module(Sharded(), init_device_mesh("cpu", (2,)), plan)
    model.compile(backend=os.environ.get("BACKEND", "aot_eager"))
    train(model, lambda batch: model(batch).backward())


def groups():
    """An actor on ranks 0 and 1, and a critic with half its work on 2 and 3. All share a figure."""
    dist.init_process_group("gloo")
    group = [dist.new_group([0, 1]), dist.new_group([2, 3])][rank // 2]
    model = nn.parallel.DistributedDataParallel(Model(), process_group=group)

    def passes(batch):
        for half in batch.chunk(2 if rank < 2 else 1):
            model(half)["loss"].backward()
        dist.all_reduce(torch.ones(()))

    train(model, passes)


def notebook():
    from IPython.core.interactiveshell import InteractiveShell

    model = Model()
    names = {
        "model": model,
        "optimizer": torch.optim.AdamW(model.parameters()),
        "rows": rows.view(STEPS, 8, 16),
    }
    shell = InteractiveShell(user_ns=names)
    for half in ("[:10]", "[10:]"):
        shell.run_cell(
            f"for batch in rows{half}:\n    model(batch)['loss'].backward()\n    optimizer.step()"
        )
        time.sleep(1.5)


globals()[sys.argv[1]]()
