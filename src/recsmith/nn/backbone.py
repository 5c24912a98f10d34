"""A Hugging Face decoder, cut down to some of its layers and fed vectors instead of tokens."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from recsmith.core.errors import InputError
from recsmith.nn.pretrained import loading_pretrained

DEFAULT_BACKBONE = "HuggingFaceTB/SmolLM2-135M"
RANDOM_BACKBONE = "tiny-random"
"""Names a small Llama with no pretraining, built from a config: it needs no download."""
_RANDOM_CONFIG = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 8,
    "num_attention_heads": 2,
    "vocab_size": 8,
}


def _attention_for(device: torch.device) -> str:
    return "eager" if device.type == "cpu" else "sdpa"  # on short rows, the CPU's fused kernel is the slower one


def load_decoder(name: str, layers: int, stride: int, half: bool, device: torch.device) -> Any:
    """Layers 0, `stride`, 2 x `stride` ... of a decoder. With `half`, its matrices are held in bfloat16."""
    with loading_pretrained(name, "backbone"):
        from transformers import AutoConfig, AutoModel

        random = name == RANDOM_BACKBONE
        config = (
            AutoConfig.for_model(**_RANDOM_CONFIG)
            if random
            else AutoConfig.from_pretrained(name, trust_remote_code=False)
        )
        _check_is_decoder(name, config)
        deepest = (layers - 1) * stride + 1
        if deepest > config.num_hidden_layers:
            raise InputError(
                f"{name} has {config.num_hidden_layers} layers, too few for layers = {layers} with layer_stride = "
                f"{stride}. Lower one of them."
            )
        _keep_in_config(config, range(deepest))  # deeper layers are never read
        options = {"dtype": torch.bfloat16 if half else torch.float32, "attn_implementation": _attention_for(device)}
        if random:
            decoder = AutoModel.from_config(config, **options)
        else:
            decoder = AutoModel.from_pretrained(
                name, config=config, trust_remote_code=False, use_safetensors=True, **options
            )
    stack = find_layers(decoder)
    for depth in reversed(range(deepest)):
        if depth % stride:
            del stack[depth]
    _keep_in_config(decoder.config, range(0, deepest, stride))
    in_matrices = {weight for module in find_linear_layers(decoder).values() for weight in module.parameters()}
    for weight in decoder.parameters():
        if weight not in in_matrices:  # norms and the residual stream keep their precision
            weight.data = weight.data.float()
    return decoder


def load_to_fine_tune(name: str, layers: int, device: torch.device) -> Any:
    """The first layers of a decoder, or of both halves of a T5, in full precision."""
    if name != RANDOM_BACKBONE:
        with loading_pretrained(name, "backbone"):
            from transformers import AutoConfig, AutoModel

            config = AutoConfig.from_pretrained(name, trust_remote_code=False)
            if config.model_type in ("t5", "mt5"):
                if layers > (depth := min(config.num_layers, config.num_decoder_layers)):
                    raise InputError(f"{name} has {depth} layers, too few for layers = {layers}. Lower it.")
                config.num_layers = config.num_decoder_layers = layers
                options = {"dtype": torch.float32, "attn_implementation": _attention_for(device)}
                return AutoModel.from_pretrained(name, config=config, use_safetensors=True, **options)
    return load_decoder(name, layers, 1, False, device)


def _keep_in_config(config: Any, kept: Sequence[int]) -> None:
    if getattr(config, "layer_types", None):
        config.layer_types = [config.layer_types[depth] for depth in kept]
    config.num_hidden_layers = len(kept)


def _check_is_decoder(name: str, config: Any) -> None:
    from transformers.models.auto import modeling_auto

    causal = config.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    if not causal or config.is_encoder_decoder or config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        raise InputError(
            f"{name} is a {config.model_type} model, not a decoder. Choose one such as {DEFAULT_BACKBONE}."
        )


def drop_vocabulary(decoder: Any) -> dict[str, Any]:
    """Drop the token table, which is never looked up again. Returns a config for building what is left."""
    decoder.set_input_embeddings(nn.Identity())
    config = {key: value for key, value in decoder.config.to_diff_dict().items() if key not in ("auto_map", "dtype")}
    unused_tokens = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"))
    return config | unused_tokens | {"model_type": decoder.config.model_type, "vocab_size": 1}


def truncate_config(config: dict[str, Any], layers: int) -> dict[str, Any]:
    """A saved config, cut down to its first layers."""
    from transformers import AutoConfig

    built = AutoConfig.for_model(**copy.deepcopy(config))
    _keep_in_config(built, range(layers))
    return config | built.to_diff_dict()


def build_backbone(config: dict[str, Any], device: torch.device) -> Any:
    """A decoder whose weights are yet to be filled in. Only architectures that ship with transformers can be named."""
    with loading_pretrained(config["model_type"], "backbone"):
        from transformers import AutoConfig, AutoModel
        from transformers.initialization import no_init_weights

        with no_init_weights():
            built = AutoConfig.for_model(**copy.deepcopy(config))
            decoder = AutoModel.from_config(built, attn_implementation=_attention_for(device), trust_remote_code=False)
    decoder.set_input_embeddings(nn.Identity())
    return decoder


def find_layers(decoder: Any) -> nn.ModuleList:
    """The stack of layers, whatever the architecture calls it."""
    count = decoder.config.num_hidden_layers
    return next(module for module in decoder.modules() if isinstance(module, nn.ModuleList) and len(module) == count)


def find_linear_layers(decoder: Any) -> dict[str, nn.Module]:
    """The linear maps inside the layers, by name."""
    from transformers.pytorch_utils import Conv1D

    inside = set(find_layers(decoder).modules())
    return {
        name: module
        for name, module in decoder.named_modules()
        if module in inside and isinstance(module, nn.Linear | Conv1D)
    }


without_vocabulary = drop_vocabulary  # TRANSITIONAL
first_layers_config = truncate_config  # TRANSITIONAL
blank_decoder = build_backbone  # TRANSITIONAL
layers_of = find_layers  # TRANSITIONAL
matrices_of = find_linear_layers  # TRANSITIONAL
