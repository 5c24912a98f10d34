"""Pretrained language models as backbones: cut down to some of their layers, and fed vectors instead of tokens.

transformers is imported inside the functions, because importing it takes seconds. Its models and configs are untyped.
"""

import copy
import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from recsmith.core.errors import InputError
from recsmith.core.progress import logger
from recsmith.nn.decoding import can_pack, find_layers, recording_outputs
from recsmith.nn.hardware import Hardware, seeded
from recsmith.nn.pretrained import (
    Source,
    choose_attention,
    choose_kernels,
    load_config,
    load_model,
    loading_pretrained,
    trying,
)

DEFAULT_BACKBONE = "HuggingFaceTB/SmolLM2-135M"
DEFAULT_T5 = "google-t5/t5-small"
RANDOM_BACKBONE = "tiny-random"
"""The name of a small model with random weights, which needs no download. It is a Llama, unless a T5 is asked for."""
_RANDOM_T5_WIDTH = 32
_RANDOM_CONFIG: dict[str, Any] = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 8,
    "num_attention_heads": 2,
    "vocab_size": 8,
}
_T5_TYPES = ("t5", "mt5")
_CPU = torch.device("cpu")
_TRIAL_TOKENS = 6
_FINITE_LIMITS = {"Infinity": 1e38, "-Infinity": -1e38}
"""JSON has no infinity, which some configs use for no limit."""


def load_decoder(name: str, layers: int, stride: int, half: bool, device: torch.device) -> Any:
    """Load some of the layers of a decoder-only model.

    Args:
        name: A model on the Hub, a folder, or `RANDOM_BACKBONE`.
        layers: How many layers to keep.
        stride: Keep every n-th layer, starting with the first.
        half: Whether to hold the linear layers in bfloat16. Norms and embeddings stay in float32.
        device: Where it will run, which decides the attention kernel. The decoder is returned on the CPU.
    """
    source = Source(name, "backbone")
    config = _load_config(source)
    _check_is_decoder(source, config)
    depth = (layers - 1) * stride + 1
    if depth > config.num_hidden_layers:
        raise InputError(
            f"{name} has {config.num_hidden_layers} layers, too few for layers = {layers} with layer_stride = "
            f"{stride}. Lower one of them."
        )
    with trying(source, f"a {config.model_type} model cannot be cut down to {layers} layers"):
        _keep_layers_in_config(config, range(depth))  # so that deeper layers are never read from disk
        decoder = _load_weights(source, config, torch.bfloat16 if half else torch.float32, device)
        stack = find_layers(decoder)
        for index in reversed(range(depth)):
            if index % stride != 0:
                del stack[index]
        _keep_layers_in_config(decoder.config, range(0, depth, stride))

    linear_weights = {weight for linear in find_linear_layers(decoder).values() for weight in linear.parameters()}
    for weight in decoder.parameters():
        if weight not in linear_weights:
            weight.data = weight.data.float()
    _try_decoder(source, decoder, half, device)
    if not can_pack(decoder.config, 1):
        logger.info("%s takes each history in a row of its own, which is slower than packing them.", name)
    return decoder


def load_to_fine_tune(name: str, layers: int, device: torch.device) -> Any:
    """Load the first layers of a decoder, or of both halves of a T5, in float32."""
    source = Source(name, "backbone")
    config = _load_config(source)
    if config.model_type not in _T5_TYPES:
        return load_decoder(name, layers, stride=1, half=False, device=device)
    depth = min(config.num_layers, config.num_decoder_layers)
    if layers > depth:
        raise InputError(f"{name} has {depth} layers, too few for layers = {layers}. Lower it.")
    config.num_layers = layers
    config.num_decoder_layers = layers
    return _load_weights(source, config, torch.float32, device)


def load_t5(name: str, layers: int, device: torch.device) -> Any:
    """Load the first layers of both halves of a T5, and refuse any other model."""
    if name == RANDOM_BACKBONE:
        return make_t5(_RANDOM_T5_WIDTH, layers, heads=2, dropout=0.0, device=device)
    kind = _load_config(Source(name, "backbone")).model_type
    if kind not in _T5_TYPES:
        raise InputError(f"{name} is a {kind} model, not a T5. Set backbone to one such as {DEFAULT_T5}.")
    return load_to_fine_tune(name, layers, device)


