"""The network of `tiger` and `p5`: a T5 that is told which tokens make up each item of the history."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from recsmith.models.generative.language_network import Prompt, T5Network
from recsmith.models.records import Structure
from recsmith.models.settings import ModelSettings
from recsmith.training.settings import TrainingSettings

_USUAL_HISTORY = 6
"""About this many events give one target, or one query in validation."""
_USUAL_PREFIXES = 40
"""About this many prefixes are decoded for a query in validation."""


class WordedT5Network(T5Network):
    """A T5 whose prompt may begin with an instruction, and has P5's whole-word embeddings.

    The tokens of one item share such an embedding. It is chosen by how far the item is from the end of the history,
    which T5's relative positions tell only weakly.

    Args:
        backbone: A T5 with no token embeddings.
        codes: (items, levels): each item's SID.
        structure: The model's structure, with the `levels` of the SIDs and whether it learns to `search`.
        settings: The model's settings.
        instruction: (tokens, width): the vectors of the text before the history, which are not trained.
    """

    instruction: Tensor

    def __init__(
        self, backbone: Any, codes: Tensor, structure: Structure, settings: ModelSettings, instruction: Tensor
    ) -> None:
        super().__init__(backbone, codes, structure["levels"], settings.select(TrainingSettings), structure["search"])
        self.word_embeddings = nn.Parameter(torch.zeros(settings.max_length, backbone.config.hidden_size))
        self.register_buffer("instruction", instruction)

    def embed_history(self, items: Tensor, is_item: Tensor) -> Tensor:
        from_end = is_item.sum(dim=1, keepdim=True) - 1 - torch.arange(items.shape[1], device=items.device)
        words = functional.embedding(from_end.clamp(min=0), self.word_embeddings) * self.input_scale
        return self.embed_items(items) + words[:, :, None]

    def build_prompt(self, items: Tensor, is_item: Tensor, texts: Sequence[str | None] | None) -> Prompt:
        prompt = super().build_prompt(items, is_item, texts)
        tokens = torch.cat([self.instruction.expand(len(items), -1, -1), prompt.tokens], dim=1)
        return Prompt(tokens, functional.pad(prompt.mask, (len(self.instruction), 0), value=True))

    def operations_per_event(self) -> tuple[float, float]:
        encoder, decoder = (
            sum(weight.numel() for weight in half.parameters())
            for half in (self.backbone.encoder, self.backbone.decoder)
        )
        levels = len(self.tree)
        instruction = len(self.instruction) / _USUAL_HISTORY
        # A training prompt is cut at a random event, so it holds half of the history.
        to_train = encoder * (levels / 2 + instruction) + decoder * levels / _USUAL_HISTORY
        to_read = encoder * (levels + instruction) + decoder * _USUAL_PREFIXES / _USUAL_HISTORY
        return 6.0 * to_train, 2.0 * to_read
