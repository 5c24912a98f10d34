"""The losses: a softmax or binary cross-entropy over sampled items, and a contrastive loss over pairs of items."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from recsmith.core.arrays import chunks
from recsmith.core.pairs import Pairs
from recsmith.nn.hardware import pad_to_common_length, to_tensor
from recsmith.nn.packing import Packed
from recsmith.nn.sparse_ops import safe_log
from recsmith.training.batches import Targets

_CPU_CHUNK_LOGITS = 1 << 20
"""This many logits fit in a CPU's cache."""
_GPU_CHUNK_LOGITS = 1 << 27
_MIN_CHUNK_ROWS = 512


@dataclass(frozen=True, eq=False)
class Candidates:
    """The items that one batch's softmax runs over."""

    items: Tensor
    """(candidates,): item indices, ascending. Copies of the last may pad them, corrected by minus infinity."""
    corrections: Tensor
    """(candidates,): the logQ correction, minus the log of each one's chance of being drawn. Added to the logits, it
    makes up for the items that were not drawn."""
    seen: Tensor
    """Where an event's history holds a candidate, as ascending indices in the flattened (events, candidates) table."""

    @classmethod
    def draw(
        cls,
        inputs: Packed,
        targets: Targets,
        seen_pairs: tuple[Tensor, Tensor],
        item_counts: Tensor,
        negatives: int,
        total_events: Tensor,
    ) -> Self:
        """Take the batch's own items and some uniform draws, which all of its events share.

        Args:
            inputs: The batch's histories.
            targets: Their targets.
            seen_pairs: Rows of `targets`, and beside each an event of `inputs` that is in that row's history.
            item_counts: Each item's number of training events.
            negatives: How many uniform draws to make. A catalogue of at most twice as many items is taken whole.
            total_events: The sum of `item_counts`, which is too slow to add up for every batch.
        """
        catalogue_size = len(item_counts)
        device = item_counts.device
        input_items = inputs.event_items
        if catalogue_size <= 2 * negatives:
            items = torch.arange(catalogue_size, device=device)
            corrections = torch.zeros(catalogue_size, device=device)
        else:
            uniform_draws = torch.randint(catalogue_size, (negatives,), device=device)
            items = torch.cat([input_items, targets.items.flatten(), uniform_draws]).unique()
            # The batch's own events, its inputs and one more after each history, are draws by popularity.
            batch_events = len(input_items) + len(inputs.ends)
            expected_draws = negatives / catalogue_size + item_counts[items] * (batch_events / total_events)
            chance_of_a_draw = -torch.expm1(-expected_draws)
            corrections = -torch.log(chance_of_a_draw)
            items = pad_to_common_length(items)
            corrections = functional.pad(corrections, (0, len(items) - len(corrections)), value=-torch.inf)
        rows, seen_events = seen_pairs
        seen_columns = torch.searchsorted(items, input_items)[seen_events]
        return cls(items, corrections, seen=(rows * len(items) + seen_columns).unique())


@dataclass(frozen=True, eq=False)
class Logits:
    """An (events, candidates) table of logits, held as its factors so that it need never exist whole.

    The table is `states @ vectors.T`, plus `repeat_bias` wherever the event's history holds the candidate.
    """

    states: Tensor
    """(events, width)"""
    vectors: Tensor
    """(candidates, width)"""
    repeat_bias: Tensor
    """A scalar."""

    def cast(self, dtype: torch.dtype) -> "Logits":
        """Return the same logits in another number format."""
        return Logits(self.states.to(dtype), self.vectors.to(dtype), self.repeat_bias.to(dtype))

    def softmax(self, rows: slice, corrections: Tensor, seen: Tensor) -> Tensor:
        """Compute the probabilities in some rows of the table. `seen` indexes those rows alone, flattened."""
        table = torch.addmm(corrections, self.states[rows], self.vectors.T)
        table.view(-1)[seen] += self.repeat_bias
        return table.softmax(dim=1)


@dataclass(frozen=True, eq=False)
class SoftTargets:
    """A teacher's distribution over the same events and candidates, for distillation."""

    logits: Logits
    weight: float
    """The teacher's part of the target distribution, from 0 to 1. The true targets make up the rest."""


def item_cross_entropy(
    logits: Logits, candidates: Candidates, targets: Targets, soft_targets: SoftTargets | None = None
) -> Tensor:
    """Compute the cross-entropy of the softmax over the candidates, averaged over the events."""
    total = _ChunkedCrossEntropy.apply(
        logits.states, logits.vectors, logits.repeat_bias, candidates, targets, soft_targets
    )
    return total / len(logits.states)


def item_binary_cross_entropy(
    logits: Logits, candidates: Candidates, targets: Targets, negatives: int, items: int, calibration: float
) -> Tensor:
    """Compute gBCE (Petrov and Macdonald), averaged over the events. With a `calibration` of 0, it is plain BCE.

    A target has `negatives` uniform draws from the other `items`. Their term is its expected value, as estimated from
    the candidates. Every logit starts at a target's prior log-odds, which changes no order and spares a slow start.
    """
    others = max(items - 1, 1)
    negatives = min(negatives, others)
    sampling_rate = negatives / others
    power = 1 - calibration * (1 - sampling_rate)
    table = (logits.states @ logits.vectors.T).float() + math.log(power / negatives)
    table = (
        table.flatten().index_add(0, candidates.seen, logits.repeat_bias.expand(len(candidates.seen))).view_as(table)
    )
    columns = torch.searchsorted(candidates.items, targets.items)
    as_negatives = functional.softplus(table) * candidates.corrections.exp()
    of_others = as_negatives.sum(dim=1, keepdim=True) - as_negatives.gather(1, columns)
    losses = power * functional.softplus(-table.gather(1, columns)) + sampling_rate * of_others
    return (losses * targets.weights).sum() / len(table)


