"""Estimates the operations that training takes for each token, from the sizes of a model's matrices.

A weight takes two in the forward pass, two for its input's gradient, and two for its own if it is trained.
Attention's products of tokens with each other are left out, and so is recomputation. Counting the
operations as they run would be exact, but changes how PyTorch dispatches them.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

# What configurations call the number of experts, and how many of them a token goes to.
_EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts", "num_moe_experts")
_CHOSEN = ("num_experts_per_tok", "moe_router_topk", "top_k")


def per_token(torch: Any, models: Iterable[Any], tensor_size: int) -> float:
    """The operations for each token in the whole model, however it is sharded, or 0 if that cannot be told."""
    total = 0.0
    seen = set()
    # The backward pass goes back only as far as the first weight that is trained.
    needs_gradients = False
    for model in models:
        used = _share_of_experts(model)
        experts_unseen = True
        for name, module in model.named_modules():
            if id(module) in seen:
                experts_unseen = False
                continue
            seen.add(id(module))
            trained = any(getattr(weight, "requires_grad", False) for weight in module._parameters.values())
            needs_gradients = needs_gradients or trained
            if isinstance(module, torch.nn.Embedding) or "Embedding" in type(module).__name__:
                continue
            if _depends_on_more_than_tokens(torch, module):
                return 0.0
            flops: float = _weights(module, tensor_size) * (6 if trained else 4 if needs_gradients else 2)
            stacked = used and any(getattr(weight, "ndim", 0) == 3 for weight in module._parameters.values())
            if flops and (stacked or "experts" in name.split(".")):
                if not used:
                    return 0.0
                flops = flops * used
                experts_unseen = False
            total += flops
        if used and experts_unseen:
            return 0.0  # It has experts under some other name.
    return total


def _depends_on_more_than_tokens(torch: Any, module: Any) -> bool:
    config = vars(module).get("config")
    if getattr(config, "is_encoder_decoder", False) or getattr(config, "num_hidden_groups", 0):
        return True
    return isinstance(module, (torch.nn.modules.conv._ConvNd, torch.nn.RNNBase)) and getattr(module, "groups", 1) == 1


def _weights(module: Any, tensor_size: int) -> int:
    weights = list(module._parameters.values())
    # FSDP and quantization change a linear layer's weight, and leave its sizes. An adapter's wrapper has only sizes.
    if hasattr(module, "in_features") and hasattr(module, "out_features") and not module._modules:
        weight = getattr(module, "weight", None)
        if not getattr(weight, "tensor_model_parallel", False):
            return int(module.in_features * module.out_features)
    total = 0
    for weight in weights:
        # DeepSpeed empties a parameter, and Megatron keeps only this rank's slice.
        shape = getattr(weight, "ds_shape", None) or getattr(weight, "shape", ())
        if sum(size > 1 for size in shape) >= 2:
            size = getattr(weight, "ds_numel", None) or weight.numel()
            total += size * (tensor_size if getattr(weight, "tensor_model_parallel", False) else 1)
    return total


def _share_of_experts(model: Any) -> float:
    """The share of the experts that a token uses. It is 0 if that is unknown, or they are spread over ranks."""
    for module in model.modules():
        config = vars(module).get("config")
        experts, chosen = (
            next(filter(None, (getattr(config, key, 0) for key in keys)), 0) for keys in (_EXPERTS, _CHOSEN)
        )
        if isinstance(experts, int) and isinstance(chosen, int) and experts and chosen:
            return chosen / experts if getattr(config, "expert_model_parallel_size", 1) == 1 else 0.0
    return 0.0
