"""Contrastive training of a fusion with InfoNCE, so that items that go together lie close."""

from copy import deepcopy
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from recsmith.core.errors import InputError
from recsmith.core.hashing import derive_seed, fingerprint, mix
from recsmith.core.pairs import Pairs, Relations
from recsmith.embedding.fusion import Fusion, apply_network
from recsmith.embedding.result import FusionTraining
from recsmith.evaluation.neighbours import measure_hitrate
from recsmith.nn.hardware import Hardware, resolve_device, to_tensor
from recsmith.nn.layers import Dropout
from recsmith.parallel.process_group import ProcessGroup
from recsmith.training.batches import RowBatches
from recsmith.training.loop import Task, Trainer
from recsmith.training.losses import info_nce, stack_pairs
from recsmith.training.state import checkpoint_path

_NEIGHBOURS = 20
_QUERIES_TO_VALIDATE = 4_000
_VALIDATE_ON_ONE_PAIR_IN = 10
_FEWEST_TRAINING_PAIRS = 4


def train_fusion(
    fusion: Fusion, inputs: Tensor, relations: Relations, cache: Path | None, group: ProcessGroup
) -> tuple[Fusion, FusionTraining]:
    """Train a copy of a fusion on `relations` among the rows of `inputs`, and return whichever validates better."""
    settings = fusion.settings
    device = resolve_device(settings.device)
    training, validation = split_pairs(relations)

    # Only the items that are in a pair go to the device.
    paired = np.unique(np.concatenate([training.first, validation.first, validation.second]))
    new_indices = np.searchsorted(paired, np.arange(len(inputs)))
    pairs = stack_pairs(training.renumbered(new_indices), device)
    validation = validation.renumbered(new_indices)
    rows = inputs[to_tensor(paired)].to(device)

    network = deepcopy(fusion.network).to(device)
    dropout = Dropout(settings.dropout)
    widths = torch.tensor(list(fusion.widths.values()), device=device)
    k = min(_NEIGHBOURS, max(1, len(paired) // 10))

    def compute_loss(batch: Tensor) -> Tensor:
        both_sides = dropout(rows[pairs[batch, :2].T.flatten()])
        if len(widths) > 1:
            both_sides = _drop_modalities(both_sides, widths, settings.modality_dropout)
        left, right = network(both_sides).chunk(2)
        return info_nce(left, right, pairs[batch], settings.temperature)

    def validate() -> float:
        return measure_hitrate(apply_network(network, rows), validation, [k], _QUERIES_TO_VALIDATE).values[str(k)]

    hitrate_before = validate()
    checkpoint = None
    if cache is not None:
        key = fingerprint(fusion.space, inputs.numpy(), asdict(relations.behaviour), settings.model_dump(mode="json"))
        checkpoint = checkpoint_path(cache, key)
    batches = RowBatches(len(pairs), settings.batch_pairs, settings.seed, device, group.size)
    task = Task(
        "fusion", network, compute_loss, batches, validate, batch_settings={"batch_pairs": settings.batch_pairs}
    )
    state = Trainer(task, settings, Hardware.detect(device, settings.precision), checkpoint, group).run()
    if checkpoint is not None:
        checkpoint.unlink()

    summary = FusionTraining(
        pairs=len(pairs),
        validation_pairs=len(validation),
        k=k,
        hitrate_before=hitrate_before,
        hitrate_after=state.best_score,
        used=state.best_score > hitrate_before,
        **state.summary(),
    )
    if summary["used"]:
        fusion = replace(fusion, network=network, lineage=fusion.lineage.including(relations.behaviour))
    return fusion, summary


def _drop_modalities(inputs: Tensor, widths: Tensor, rate: float) -> Tensor:
    """Zero whole modalities at random. A row that would lose them all keeps them all."""
    kept = torch.rand(len(inputs), len(widths), device=inputs.device) >= rate
    kept |= ~kept.any(dim=1, keepdim=True)
    return inputs * kept.repeat_interleave(widths, dim=1)


def split_pairs(relations: Relations) -> tuple[Pairs, Pairs]:
    """Return the training and the validation pairs. A log has both; of a file's pairs, a tenth is held out."""
    training = relations.training
    validation = relations.judged
    if relations.behaviour.kind == "pairs":
        # A pair is held out in both directions, so the hash is of its lower index and its higher one.
        lower, higher = np.sort([training.first, training.second], axis=0).astype(np.uint64)
        hashes = mix(mix(lower + np.uint64(derive_seed("aside"))) ^ higher)
        is_held_out = hashes % np.uint64(_VALIDATE_ON_ONE_PAIR_IN) == 0
        validation = training.where(is_held_out)
        training = training.where(~is_held_out)
    if len(training) < _FEWEST_TRAINING_PAIRS or not len(validation):
        raise InputError(f"{relations.behaviour.source} has too few pairs to learn from and to validate on. Omit it.")
    return training, validation
