"""Running a decoder on rows that hold several sequences, so that each token's state is that of its sequence alone.

A row's mask says which tokens each token follows. Sequences may share a start, as histories share an instruction, so a
row is a forest. Decoders that obey such a mask take the rows as they are. For any other, each path from a root to a
leaf gets a row of its own. That is slower, and right for recurrence, convolutions, ALiBi and sliding windows too.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from threading import get_ident
from typing import Any

import torch
from torch import Tensor, nn

from recsmith.nn.packing import to_additive_mask

PACKED_TYPES = (
    "cohere",
    "gemma",
    "gemma2",
    "gemma3_text",
    "gpt2",
    "gpt_bigcode",
    "gpt_neox",
    "granite",
    "llama",
    "mistral",
    "olmo",
    "olmo2",
    "opt",
    "phi",
    "phi3",
    "qwen2",
    "qwen3",
    "smollm3",
    "stablelm",
    "starcoder2",
)
"""The architectures in which tokens meet only through the given mask and positions. Each is tested."""
_TOKENS_AT_ONCE = 8192
_MOST_ANSWERS_SHARE = 0.5


@dataclass(frozen=True, eq=False)
class DecoderRows:
    """What a decoder is given, and where its answers are read."""

    inputs: Tensor
    """(rows, length, width)"""
    can_attend: Tensor
    """(rows, 1, length, length)"""
    positions: Tensor
    """(rows, length): each token's index in its own sequence."""
    answer_slots: Tensor
    """The tokens whose states are wanted, as indices into the flattened rows."""


def can_pack(config: Any, length: int) -> bool:
    """Tell whether a decoder obeys our mask, for sequences of up to `length` tokens. The mask knows of no window."""
    window = getattr(config, "sliding_window", None)
    return config.model_type in PACKED_TYPES and (not window or length <= window)


def decode(decoder: Any, rows: DecoderRows, layers: Sequence[nn.Module] = (), half: bool = False) -> Tensor:
    """Compute the hidden states at the answer slots.

    Args:
        decoder: A causal Hugging Face model with no head.
        rows: Its input.
        layers: Those of its layers whose outputs are wanted too.
        half: Whether it computes in bfloat16.

    Returns:
        Float32 states of shape (answers, 1 + layers, width). The final states come first.
    """
    if not can_pack(decoder.config, int(rows.positions.max()) + 1):
        return _decode_unpacked(decoder, rows.inputs, rows.can_attend[:, 0], rows.answer_slots, layers)
    mask = to_additive_mask(rows.can_attend, torch.bfloat16 if half else torch.float32)
    with _sparing_last_mlp(decoder, rows):
        return _run(decoder, rows.inputs, rows.answer_slots, layers, attention_mask=mask, position_ids=rows.positions)


@contextmanager
def _sparing_last_mlp(decoder: Any, rows: DecoderRows) -> Iterator[None]:
    """At inference, give the last layer's MLP the answer slots alone. No layer follows that would read the others."""
    mlp = getattr(find_layers(decoder)[-1], "mlp", None)
    slots = rows.answer_slots
    if mlp is None or torch.is_grad_enabled() or len(slots) > _MOST_ANSWERS_SHARE * rows.positions.numel():
        yield
        return
    thread = get_ident()  # another thread may be using the same decoder

    def select(module: nn.Module, inputs: tuple[Tensor]) -> Tensor | None:
        return inputs[0].flatten(0, 1)[None, slots] if get_ident() == thread else None

    def spread(module: nn.Module, inputs: object, output: Tensor) -> Tensor | None:
        if get_ident() != thread:
            return None
        everywhere = output.new_zeros(rows.positions.numel(), output.shape[2])
        everywhere[slots] = output[0]
        return everywhere.unflatten(0, rows.positions.shape)

    with mlp.register_forward_pre_hook(select), mlp.register_forward_hook(spread):
        yield


def find_layers(decoder: Any) -> nn.ModuleList:
    """Find the stack of transformer layers, whatever the architecture calls it."""
    count = decoder.config.num_hidden_layers
    for module in decoder.modules():
        if isinstance(module, nn.ModuleList) and len(module) == count:
            return module
    raise ValueError(f"it has no stack of {count} layers")