def make_t5(width: int, layers: int, heads: int, dropout: float, device: torch.device) -> Any:
    """Make a T5 with random weights, and `layers` layers in each half."""
    from transformers import AutoModel, T5Config

    config = T5Config(
        vocab_size=_RANDOM_CONFIG["vocab_size"],
        d_model=width,
        d_kv=width // heads,
        d_ff=4 * width,
        num_layers=layers,
        num_heads=heads,
        dropout_rate=dropout,
    )
    return AutoModel.from_config(config, dtype=torch.float32, attn_implementation=choose_attention(device.type))


def check_length(name: str, config: Any, needed: int) -> None:
    """Refuse sequences of more tokens than the backbone has positions."""
    limits = [getattr(config, key, None) for key in ("max_position_embeddings", "max_seq_len")]
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":  # past this, one long sequence changes the positions of its whole batch
        limits.append(rope.get("original_max_position_embeddings"))
    available = min((limit for limit in limits if limit), default=needed)
    if needed > available:
        raise InputError(f"{name} has {available} positions, but the longest input needs {needed}. Lower max_length.")


@torch.no_grad()
def embed_vocabulary(backbone: Any) -> Tensor:
    """Return every token's vector as the first layer gets it. Gemma, for one, scales up those that it stores."""
    embeddings = backbone.get_input_embeddings()
    return embeddings(torch.arange(len(embeddings.weight)))


def redraw_layers(decoder: Any) -> None:
    """Replace every weight but the token embeddings by what the architecture starts its pretraining from."""
    from transformers import AutoModel

    with loading_pretrained(decoder.config.model_type, "backbone"):
        untrained = AutoModel.from_config(copy.deepcopy(decoder.config), dtype=torch.float32, trust_remote_code=False)
    untrained.set_input_embeddings(decoder.get_input_embeddings())
    decoder.load_state_dict(untrained.state_dict())


def drop_vocabulary(backbone: Any) -> dict[str, Any]:
    """Remove the token embeddings, in place. Returns the config from which `build_backbone` builds what is left."""
    backbone.set_input_embeddings(nn.Identity())
    return _make_stored_config(backbone)


def _make_stored_config(backbone: Any) -> dict[str, Any]:
    config = json.loads(json.dumps(backbone.config.to_diff_dict()), parse_constant=_FINITE_LIMITS.get)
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
        return _build_from_config(config, device)


def _build_from_config(config: dict[str, Any], device: torch.device) -> Any:
    from transformers import AutoConfig, AutoModel
    from transformers.initialization import no_init_weights

    parsed = AutoConfig.for_model(**copy.deepcopy(config))
    with no_init_weights():
        backbone = AutoModel.from_config(
            parsed, trust_remote_code=False, **choose_kernels(choose_attention(device.type))
        )
    backbone.set_input_embeddings(nn.Identity())
    return backbone


def find_linear_layers(decoder: Any) -> dict[str, nn.Module]:
    """Find the linear layers inside the transformer layers, by name. GPT-2's are of the class `Conv1D`."""
    from transformers.pytorch_utils import Conv1D

    in_stack = set(find_layers(decoder).modules())
    return {
        name: module
        for name, module in decoder.named_modules()
        if module in in_stack and isinstance(module, nn.Linear | Conv1D)
    }


def _load_config(source: Source) -> Any:
    from transformers import AutoConfig

    return AutoConfig.for_model(**_RANDOM_CONFIG) if source.name == RANDOM_BACKBONE else load_config(source)


def _load_weights(source: Source, config: Any, dtype: torch.dtype, device: torch.device) -> Any:
    from transformers import AutoModel

    if source.name == RANDOM_BACKBONE:
        return AutoModel.from_config(config, dtype=dtype, attn_implementation=choose_attention(device.type))
    model, missing = load_model(source, config, dtype, choose_attention(device.type))
    if missing:
        raise source.refuse_missing(missing)
    return model


