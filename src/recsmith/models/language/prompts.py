"""Packed histories with an instruction before them and a response cue after."""

from dataclasses import dataclass

import torch
from torch import Tensor

from recsmith.nn.packing import Packed


@dataclass(frozen=True, eq=False)
class Prompted:
    """Rows for the decoder, and the flat places at which the answers are read."""

    inputs: Tensor
    visible: Tensor
    positions: Tensor
    answers: Tensor


def with_prompts(inputs: Tensor, packed: Packed, asked: Tensor, instruction: Tensor, response: Tensor) -> Prompted:
    """Lay each row out as the instruction, its histories, then one cue for each of its `asked` places.

    The histories of a row share one copy of the instruction. A cue sees the instruction, its own history up to the
    asked event, and itself: just what it would see if that history were alone and ended there.
    """
    (rows, length, _) = inputs.shape
    before = len(instruction)
    cue = len(response)
    row = asked // length
    place = asked % length
    device = inputs.device
    visible = packed.visible()[:, 0]
    if not before and not cue:
        return Prompted(inputs, visible[:, None], packed.positions, asked)

    is_asked = torch.zeros(rows, length, dtype=torch.long, device=device).index_put_((row, place), torch.ones_like(row))
    number = (is_asked.cumsum(dim=1) - 1)[row, place]
    cues = int(number.max()) + 1 if cue else 0
    start = before + length
    total = before + length + cues * cue
    whole = torch.zeros(rows, total, total, dtype=torch.bool, device=device)
    whole[:, :, :before] = True
    whole[:, before:start, before:start] = visible
    positions = [torch.arange(before, device=device).expand(rows, -1), before + packed.positions]
    if cue:
        anchors = torch.zeros(rows, cues, dtype=torch.long, device=device).index_put_((row, number), place)
        anchors = anchors.repeat_interleave(cue, dim=1)
        token = torch.arange(cues * cue, device=device)
        whole[:, start:, before:start] = visible.gather(1, anchors[:, :, None].expand(-1, -1, length))
        whole[:, start:, start:] = token[:, None] // cue == token // cue
        positions.append(before + packed.positions.gather(1, anchors) + 1 + token % cue)
    parts = [instruction.expand(rows, -1, -1), inputs, response.repeat(cues, 1).expand(rows, -1, -1)]
    answers = row * total + (start + (number + 1) * cue - 1 if cue else before + place)
    return Prompted(torch.cat(parts, dim=1), whole.tril()[:, None], torch.cat(positions, dim=1), answers)
