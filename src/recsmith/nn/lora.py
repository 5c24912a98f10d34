"""LoRA on a decoder's MLP matrices, through peft."""

from typing import Any

from torch import nn

from recsmith.core.errors import InputError
from recsmith.nn.backbone import find_linear_layers
from recsmith.nn.layers import Dropout

_ADAPTER = "default"


def add_lora(decoder: Any, rank: int, alpha: float, dropout: float) -> Any:
    """Freeze the decoder and add the adapters, in place. Returns peft's handle, which can merge them later."""
    from peft import LoraConfig, LoraModel
    from peft.tuners.lora import LoraLayer

    targets = {
        name: module
        for name, module in find_linear_layers(decoder).items()
        if "attn" not in name and "attention" not in name
    }
    if not targets:
        raise InputError(
            f"Found no MLP matrix for LoRA in this {decoder.config.model_type} model. Choose another backbone."
        )
    transposed = not isinstance(next(iter(targets.values())), nn.Linear)  # as GPT-2 stores them
    config = LoraConfig(r=rank, lora_alpha=alpha, target_modules=list(targets), fan_in_fan_out=transposed)
    handle = LoraModel(decoder, config, _ADAPTER)
    for layer in decoder.modules():
        if isinstance(layer, LoraLayer):
            # torch's dropout and peft's cast would together cost more than the frozen matrix product beside them.
            layer.lora_dropout[_ADAPTER] = Dropout(dropout)
            layer.cast_input_dtype_enabled = False
            layer.lora_A.float()
            layer.lora_B.float()
    return handle
