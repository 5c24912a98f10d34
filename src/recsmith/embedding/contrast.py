"""Training a fusion with InfoNCE, so that items that go together lie close."""

from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from recsmith.core.errors import InputError
from recsmith.core.hashing import derive_seed, fingerprint, mix
from recsmith.core.pairs import Pairs, Relations
from recsmith.core.progress import logger
from recsmith.embedding.fusion import Fusion, fused
from recsmith.evaluation.neighbours import embedding_hitrate
from recsmith.nn.hardware import Hardware, device_named, tensor
from recsmith.nn.layers import Dropout
from recsmith.parallel.process_group import ProcessGroup
from recsmith.training.checkpoint import checkpoint_path
from recsmith.training.loop import Task, Trainer
from recsmith.training.rows import RowBatches, info_nce, pair_table

_NEIGHBOURS = 20
_QUERIES_TO_VALIDATE = 4_000
_ONE_PAIR_IN = 10


def train_fusion(
    fusion: Fusion, inputs: Tensor, relations: Relations, cache: Path | None, group: ProcessGroup
) -> dict[str, Any]:
    """`relations` are among the rows of `inputs`. The fusion stays as it was unless training validates better."""
    settings = fusion.settings
    device = device_named(fusion.settings.device)
    training, judged = _parts(relations)
    used = np.unique(np.concatenate([training.first, judged.first, judged.second]))
    places = np.searchsorted(used, np.arange(len(inputs)))
    pairs = pair_table(training.renumbered(places), device)
    judged = judged.renumbered(places)
    rows = inputs[tensor(used)].to(device)
    network = deepcopy(fusion.network).to(device)
    dropout = Dropout(settings.dropout)
    widths = torch.tensor(list(fusion.widths.values()), device=device)
    k = min(_NEIGHBOURS, max(1, len(used) // 10))

    def loss(batch: Tensor) -> Tensor:
        sides = dropout(rows[pairs[batch, :2].T.flatten()])
        if len(widths) > 1:
            kept = torch.rand(len(sides), len(widths), device=device) >= settings.modality_dropout
            sides = sides * (kept | ~kept.any(dim=1, keepdim=True)).repeat_interleave(widths, dim=1)
        left, right = network(sides).chunk(2)
        return info_nce(left, right, pairs[batch], settings.temperature)

    def validate() -> float:
        return embedding_hitrate(fused(network, rows), judged, [k], _QUERIES_TO_VALIDATE).values[str(k)]

    before = validate()
    key = fingerprint(fusion.space, inputs.numpy(), asdict(relations.behaviour), settings.model_dump(mode="json"))
    checkpoint = cache and checkpoint_path(cache, key)
    task = Task(
        "fusion",
        network,
        loss,
        RowBatches(len(pairs), settings.batch_pairs, settings.seed, device, group.size),
        validate,
    )
    account = Trainer(task, settings, Hardware.detect(device, settings.precision), checkpoint, group).run()
    if checkpoint:
        checkpoint.unlink()
    if helped := account.best_score > before:
        fusion.network = network
        fusion.lineage = fusion.lineage.including(relations.behaviour)
    else:
        logger.warning("Training on co-occurrence did not raise the validation hitrate, so it is not used.")
    figures = {"k": k, "hitrate_before": before, "hitrate_after": account.best_score, "used": helped}
    return {"pairs": len(pairs), "validation_pairs": len(judged), **figures, **account.summary()}


def _parts(relations: Relations) -> tuple[Pairs, Pairs]:
    """A log has validation pairs of its own. Of a file's pairs a tenth is set aside, in both directions."""
    training = relations.training
    judged = relations.judged
    if relations.behaviour.kind == "pairs":
        low, high = np.sort([training.first, training.second], axis=0).astype(np.uint64)
        aside = mix(mix(low + np.uint64(derive_seed("aside"))) ^ high) % np.uint64(_ONE_PAIR_IN) == 0
        training, judged = training.where(~aside), training.where(aside)
    if len(training) < 4 or not len(judged):
        raise InputError(f"{relations.behaviour.source} has too few pairs to learn from and to validate on. Omit it.")
    return training, judged
