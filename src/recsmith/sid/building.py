"""From encoded vectors to a bundle."""

from collections.abc import Sequence
from dataclasses import replace

from recsmith.core.errors import InputError
from recsmith.core.pairs import Relations
from recsmith.core.progress import logger
from recsmith.core.semantic_ids import format_levels
from recsmith.sid.bundle import BuildRecord, SidBundle
from recsmith.sid.collisions import resolve
from recsmith.sid.encoded import Encoded
from recsmith.sid.policy import Policy


def check_policy(policy: Policy, has_relations: bool) -> None:
    if policy.name == "i2i" and not has_relations:
        raise InputError(f"The policy {policy} needs co-occurring items. Give them with --log or --pairs.")


def warn_of_small_space(levels: Sequence[int], policy: Policy, items: int) -> None:
    """Said before the fit, which may be long."""
    if (room := policy.room(levels)) < items:
        logger.warning(
            "WARNING: %s under %s has room for %s items, and there are %s. Use more or larger --levels.",
            *(format_levels(levels), policy, f"{room:,}", f"{items:,}"),
        )


def bundled(encoded: Encoded, policy: Policy, seed: int, sample: int, relations: Relations | None) -> SidBundle:
    vectors = encoded.vectors
    nearest = encoded.table
    related = relations if policy.name == "i2i" else None
    pairs = related.among(vectors.ids).training if related else None
    table = resolve(policy, nearest, seed, encoded.preferences(pairs))
    if related is not None:
        table = replace(table, lineage=table.lineage.including(related.behaviour))
    codes = table.without_suffix().codes
    errors = encoded.errors.copy()
    moved = codes[:, -1] != nearest.codes[:, -1]
    errors[moved] = encoded.quantizer.errors(vectors.values[moved], codes[moved])
    record = BuildRecord(
        collisions=str(policy),
        seed=seed,
        sample_size=sample,
        items=len(table),
        mse=float(errors.mean()),
        mse_before_collisions=float(encoded.errors.mean()),
        moved=int(moved.sum()),
    )
    return SidBundle(table, table.take(slice(0)), vectors.take(slice(sample)), encoded.quantizer, record)
