"""A language model between two linear maps: it reads item features, and scores a frozen table of item vectors."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from recsmith.core.arrays import Ragged
from recsmith.models.dense import DenseNetwork
from recsmith.models.language.prompts import add_prompts
from recsmith.models.settings import ModelSettings
from recsmith.nn.decoding import decode, find_layers
from recsmith.nn.hardware import Hardware
from recsmith.nn.layers import Dropout, freeze
from recsmith.nn.packing import Packed, pack

_EVENTS_IN_A_ROW = 32
"""About this many events share one copy of the instruction."""
_EVENTS_IN_A_QUERY = 4
"""In validation, about this many events share one response cue."""


@dataclass(frozen=True, eq=False)
class FrozenInputs:
    """The tensors of a `LanguageNetwork` that are saved with it, but not trained."""

    features: Tensor
    """What the decoder reads for each item: its behaviour, then its content."""
    table: Tensor
    """The base model's item vectors, which the output is scored against."""
    instruction: Tensor
    """The token embeddings of the text before the history."""
    response: Tensor
    """The token embeddings of the text after it."""


@dataclass(frozen=True, eq=False)
class HiddenStates:
    """A language network's hidden states at some events."""

    final: Tensor
    """(events, item width): the states that score the items."""
    blocks: Tensor
    """(events, depths, decoder width): the decoder's own states after the layers that were asked for."""


class LanguageNetwork(DenseNetwork):
    """`lift` maps item features to the decoder's width, and `lower` maps its output back to the item vectors'."""

    events_at_once = 2048

    def __init__(self, decoder: Any, frozen: FrozenInputs, settings: ModelSettings) -> None:
        super().__init__(len(frozen.table), settings)
        self.decoder = decoder
        self.width = int(decoder.config.hidden_size)
        self.features = freeze(frozen.features)
        self.table = freeze(frozen.table)
        self.instruction = freeze(frozen.instruction)
        self.response = freeze(frozen.response)
        self.input_dropout = Dropout(settings.input_dropout)
        self.lift = nn.Linear(self.features.shape[1], self.width)
        self.lower = nn.Linear(self.width, self.table.shape[1], bias=False)
        if self.content is not None:  # lets text that the table's own model never saw move an item's vector
            self.content_map = nn.Parameter(torch.zeros(self.table.shape[1], self.content.shape[1]))

    @property
    def content(self) -> Tensor | None:
        behaviour_width = self.table.shape[1]
        return self.features[:, behaviour_width:] if self.features.shape[1] > behaviour_width else None

    def item_vectors(self, items: Tensor) -> Tensor:
        vectors = functional.embedding(items, self.table)
        content = self.content
        if content is None:
            return vectors
        own_content = functional.embedding(items, self.cast_once("content", content))
        return vectors + functional.linear(own_content, self.content_map)

    def move_items(self, items: Tensor, offsets: Tensor) -> None:
        self.table = freeze(self.table.index_add(0, items, offsets))  # not in place, since the base may share the table

    def hidden_states(self, packed: Packed) -> Tensor:
        return self.run_decoder(packed, packed.slots).final

    def last_hidden_states(self, histories: Ragged) -> Tensor:
        packed = pack(histories, self.counts.device)
        return self.run_decoder(packed, packed.slots[packed.ends]).final

    def run_decoder(self, packed: Packed, slots: Tensor, depths: Sequence[int] = ()) -> HiddenStates:
        """Return the states of the events in `slots`: the final ones, and those after each of `depths` layers."""
        lifted = self.lift(self.input_dropout(functional.embedding(packed.items, self.features))).float()
        rows = add_prompts(lifted, packed, slots, self.instruction, self.response)
        layers = find_layers(self.decoder)
        in_bf16 = any(weight.dtype == torch.bfloat16 for weight in layers[0].parameters())
        with Hardware(rows.inputs.device, bf16=True).autocast() if in_bf16 else nullcontext():
            states = decode(self.decoder, rows, [layers[depth - 1] for depth in depths], in_bf16)
        return HiddenStates(self.lower(states[:, 0]), states[:, 1:])

    def operations_per_event(self) -> tuple[float, float]:
        size = sum(weight.numel() for weight in find_layers(self.decoder).parameters())
        tokens = 1 + len(self.instruction) / _EVENTS_IN_A_ROW
        softmax = 6.0 * self.table.shape[1] * min(len(self.table), 3 * self.negatives)
        # Frozen weights need no gradient of their own, which saves a third of the usual 6 operations each.
        to_train = 4.0 * size * (tokens + len(self.response)) + softmax
        to_read = 2.0 * size * (tokens + len(self.response) / _EVENTS_IN_A_QUERY)
        return to_train, to_read
