"""The widths of a beam, for every model that searches."""

from pydantic import Field, PositiveInt, field_validator

from recsmith.core.errors import InputError
from recsmith.core.progress import logger
from recsmith.core.settings import Settings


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

    def check_depth(self, depth: int, owner: str) -> None:
        """Refuse more widths than the SIDs have levels."""
        if len(self.beam_widths) > depth:
            raise InputError(f"{owner}: beam_widths has more widths than the SIDs have levels, {depth}.")

    def choose_widths(self, depth: int, k: int) -> list[int]:
        """Return the beam's width at each level. The last given width serves the remaining levels, and grows to k."""
        *first, last = self.beam_widths or (self.beam_width,)
        return first + [max(k, last)] * (depth - len(first))


def remark_on_widths(k: int, widths: list[int], added_widths: tuple[int, ...], is_short: bool) -> bool:
    """Say so if the widths did not leave k items. Return whether there was anything to say."""
    if is_short:
        logger.warning("The beam found fewer than %d items for some histories. Widen the first beam_widths.", k)
    elif any(added_widths):
        used = ",".join(str(width + added) for width, added in zip(widths, added_widths, strict=False))
        logger.warning("beam_widths left fewer than %d items, so the beam grew to %s. See fixed_widths.", k, used)
    return is_short or any(added_widths)
