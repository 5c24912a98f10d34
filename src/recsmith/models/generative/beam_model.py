"""The widths of a beam, for every model that searches."""

import torch
from pydantic import Field, PositiveInt, field_validator
from torch import Tensor

from recsmith.core.errors import InputError
from recsmith.core.progress import logger
from recsmith.core.settings import Settings
from recsmith.core.split import Queries
from recsmith.models.network import NetworkT
from recsmith.models.neural import NeuralModel


class BeamSettings(Settings):
    """How many prefixes the search keeps."""

    beam_width: int = Field(default=100, ge=1, description="The narrowest beam. Asking for more items widens it.")
    beam_widths: tuple[PositiveInt, ...] = Field(
        default=(), description="A width for each level, such as 300,600,1200, in place of `beam_width`."
    )
    fixed_widths: bool = Field(
        default=False, description="Keep to `beam_widths` even where they leave fewer than K items, as FORGE does."
    )

    @field_validator("beam_widths", mode="before")
    @classmethod
    def _split_text(cls, widths: object) -> object:
        return str(widths).split(",") if isinstance(widths, str | int) else widths


class BeamModel(NeuralModel[NetworkT]):
    """A model that searches through the levels that its structure lists. A subclass names `BeamSettings` as a group."""

    _has_remarked_on_widths = False

    def _check_widths(self, depth: int) -> None:
        if len(self.settings.beam_widths) > depth:
            raise InputError(f"{self.kind}: beam_widths has more widths than the SIDs have levels, {depth}.")

    def _choose_widths(self, k: int) -> list[int]:
        """Return the beam's width at each level. The last given width serves the remaining levels, and grows to k."""
        *first, last = self.settings.beam_widths or (self.settings.beam_width,)
        remaining_levels = len(self._structure["levels"]) - len(first)
        return first + [max(k, last)] * remaining_levels

    def _list_candidates(self, queries: Queries, candidates: Tensor | None) -> Tensor:
        """Return the items to score for each query, which by default are all of them."""
        if candidates is not None:
            return candidates
        return torch.arange(len(self.catalogue), device=self.device).expand(len(queries), -1)

    def _remark_on_widths(self, k: int, added_widths: tuple[int, ...], is_short: bool) -> None:
        """Say once that the widths of the settings did not leave k items."""
        if self._has_remarked_on_widths or not (is_short or any(added_widths)):
            return
        self._has_remarked_on_widths = True
        if is_short:
            logger.warning("The beam found fewer than %d items for some histories. Widen the first beam_widths.", k)
            return
        used = ",".join(str(width + added) for width, added in zip(self._choose_widths(k), added_widths, strict=False))
        logger.warning("beam_widths left fewer than %d items, so the beam grew to %s. See fixed_widths.", k, used)
