"""A language model between two linear maps: it reads item features, and scores a frozen table of item vectors."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from recsmith.core.arrays import Ragged
from recsmith.models.dense import DenseNetwork
from recsmith.models.language.prompts import with_prompts
from recsmith.models.language.settings import TeacherSettings
from recsmith.nn.backbone import layers_of
from recsmith.nn.layers import Dropout, frozen
from recsmith.nn.packing import Packed, additive_mask, pack

FROZEN = ("features", "table", "instruction", "response")


@dataclass(frozen=True, eq=False)
class Reading:
    """What a network makes of some events."""

    states: Tensor
    """(events, item width): these score the items."""
    blocks: Tensor
    """(events, depths, decoder width): the raw states after the layers that were asked for."""


class LanguageNetwork(DenseNetwork):
    def __init__(self, decoder: Any, tensors: dict[str, Tensor], settings: TeacherSettings) -> None:
        super().__init__(len(tensors["table"]), settings)
        self.decoder = decoder
        self.width = int(decoder.config.hidden_size)
        self.features, self.table, self.instruction, self.response = (frozen(tensors[name]) for name in FROZEN)
        self.input_dropout = Dropout(settings.input_dropout)
        self.lift = nn.Linear(self.features.shape[1], self.width)
        self.lower = nn.Linear(self.width, self.table.shape[1], bias=False)
        if self.content is not None:  # lets text that the table's own model never saw move an item's vector
            self.content_map = nn.Parameter(torch.zeros(self.table.shape[1], self.content.shape[1]))

    @property
    def content(self) -> Tensor | None:
        behaviour = self.table.shape[1]
        return self.features[:, behaviour:] if self.features.shape[1] > behaviour else None

    def item_vectors(self, items: Tensor) -> Tensor:
        if (content := self.content) is None:
            return self.table[items]
        return self.table[items] + nn.functional.linear(content[items], self.content_map)

    def states(self, packed: Packed) -> Tensor:
        return self.read(packed, packed.slots).states

    def last_states(self, histories: Ragged) -> Tensor:
        packed = pack(histories, self.counts.device)
        return self.read(packed, packed.slots[packed.ends]).states

    def read(self, packed: Packed, asked: Tensor, depths: Sequence[int] = ()) -> Reading:
        """Run the decoder, and read it at the `asked` flat places and after each of `depths` layers."""
        lifted = self.lift(self.input_dropout(self.features[packed.items])).float()
        rows = with_prompts(lifted, packed, asked, self.instruction, self.response)
        inner: list[Tensor] = []

        def note(_: nn.Module, __: Any, output: Any) -> None:
            inner.append(output[0] if isinstance(output, tuple) else output)

        stack = layers_of(self.decoder)
        half = any(weight.dtype == torch.bfloat16 for weight in stack[0].parameters())
        hooks = [stack[depth - 1].register_forward_hook(note) for depth in depths]
        try:
            with torch.autocast(lifted.device.type, torch.bfloat16, cache_enabled=False) if half else nullcontext():
                final = self.decoder(
                    inputs_embeds=rows.inputs,
                    attention_mask=additive_mask(rows.visible, torch.bfloat16 if half else torch.float32),
                    position_ids=rows.positions,
                    use_cache=False,
                ).last_hidden_state
        finally:
            for hook in hooks:
                hook.remove()
        answers = torch.stack(
            [each.flatten(0, 1).index_select(0, rows.answers).float() for each in (final, *inner)], dim=1
        )
        return Reading(self.lower(answers[:, 0]), answers[:, 1:])

    def operations_per_event(self) -> tuple[float, float]:
        size = sum(weight.numel() for weight in layers_of(self.decoder).parameters())
        tokens = 1 + len(self.instruction) / 32
        around = 6.0 * self.table.shape[1] * min(len(self.table), 3 * self.negatives)
        # Frozen weights need no gradient of their own, which saves a third.
        return 4.0 * size * (tokens + len(self.response)) + around, 2.0 * size * (tokens + len(self.response) / 4)
