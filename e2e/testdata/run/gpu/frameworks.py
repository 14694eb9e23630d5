"""Healthy jobs in the frameworks that people use. Usage: frameworks.py trainer|lightning|lora"""

import sys
import tempfile

import torch
import transformers

case = sys.argv[1]
config = transformers.LlamaConfig(
    hidden_size=1024,
    intermediate_size=2816,
    num_hidden_layers=12,
    num_attention_heads=16,
    vocab_size=16384,
)
model = transformers.LlamaForCausalLM(config)
rows = [{"input_ids": t, "labels": t} for t in torch.randint(16384, (2048, 1024))]

if case == "lightning":
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model.train()

        def training_step(self, batch, _):
            loss = self.model(**batch).loss
            self.log("loss", loss, prog_bar=True)
            return loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), lr=1e-4, fused=True)

    trainer = lightning.Trainer(
        max_steps=60,
        precision="bf16-mixed",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(
        Module(), torch.utils.data.DataLoader(rows, batch_size=16, num_workers=2, pin_memory=True)
    )
else:
    if case == "lora":
        import peft

        model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM"))
    arguments = transformers.TrainingArguments(
        tempfile.mkdtemp(),
        max_steps=50,
        bf16=True,
        report_to=[],
        save_strategy="no",
        logging_steps=10,
        disable_tqdm=True,
        per_device_train_batch_size=1 if case == "lora" else 16,
        gradient_accumulation_steps=2,
        eval_strategy="steps",
        eval_steps=25,
    )
    transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:32]).train()