def _keep_layers_in_config(config: Any, indices: Sequence[int]) -> None:
    for key, value in list(vars(config).items()):
        is_for_each_layer = isinstance(value, list | tuple) and len(value) == config.num_hidden_layers
        if is_for_each_layer and "layer" in key:
            setattr(config, key, [value[index] for index in indices])
    if config.model_type == "gpt_neo":  # it builds `attention_layers` again from this
        config.attention_types = [[config.attention_layers, 1]]
    if config.model_type == "minicpm3":  # it divides each layer's output by the root of the depth
        config.scale_depth *= (len(indices) / config.num_hidden_layers) ** 0.5
    config.num_hidden_layers = len(indices)


def _check_is_decoder(source: Source, config: Any) -> None:
    from transformers.models.auto import modeling_auto

    kind = config.model_type
    if config.get_text_config() is not config and not config.is_encoder_decoder:
        raise source.refuse(f"a {kind} model holds more than a decoder, and only one for text alone can be a backbone")
    # Encoders such as BERT are listed as causal too, so being on that list is not enough.
    is_causal = kind in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    is_masked = kind in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if not is_causal or is_masked or config.is_encoder_decoder:
        raise InputError(f"{source.name} is a {kind} model, not a decoder. Choose one such as {DEFAULT_BACKBONE}.")
    if not all(isinstance(getattr(config, key, None), int) for key in ("num_hidden_layers", "hidden_size")):
        raise source.refuse(f"a {kind} model is not one stack of layers of one width")


@torch.no_grad()
def _try_decoder(source: Source, decoder: Any, half: bool, device: torch.device) -> None:
    """Refuse a decoder that cannot read vectors, looks ahead, or would be another network once it is saved."""
    kind = decoder.config.model_type
    width = decoder.config.hidden_size
    tolerance = 0.05 if half else 1e-4  # a mixture of experts rounds by how many tokens each expert gets

    def run(model: Any, inputs: Tensor) -> Tensor:
        was_training = model.training
        with Hardware(_CPU, half).autocast():
            states = model.eval()(inputs_embeds=inputs.clone(), use_cache=False).last_hidden_state.float()
        model.train(was_training)
        return states

    def differ(first: Tensor, second: Tensor) -> bool:
        return bool((first - second).norm() > tolerance * first.norm())

    with seeded(0, _CPU), trying(source, f"a {kind} model cannot be given vectors in place of tokens"):
        embeddings = decoder.get_input_embeddings()
        if embeddings.weight.shape[1] != width:
            raise source.refuse(f"its tokens have {embeddings.weight.shape[1]} values, and its layers {width}")
        scale = embeddings(torch.randint(len(embeddings.weight), (64,))).std()
        inputs = torch.randn(2, _TRIAL_TOKENS, width) * scale
        with recording_outputs(list(find_layers(decoder))) as outputs:
            states = run(decoder, inputs)
        if [each.shape for each in outputs] != [inputs.shape] * decoder.config.num_hidden_layers:
            raise source.refuse(f"a {kind} model is not one stack of layers of one width")
        if not states.isfinite().all():
            raise source.refuse("it gives values that are not finite, so some of its weights are damaged")
        start = slice(_TRIAL_TOKENS // 2)
        with_other_ends = torch.randn_like(inputs) * scale
        with_other_ends[0, start] = inputs[0, start]
        if states.shape != inputs.shape or differ(states[0, start], run(decoder, with_other_ends)[0, start]):
            raise source.refuse(f"this {kind} model is not causal: a token's state depends on tokens that follow it")

    cut_down = f"a {kind} model cannot be saved with only these layers and no vocabulary"
    with seeded(0, _CPU), loading_pretrained(source.name, source.setting), trying(source, cut_down):
        rebuilt = _build_from_config(_make_stored_config(decoder), device)
        weights = decoder.state_dict()
        rebuilt.load_state_dict({name: weights[name] for name in rebuilt.state_dict()}, assign=True)
        if differ(states, run(rebuilt, inputs)):
            raise source.refuse(cut_down)
