"""Cross-entropy over items, without ever holding a batch's whole table of logits."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from recsmith.core.arrays import chunks
from recsmith.core.pairs import Pairs
from recsmith.nn.hardware import to_tensor
from recsmith.nn.packing import Packed
from recsmith.training.batches import Targets

_LOGITS_IN_CACHE = 1 << 20
_LOGITS_ON_A_GPU = 1 << 27


@dataclass(frozen=True, eq=False)
class Candidates:
    """The items that one batch's softmax runs over."""

    items: Tensor
    """Ascending item indices."""
    offsets: Tensor
    """Minus the log of each one's chance of being here, which makes up for the items that are not."""
    seen: Tensor
    """Where an event's history holds a candidate, as ascending flat places in the (events, candidates) table."""

    @classmethod
    def draw(
        cls,
        inputs: Packed,
        targets: Targets,
        pairs: tuple[Tensor, Tensor],
        counts: Tensor,
        negatives: int,
        events_in_all: Tensor,
    ) -> "Candidates":
        """The batch's own items and `negatives` uniform draws, shared by all of its events.

        `pairs` says which row of the targets has seen which event, and `counts` holds each item's training events.
        A catalogue not much larger than the draw is taken whole.
        """
        total = len(counts)
        device = counts.device
        events = inputs.items.flatten()[inputs.slots]
        if total <= 2 * negatives:
            items = torch.arange(total, device=device)
            offsets = torch.zeros(total, device=device)
        else:
            own = torch.cat([events, targets.items.flatten()])
            items = torch.cat([own, torch.randint(total, (negatives,), device=device)]).unique()
            own_events = len(events) + len(inputs.ends)
            expected_draws = negatives / total + counts[items] * (own_events / events_in_all)
            offsets = -torch.log(-torch.expm1(-expected_draws))
        row, event = pairs
        return cls(items, offsets, (row * len(items) + torch.searchsorted(items, events)[event]).unique())


@dataclass(frozen=True, eq=False)
class Logits:
    """Stands for `states @ vectors.T`, plus `repeat_bias` wherever the event's history holds the candidate."""

    states: Tensor
    vectors: Tensor
    repeat_bias: Tensor

    def cast(self, dtype: torch.dtype) -> "Logits":
        return Logits(self.states.to(dtype), self.vectors.to(dtype), self.repeat_bias.to(dtype))

    def probabilities(self, rows: slice, offsets: Tensor, seen: Tensor) -> Tensor:
        table = torch.addmm(offsets, self.states[rows], self.vectors.T)
        table.view(-1)[seen] += self.repeat_bias
        return table.softmax(dim=1)


@dataclass(frozen=True, eq=False)
class SoftTargets:
    """A teacher's logits over the same events and candidates, and the share of the target that is theirs."""

    logits: Logits
    share: float


class _CrossEntropy(torch.autograd.Function):
    """Works out the gradients chunk by chunk in the forward pass, while each chunk's logits are in cache."""

    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        vectors: Tensor,
        repeat_bias: Tensor,
        candidates: Candidates,
        targets: Targets,
        teacher: SoftTargets | None,
    ) -> Tensor:
        device = states.device.type
        width = len(vectors)
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else states.dtype
        logits = Logits(states, vectors, repeat_bias).cast(dtype)
        offsets = candidates.offsets.to(dtype)
        columns = torch.searchsorted(candidates.items, targets.items)
        weights = targets.weights
        if teacher is not None:
            teacher, weights = SoftTargets(teacher.logits.cast(dtype), teacher.share), weights * (1 - teacher.share)
        loss = torch.zeros_like(repeat_bias)
        state_slope = torch.empty_like(states)
        bias_slope = torch.zeros_like(repeat_bias)
        vector_slope = torch.zeros_like(vectors) if ctx.needs_input_grad[1] else None
        size = max(512, (_LOGITS_IN_CACHE if device == "cpu" else _LOGITS_ON_A_GPU) // width)
        with torch.autocast(device, enabled=False):
            for rows in chunks(len(states), size):
                seen = candidates.seen - rows.start * width
                seen = seen[(seen >= 0) & (seen < size * width)]
                slope = logits.probabilities(rows, offsets, seen)
                loss -= (weights[rows] * _log(slope.gather(1, columns[rows]).to(loss.dtype))).sum()
                if teacher is not None:
                    wanted = teacher.logits.probabilities(rows, offsets, seen)
                    loss -= teacher.share * _log(slope).mul_(wanted).sum(dtype=loss.dtype)
                    slope.sub_(wanted, alpha=teacher.share)
                slope.scatter_add_(1, columns[rows], -weights[rows].to(dtype))
                state_slope[rows] = slope @ logits.vectors
                bias_slope += slope.view(-1)[seen].sum(dtype=loss.dtype)
                if vector_slope is not None:
                    vector_slope += slope.T @ logits.states[rows]
        ctx.slopes = state_slope, vector_slope, bias_slope
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if slope is None else slope * upstream for slope in ctx.slopes), None, None, None


def _log(probabilities: Tensor) -> Tensor:
    return probabilities.clamp(min=1e-30).log_()


def item_cross_entropy(
    logits: Logits, candidates: Candidates, targets: Targets, teacher: SoftTargets | None = None
) -> Tensor:
    """The mean over events of the cross-entropy against their targets. `logits.vectors` are the candidates'."""
    total = _CrossEntropy.apply(logits.states, logits.vectors, logits.repeat_bias, candidates, targets, teacher)
    return total / len(logits.states)


def stack_pairs(pairs: Pairs, device: torch.device) -> Tensor:
    """(pairs, 3): both items and their count, for one direction of pairs that are given both ways."""
    once = pairs.where(pairs.first < pairs.second)
    return to_tensor(np.column_stack([once.first, once.second, once.counts]), device)


def info_nce(left: Tensor, right: Tensor, pairs: Tensor, temperature: float) -> Tensor:
    """Each side must pick its partner out of the batch, by cosine. `pairs` are rows of a `stack_pairs`.

    Another copy of either item of a pair is not counted as a wrong answer.
    """
    logits = (functional.normalize(left, dim=1) @ functional.normalize(right, dim=1).T).float() / temperature
    first, second, counts = pairs.T
    repeats = (first[:, None] == first) | (second[:, None] == second) | (first[:, None] == second)
    logits = logits.masked_fill(repeats.fill_diagonal_(False), -torch.inf)
    losses = (logits.logsumexp(dim=0) + logits.logsumexp(dim=1)) / 2 - logits.diagonal()
    return (losses * counts).sum() / counts.sum()


Teaching = SoftTargets  # TRANSITIONAL
pair_table = stack_pairs  # TRANSITIONAL