class _ChunkedCrossEntropy(torch.autograd.Function):
    """The summed cross-entropy, computed a chunk of rows at a time.

    Its gradient with respect to the logits is the predicted distribution minus the target one. So the forward pass
    works out the gradients too, while each chunk is still in cache, and the backward pass only scales them.
    """

    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        vectors: Tensor,
        repeat_bias: Tensor,
        candidates: Candidates,
        targets: Targets,
        soft_targets: SoftTargets | None,
    ) -> Tensor:
        device_type = states.device.type
        dtype = torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else states.dtype
        logits = Logits(states, vectors, repeat_bias).cast(dtype)
        corrections = candidates.corrections.to(dtype)
        target_columns = torch.searchsorted(candidates.items, targets.items)
        target_weights = targets.weights
        if soft_targets is not None:
            soft_targets = SoftTargets(soft_targets.logits.cast(dtype), soft_targets.weight)
            target_weights = target_weights * (1 - soft_targets.weight)

        loss = torch.zeros_like(repeat_bias)
        state_gradients = torch.empty_like(states)
        vector_gradients = torch.zeros_like(vectors) if ctx.needs_input_grad[1] else None
        bias_gradient = torch.zeros_like(repeat_bias)
        columns = len(vectors)
        chunk_logits = _CPU_CHUNK_LOGITS if states.is_cpu else _GPU_CHUNK_LOGITS
        chunk_rows = max(_MIN_CHUNK_ROWS, chunk_logits // columns)
        with torch.autocast(device_type, enabled=False):
            for rows in chunks(len(states), chunk_rows):
                seen = candidates.seen - rows.start * columns
                seen = seen[(seen >= 0) & (seen < chunk_rows * columns)]
                probabilities = logits.softmax(rows, corrections, seen)
                target_probabilities = probabilities.gather(1, target_columns[rows]).to(loss.dtype)
                loss -= (target_weights[rows] * safe_log(target_probabilities)).sum()

                logit_gradients = probabilities  # the targets are subtracted in place, to spare a copy
                if soft_targets is not None:
                    teacher_probabilities = soft_targets.logits.softmax(rows, corrections, seen)
                    log_likelihood = safe_log(probabilities).mul_(teacher_probabilities).sum(dtype=loss.dtype)
                    loss -= soft_targets.weight * log_likelihood
                    logit_gradients.sub_(teacher_probabilities, alpha=soft_targets.weight)
                # `scatter_add_` would convert the whole chunk from bfloat16 and back.
                cells = (torch.arange(len(probabilities), device=states.device)[:, None], target_columns[rows])
                logit_gradients.index_put_(cells, -target_weights[rows].to(dtype), accumulate=True)

                state_gradients[rows] = logit_gradients @ logits.vectors
                bias_gradient += logit_gradients.view(-1)[seen].sum(dtype=loss.dtype)
                if vector_gradients is not None:
                    vector_gradients += logit_gradients.T @ logits.states[rows]
        ctx.gradients = (state_gradients, vector_gradients, bias_gradient)
        return loss

    @staticmethod
    def backward(ctx: Any, loss_gradient: Tensor) -> tuple[Tensor | None, ...]:
        scaled = [None if gradient is None else gradient * loss_gradient for gradient in ctx.gradients]
        return (*scaled, None, None, None)  # the last three arguments of `forward` have no gradient


def stack_pairs(pairs: Pairs, device: torch.device) -> Tensor:
    """Turn pairs that are given both ways into a (pairs, 3) tensor with each pair once: both items, and its count."""
    one_way = pairs.where(pairs.first < pairs.second)
    return to_tensor(np.column_stack([one_way.first, one_way.second, one_way.counts]), device)


def info_nce(left: Tensor, right: Tensor, pairs: Tensor, temperature: float) -> Tensor:
    """Compute the symmetric InfoNCE loss: each item must pick its partner out of the batch, by cosine.

    Args:
        left: (pairs, width): the vector of each pair's first item.
        right: (pairs, width): the vector of its second item.
        pairs: The batch's rows of `stack_pairs`. Each pair's loss is weighted by its count.
        temperature: What the cosines are divided by.
    """
    cosines = functional.normalize(left, dim=1) @ functional.normalize(right, dim=1).T
    logits = cosines.float() / temperature
    first, second, counts = pairs.T
    # Another copy of one of a pair's own items is no wrong answer.
    is_false_negative = (first[:, None] == first) | (second[:, None] == second) | (first[:, None] == second)
    is_false_negative.fill_diagonal_(False)
    logits = logits.masked_fill(is_false_negative, -torch.inf)
    losses = (logits.logsumexp(dim=0) + logits.logsumexp(dim=1)) / 2 - logits.diagonal()
    return (losses * counts).sum() / counts.sum()
