"""The adapters. e2e/run_frameworks_test.go has a whole job for each framework."""

from collections.abc import Callable
from subprocess import CompletedProcess

from receiver import Receiver


def test_lightning_under_ddp_has_the_passes_that_it_has_alone(
    job: Callable[..., CompletedProcess[str]], receiver: Receiver
) -> None:
    """The framework is also the first to import torch, so the hook attaches while it is half imported."""
    result = job(
        """
        import pytorch_lightning as lightning
        import torch

        class Module(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(2, 2)
            def forward(self, batch):
                return self.layer(batch)
            def training_step(self, batch):
                return self.layer(self(batch)).sum()
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters())

        quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
        for strategy in ("auto", "ddp"):
            trainer = lightning.Trainer(accelerator="cpu", devices=1, strategy=strategy, max_epochs=1, **quiet)
            trainer.fit(Module(), torch.utils.data.DataLoader(torch.ones(3, 2)))
        """,
        GLOO_SOCKET_IFNAME="lo",
    )
    assert result.returncode == 0, result.stderr
    assert "steplens: " not in result.stderr
    steps = receiver.named("step")
    assert [step.attributes["dl.iteration"] for step in steps] == list(range(6))
    parents = [span.raw.parent_span_id for span in receiver.named("forward")]
    assert [parents.count(step.raw.span_id) for step in steps] == [2] * 6
    assert "pytorch_lightning" in receiver.named("steplens.process.setup")[0].attributes["steplens.versions"]
