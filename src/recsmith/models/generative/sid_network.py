"""What the networks that generate Semantic IDs share: their settings, and the tree of their table."""

from functools import cached_property

import torch
from pydantic import Field, PositiveInt, field_validator
from torch import Tensor

from recsmith.core.semantic_ids import parse_levels
from recsmith.models.generative.beam import StepScorer
from recsmith.models.generative.tree import TreeLevel
from recsmith.models.neural import Network
from recsmith.sid.policy import Policy
from recsmith.sid.prefix_index import PrefixIndex
from recsmith.training.settings import TrainingSettings


class SidSettings(TrainingSettings):
    levels: str | None = Field(default=None, description="such as 3x256; by default, sized to the catalogue")
    collisions: str | None = Field(default="suffix", description="the policy, for the SIDs that it builds")
    beam_width: int = Field(default=100, ge=1, description="the narrowest beam; a larger K widens it")
    beam_widths: tuple[PositiveInt, ...] = Field(default=(), description="instead, one for each level: 300,600,1200")

    @field_validator("beam_widths", mode="before")
    @classmethod
    def _may_be_text(cls, widths: object) -> object:
        return str(widths).split(",") if isinstance(widths, str | int) else widths

    @field_validator("collisions")
    @classmethod
    def _is_a_policy(cls, policy: str | None) -> str | None:
        """`--set` reads the policy `none` as no value."""
        return str(Policy.parse(policy or "none"))

    @field_validator("levels")
    @classmethod
    def _is_a_shape(cls, levels: str | None) -> str | None:
        if levels is not None:
            parse_levels(levels)
        return levels


class SidNetwork(Network):
    codes: Tensor

    def __init__(self, codes: Tensor) -> None:
        super().__init__(len(codes))
        self.register_buffer("codes", codes)
        self.index = PrefixIndex.of(codes.numpy())

    @cached_property
    def tree(self) -> list[TreeLevel]:
        return [TreeLevel.of(level, self.codes.device) for level in self.index.levels]

    def follow(self, score_step: StepScorer, items: Tensor) -> Tensor:
        """The log-probability of the SID of each of `items[q]`, for query q."""
        rows = torch.arange(len(items), device=items.device).repeat_interleave(items.shape[1])
        steps = [score_step(depth, rows, level.of_item[items.flatten()]) for depth, level in enumerate(self.tree)]
        return sum(steps[1:], start=steps[0]).view(items.shape)
