"""The estimate of a model's operations, against PyTorch's own count of them."""

import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from steplens import _flops

SIZES = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 300}
MODELS = {
    "llama": lambda: transformers.LlamaConfig(intermediate_size=160, num_key_value_heads=2, **SIZES),
    "gpt2, whose head is its embedding": lambda: transformers.GPT2Config(**SIZES),
    "mixtral": lambda: transformers.MixtralConfig(
        intermediate_size=160, num_key_value_heads=2, num_local_experts=8, experts_implementation="eager", **SIZES
    ),
}


@pytest.mark.parametrize("trained", ["all", "first", "last"])
@pytest.mark.parametrize("name", MODELS)
def test_the_estimate_is_near_the_count(name, trained):
    model, tokens = transformers.AutoModelForCausalLM.from_config(MODELS[name]()), torch.randint(300, (4, 8))
    if trained != "all":
        norms = [weight for name, weight in model.named_parameters() if "norm" in name or "ln_" in name]
        model.requires_grad_(False)
        (model.get_input_embeddings().weight if trained == "first" else norms[-1]).requires_grad_()
    with FlopCounterMode(display=False) as counter:
        model(input_ids=tokens, labels=tokens).loss.backward()
    counted = counter.get_total_flops() / tokens.numel()
    assert _flops.per_token(torch, [model, model], 1) == pytest.approx(counted, rel=0.05)


def test_there_is_none_where_sizes_do_not_tell():
    experts = torch.nn.ModuleDict({"experts": torch.nn.Linear(4, 4)})
    unnamed_experts, translator = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)
    unnamed_experts.config, translator.config = MODELS["mixtral"](), transformers.T5Config()
    for model in (torch.nn.Conv2d(3, 8, 3), torch.nn.LSTM(4, 4), experts, unnamed_experts, translator):
        assert _flops.per_token(torch, [torch.nn.Sequential(torch.nn.Linear(4, 4), model)], 1) == 0
