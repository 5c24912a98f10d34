"""LoRA adapters on a decoder's MLP layers, through peft."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from recsmith.nn.backbone import find_linear_layers
from recsmith.nn.layers import Dropout

_ADAPTER = "default"
_NOT_MLP = ("attn", "attention", "mixer", "mamba", "router")
"""In the names of the layers that mix tokens, or choose among experts."""


def add_lora(decoder: Any, rank: int, alpha: float, dropout: float) -> Any:
    """Freeze a decoder and add the adapters, in place. Returns peft's `LoraModel`, which can merge them later."""
    from peft import LoraConfig, LoraModel
    from peft.tuners.lora import Linear, LoraLayer

    linear_layers = find_linear_layers(decoder)
    mlp_names = [name for name in linear_layers if not any(word in name for word in _NOT_MLP)]
    if not mlp_names:
        raise ValueError("it has no MLP matrix")
    is_transposed = not isinstance(linear_layers[mlp_names[0]], nn.Linear)  # as GPT-2 stores them
    config = LoraConfig(r=rank, lora_alpha=alpha, target_modules=mlp_names, fan_in_fan_out=is_transposed)
    lora_model = LoraModel(decoder, config, _ADAPTER)
    for layer in decoder.modules():
        if isinstance(layer, LoraLayer):
            # torch's dropout and peft's own forward pass would together cost more than the frozen product beside them.
            layer.lora_dropout[_ADAPTER] = Dropout(dropout)
            layer.lora_A.float()
            layer.lora_B.float()
        if isinstance(layer, Linear):
            layer.forward = partial(_apply_adapted, layer)
    return lora_model


def _apply_adapted(layer: Any, inputs: Tensor) -> Tensor:
    """Cast the inputs once, and add the adapter's product straight into the frozen one."""
    rows = inputs.flatten(end_dim=-2)
    if torch.is_autocast_enabled(rows.device.type):
        rows = rows.to(torch.get_autocast_dtype(rows.device.type))
    outputs = layer.base_layer(rows)
    narrow = layer.lora_A[_ADAPTER](layer.lora_dropout[_ADAPTER](rows))
    outputs.addmm_(narrow, layer.lora_B[_ADAPTER].weight.T.to(outputs.dtype), alpha=layer.scaling[_ADAPTER])
    return outputs.unflatten(0, inputs.shape[:-1])
