"""Pretrained language models as backbones: cut down to some of their layers, and fed vectors instead of tokens.

transformers is imported inside the functions, because importing it takes seconds. Its models and configs are untyped.
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from recsmith.core.errors import InputError
from recsmith.nn.pretrained import loading_pretrained

DEFAULT_BACKBONE = "HuggingFaceTB/SmolLM2-135M"
RANDOM_BACKBONE = "tiny-random"
"""The name of a small Llama with random weights, which needs no download."""
_RANDOM_CONFIG = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 8,
    "num_attention_heads": 2,
    "vocab_size": 8,
}
_T5_TYPES = ("t5", "mt5")


def load_decoder(name: str, layers: int, stride: int, half: bool, device: torch.device) -> Any:
    """Load some of the layers of a decoder-only model.

    Args:
        name: A model on the Hub, a folder, or `RANDOM_BACKBONE`.
        layers: How many layers to keep.
        stride: Keep every n-th layer, starting with the first.
        half: Whether to hold the linear layers in bfloat16. Norms and embeddings stay in float32.
        device: Where it will run, which decides the attention kernel. The decoder is returned on the CPU.
    """
    depth = (layers - 1) * stride + 1
    with loading_pretrained(name, "backbone"):
        config = _load_config(name)
        _check_is_decoder(name, config)
        if depth > config.num_hidden_layers:
            raise InputError(
                f"{name} has {config.num_hidden_layers} layers, too few for layers = {layers} with layer_stride = "
                f"{stride}. Lower one of them."
            )
        _keep_layers_in_config(config, range(depth))  # so that deeper layers are never read from disk
        decoder = _load_model(name, config, torch.bfloat16 if half else torch.float32, device)

    stack = find_layers(decoder)
    for index in reversed(range(depth)):
        if index % stride != 0:
            del stack[index]
    _keep_layers_in_config(decoder.config, range(0, depth, stride))

    linear_weights = {weight for linear in find_linear_layers(decoder).values() for weight in linear.parameters()}
    for weight in decoder.parameters():
        if weight not in linear_weights:
            weight.data = weight.data.float()
    return decoder


def load_to_fine_tune(name: str, layers: int, device: torch.device) -> Any:
    """Load the first layers of a decoder, or of both halves of a T5, in float32."""
    with loading_pretrained(name, "backbone"):
        config = _load_config(name)
        if config.model_type in _T5_TYPES:
            depth = min(config.num_layers, config.num_decoder_layers)
            if layers > depth:
                raise InputError(f"{name} has {depth} layers, too few for layers = {layers}. Lower it.")
            config.num_layers = layers
            config.num_decoder_layers = layers
            return _load_model(name, config, torch.float32, device)
    return load_decoder(name, layers, stride=1, half=False, device=device)


def redraw_layers(decoder: Any) -> None:
    """Replace every weight but the token embeddings by what the architecture starts its pretraining from."""
    from transformers import AutoModel

    untrained = AutoModel.from_config(copy.deepcopy(decoder.config), dtype=torch.float32, trust_remote_code=False)
    untrained.set_input_embeddings(decoder.get_input_embeddings())
    decoder.load_state_dict(untrained.state_dict())


def drop_vocabulary(backbone: Any) -> dict[str, Any]:
    """Remove the token embeddings, in place. Returns the config from which `build_backbone` builds what is left."""
    backbone.set_input_embeddings(nn.Identity())
    config = backbone.config.to_diff_dict()
    config.pop("auto_map", None)  # it names remote code
    config.pop("dtype", None)
    no_special_tokens = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"))
    return config | no_special_tokens | {"model_type": backbone.config.model_type, "vocab_size": 1}


def truncate_config(config: dict[str, Any], layers: int) -> dict[str, Any]:
    """Return a copy of a stored config that has only the first `layers` layers."""
    from transformers import AutoConfig

    parsed = AutoConfig.for_model(**copy.deepcopy(config))
    _keep_layers_in_config(parsed, range(layers))
    return config | parsed.to_diff_dict()


def build_backbone(config: dict[str, Any], device: torch.device) -> Any:
    """Build a backbone from a stored config, with uninitialised weights for the caller to load.

    A config can name only the architectures that ship with transformers, so a stored model runs no code of its own.
    """
    with loading_pretrained(config["model_type"], "backbone"):
        from transformers import AutoConfig, AutoModel
        from transformers.initialization import no_init_weights

        parsed = AutoConfig.for_model(**copy.deepcopy(config))
        attention = _choose_attention(device)
        with no_init_weights():
            backbone = AutoModel.from_config(parsed, attn_implementation=attention, trust_remote_code=False)
    backbone.set_input_embeddings(nn.Identity())
    return backbone


def find_layers(decoder: Any) -> nn.ModuleList:
    """Find the stack of transformer layers, whatever the architecture calls it."""
    count = decoder.config.num_hidden_layers
    return next(module for module in decoder.modules() if isinstance(module, nn.ModuleList) and len(module) == count)


def find_linear_layers(decoder: Any) -> dict[str, nn.Module]:
    """Find the linear layers inside the transformer layers, by name. GPT-2's are of the class `Conv1D`."""
    from transformers.pytorch_utils import Conv1D

    in_stack = set(find_layers(decoder).modules())
    return {
        name: module
        for name, module in decoder.named_modules()
        if module in in_stack and isinstance(module, nn.Linear | Conv1D)
    }


def _load_config(name: str) -> Any:
    from transformers import AutoConfig

    if name == RANDOM_BACKBONE:
        return AutoConfig.for_model(**_RANDOM_CONFIG)
    return AutoConfig.from_pretrained(name, trust_remote_code=False)


def _load_model(name: str, config: Any, dtype: torch.dtype, device: torch.device) -> Any:
    from transformers import AutoModel

    options = {"dtype": dtype, "attn_implementation": _choose_attention(device)}
    if name == RANDOM_BACKBONE:
        return AutoModel.from_config(config, **options)
    return AutoModel.from_pretrained(name, config=config, trust_remote_code=False, use_safetensors=True, **options)


def _choose_attention(device: torch.device) -> str:
    return "eager" if device.type == "cpu" else "sdpa"  # on short rows, the CPU's fused kernel is the slower one


def _keep_layers_in_config(config: Any, indices: Sequence[int]) -> None:
    if getattr(config, "layer_types", None):
        config.layer_types = [config.layer_types[index] for index in indices]
    config.num_hidden_layers = len(indices)


def _check_is_decoder(name: str, config: Any) -> None:
    from transformers.models.auto import modeling_auto

    # Encoders such as BERT are listed as causal too, so being on that list is not enough.
    is_causal = config.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    is_masked = config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if not is_causal or is_masked or config.is_encoder_decoder:
        raise InputError(
            f"{name} is a {config.model_type} model, not a decoder. Choose one such as {DEFAULT_BACKBONE}."
        )