class IncrementalDecoder:
    """Decodes rows that grow at their ends. Where the decoder can be packed, it keeps their keys and values.

    Args:
        decoder: A causal Hugging Face model with no head.
        length: The most tokens that one sequence will have.
    """

    def __init__(self, decoder: Any, length: int) -> None:
        from transformers import DynamicCache

        self._decoder = decoder
        self._cache = DynamicCache() if can_pack(decoder.config, length) else None
        self._tokens: list[Tensor] = []

    def extend(self, tokens: Tensor, can_attend: Tensor, positions: Tensor, answer_slots: Tensor) -> Tensor:
        """Add tokens to each row, and return the states of some of them, as (answers, width).

        Args:
            tokens: (rows, new tokens, width).
            can_attend: (rows, new tokens, earlier and new tokens).
            positions: (rows, new tokens): each one's index in its own sequence.
            answer_slots: Indices into the flattened new tokens.
        """
        if self._cache is None:
            self._tokens.append(tokens)
            return _decode_unpacked(self._decoder, torch.cat(self._tokens, dim=1), can_attend, answer_slots, ())[:, 0]
        mask = to_additive_mask(can_attend[:, None], torch.float32)
        output = self._decoder(
            inputs_embeds=tokens, attention_mask=mask, position_ids=positions, cache=self._cache, use_cache=True
        )
        return output.last_hidden_state.flatten(0, 1)[answer_slots]


def _decode_unpacked(
    decoder: Any, inputs: Tensor, can_attend: Tensor, slots: Tensor, layers: Sequence[nn.Module]
) -> Tensor:
    """Run each sequence in a row of its own, with no mask. `can_attend` and `slots` are of the rows' last tokens."""
    if not len(slots):
        return 0 * inputs.sum() + inputs.new_zeros(0, 1 + len(layers), inputs.shape[2])  # attached to the weights
    leaves, leaf_of_slot = _find_leaves(can_attend, slots).unique(return_inverse=True)
    follows = can_attend.flatten(0, 1)
    index_in_sequence = follows[slots].sum(dim=1) - 1
    lengths = follows[leaves].sum(dim=1)

    longest_first = lengths.argsort(descending=True, stable=True)
    rank_of_slot = longest_first.argsort()[leaf_of_slot]
    answered = []
    states = []
    for start, stop, length in _group_by_length(lengths[longest_first].tolist()):
        group = leaves[longest_first[start:stop]]
        # A sequence's own tokens come first. The others pad it on the right, where a causal model never looks.
        columns = follows[group].byte().argsort(dim=1, descending=True, stable=True)[:, :length]
        sequences = inputs[group[:, None] // can_attend.shape[1], columns]
        wanted = ((start <= rank_of_slot) & (rank_of_slot < stop)).nonzero()[:, 0]
        answered.append(wanted)
        states.append(
            _run(decoder, sequences, (rank_of_slot[wanted] - start) * length + index_in_sequence[wanted], layers)
        )
    return torch.cat(states)[torch.cat(answered).argsort()]


def _find_leaves(can_attend: Tensor, slots: Tensor) -> Tensor:
    """For each slot, find the last of the slots that follows it. One sequence then serves both."""
    rows, length, _ = can_attend.shape
    is_wanted = torch.zeros(rows * length, dtype=torch.bool, device=slots.device)
    is_wanted[slots] = True
    row = slots // length
    followers = can_attend[:, :, -length:][row, :, slots % length] & is_wanted.view(rows, length)[row]
    return row * length + length - 1 - followers.flip(1).byte().argmax(dim=1)


def _group_by_length(lengths: list[int]) -> Iterator[tuple[int, int, int]]:
    """Cut descending lengths into groups that are at most half padding. Yields each one's start, stop and length."""
    start = 0
    for stop in range(1, len(lengths) + 1):
        longest = lengths[start]
        if stop == len(lengths) or 2 * lengths[stop] < longest or (stop - start) * longest >= _TOKENS_AT_ONCE:
            yield start, stop, longest
            start = stop


def _run(decoder: Any, inputs: Tensor, slots: Tensor, layers: Sequence[nn.Module], **arguments: Tensor) -> Tensor:
    with recording_outputs(layers) as inner:
        final = decoder(inputs_embeds=inputs, use_cache=False, **arguments).last_hidden_state
    return torch.stack([states.flatten(0, 1).index_select(0, slots).float() for states in (final, *inner)], dim=1)


@contextmanager
def recording_outputs(layers: Sequence[nn.Module]) -> Iterator[list[Tensor]]:
    """Yield a list to which each of the layers appends its hidden states when it runs."""
    outputs: list[Tensor] = []

    def record(layer: nn.Module, inputs: object, output: Tensor | Sequence[Tensor]) -> None:
        outputs.append(output if isinstance(output, Tensor) else output[0])

    hooks = [layer.register_forward_hook(record) for layer in layers]
    try:
        yield outputs
    finally:
        for hook in hooks:
            hook.remove()
