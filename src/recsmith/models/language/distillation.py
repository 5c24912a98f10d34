"""What a frozen teacher makes of each training batch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from recsmith.models.language.network import LanguageNetwork, Reading
from recsmith.training.batches import Batch, Batches
from recsmith.training.losses import Candidates, Logits, Teaching

_BYTES_TO_KEEP = 1 << 30


class Lessons:
    """An event's window is the same in every epoch, so where they fit, the teacher's states are computed once."""

    def __init__(self, teacher: LanguageNetwork, depths: Sequence[int], batches: Batches) -> None:
        self._teacher = teacher
        self._depths = depths
        self._batches = batches
        self._widths = [teacher.table.shape[1], len(depths) * teacher.width]
        self._kept: Tensor | None = None
        if batches.places * sum(self._widths) * 2 <= _BYTES_TO_KEEP:
            self._kept = torch.empty(
                batches.places, sum(self._widths), dtype=torch.bfloat16, device=teacher.table.device
            )
        self._batches_read = 0

    @property
    def operations_per_event(self) -> float:
        """Averaged over training: kept states are paid for in the first of several epochs."""
        return self._teacher.operations_per_event()[1] / (1 if self._kept is None else 4)

    def __call__(self, batch: Batch) -> Reading:
        if self._kept is None:
            return self._read(batch)
        # Always from the first epoch's batches, even after resuming: other company would change the rounding.
        while self._batches_read <= min(batch.number, self._batches.per_epoch - 1):
            first = batch if batch.number == self._batches_read else self._batches[self._batches_read]
            reading = self._read(first)
            self._kept[first.events] = torch.cat([reading.states, reading.blocks.flatten(1)], dim=1).bfloat16()
            self._batches_read += 1
        states, blocks = self._kept[batch.events].float().split(self._widths, dim=1)
        return Reading(states, blocks.unflatten(1, (len(self._depths), self._teacher.width)))

    @torch.no_grad()
    def _read(self, batch: Batch) -> Reading:
        return self._teacher.read(batch.inputs, batch.inputs.slots, self._depths)


def teaching(teacher: LanguageNetwork, states: Tensor, candidates: Candidates, share: float) -> Teaching | None:
    """The teacher's logits as part of the target, if they have any share in it."""
    if not share:
        return None
    with torch.no_grad():
        return Teaching(Logits(states.detach(), teacher.item_vectors(candidates.items), teacher.repeat_bias), share)
