"""Every figure that judges a SID table without training a generator."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from recsmith.core.arrays import NO_ITEM, Floats, Ints, row_groups
from recsmith.core.axes import spread
from recsmith.core.catalogue import indices_in
from recsmith.core.hashing import hash_vectors
from recsmith.core.item_vectors import ItemVectors
from recsmith.core.pairs import Pairs, Relations
from recsmith.core.quantizer import Quantizer
from recsmith.core.semantic_ids import SemanticIds
from recsmith.evaluation.neighbours import Hitrate, embedding_hitrate
from recsmith.sid.bundle import SidBundle
from recsmith.sid.quantizers.base import summed
from recsmith.sid.quantizers.random_codes import mean_residuals
from recsmith.sid.usage import Usage, tally
from recsmith.sid.verdict import verdict_on

EXAMPLES = 4

Decoder = Callable[[Ints], Floats]


@dataclass(frozen=True, eq=False)
class Evidence:
    """What tables of the same items are judged against. Whatever does not depend on the table is computed once."""

    vectors: ItemVectors | None
    """Of some or all of the table's items, and of no others."""
    relations: Relations | None
    cutoffs: Sequence[int]

    @cached_property
    def pairs(self) -> Pairs | None:
        """The pairs to judge on, as rows of the vectors."""
        if self.vectors is None or self.relations is None:
            return None
        return self.relations.among(self.vectors.ids).judged or None

    def hitrate(self, values: Floats) -> Hitrate | None:
        return embedding_hitrate(values, self.pairs, self.cutoffs) if self.pairs else None

    @cached_property
    def input_hitrate(self) -> Hitrate | None:
        return self.hitrate(self.vectors.values) if self.vectors else None

    @cached_property
    def spread(self) -> float:
        return spread(self.vectors.values) if self.vectors else 0.0

    @cached_property
    def twins(self) -> Ints:
        """A number for each vector, shared by equal ones."""
        return (
            np.unique(hash_vectors(self.vectors.values), return_inverse=True)[1] if self.vectors else np.empty(0, int)
        )


@dataclass(frozen=True, eq=False)
class Whole:
    """What is known of a table of which only some rows are at hand."""

    usage: Usage
    examples: Callable[[list[int]], list[str]]
    measured: Callable[[Decoder], dict[str, Any]]
    """Figures over all items, to replace those over the vectors at hand."""


def inspect(
    subject: SemanticIds | SidBundle,
    evidence: Evidence,
    *,
    own_vectors: bool = False,
    levels_guessed: bool = False,
    whole: Whole | None = None,
) -> dict[str, Any]:
    """JSON values. `own_vectors` says that the evidence is in the space of the bundle's codebooks."""
    bundle = subject if isinstance(subject, SidBundle) else None
    table = subject.table if isinstance(subject, SidBundle) else subject
    semantic = table.without_suffix()
    cap = bundle.policy.cap if bundle else None

    def examples(sid: list[int]) -> list[str]:
        return table.ids.filter((semantic.codes == sid).all(axis=1))[:EXAMPLES].to_list()

    whole = whole or Whole(Usage([tally(table.codes, cap)]), examples, lambda _: {})
    usage = whole.usage
    groups = [
        group | {"examples": whole.examples(group["sid"])} for group in usage.largest_groups(len(semantic.levels))
    ]
    figures: dict[str, Any] = {
        "items": usage.items,
        "levels": list(table.levels),
        "levels_guessed": levels_guessed,
        **usage.collision_figures(table.levels),
        "before_suffix": usage.collision_figures(semantic.levels) if table.has_suffix else None,
        "by_level": usage.level_figures(table.levels),
        "largest_groups": groups,
        "quantizer": bundle and bundle.kind,
        "collisions": bundle and bundle.record.collisions,
        "moved_by_policy": bundle and bundle.record.moved,
        "overflow": usage.overflow(cap) if cap else None,
        **_vector_figures(semantic, evidence, bundle.quantizer if bundle and own_vectors else None, whole),
        "prefix_agreement": None,
        "judged_on_learned_pairs": False,
        "learned_from": [each.source for each in table.lineage.behaviour],
    }
    if (relations := evidence.relations) is not None:
        figures["prefix_agreement"] = _prefix_agreement(semantic.codes, relations.among(table.ids).judged, usage)
        lineages = [table.lineage, *([evidence.vectors.lineage] if evidence.vectors else [])]
        seen = any(lineage.has_seen(relations.behaviour) for lineage in lineages)
        figures["judged_on_learned_pairs"] = seen and relations.behaviour.kind == "pairs"
    return figures | {"verdict": verdict_on(figures)}


def are_own_vectors(sample: ItemVectors | None, vectors: ItemVectors | None) -> bool:
    """Whether these are the vectors that a bundle was built from, by a few items that its `sample` has too."""
    if sample is None or vectors is None or sample.width != vectors.width:
        return False
    rows = indices_in(vectors.ids, sample.ids[:1024])
    known = np.flatnonzero(rows != NO_ITEM)
    gaps = np.linalg.norm(sample.values[known] - vectors.values[rows[known]], axis=1)
    return bool(len(known) and np.median(gaps) <= 0.02 * np.median(np.linalg.norm(sample.values[known], axis=1)))


def _prefix_agreement(codes: Ints, pairs: Pairs, usage: Usage) -> list[dict[str, Any]]:
    """For each length of prefix: how often related items share it, how often any two do, and the ratio."""
    shared = np.logical_and.accumulate(codes[pairs.first] == codes[pairs.second], axis=1).mean(axis=0).tolist()
    chances = [usage.chance_of_sharing(depth + 1) for depth in range(len(shared))]
    return [
        {"related": related, "random": chance, "lift": related / chance if chance else None}
        for related, chance in zip(shared, chances, strict=True)
    ]


def _by_mean_residuals(used: list[Ints], codebooks: list[Floats], codes: Ints) -> Floats:
    """A code that none of the vectors has stands for nothing."""
    rows = [np.searchsorted(each, column).clip(max=len(each) - 1) for each, column in zip(used, codes.T, strict=True)]
    known = [np.where(each[row] == column, row, -1) for each, row, column in zip(used, rows, codes.T, strict=True)]
    return summed([np.pad(codebook, ((0, 1), (0, 0))) for codebook in codebooks], np.column_stack(known))


def hitrate_figures(given: Hitrate, quantized: Hitrate, items: int) -> dict[str, Any]:
    details = {
        "queries": given.queries,
        "sampled": given.sampled,
        "among": items,
        "chance": {k: min(1.0, int(k) / (items - 1)) for k in given.values},
        "embedding_intervals": given.intervals,
        "quantized_intervals": quantized.intervals,
    }
    return {"embedding_hitrate": given.values, "quantized_hitrate": quantized.values, "hitrate": details}


def _vector_figures(
    table: SemanticIds, evidence: Evidence, quantizer: Quantizer | None, whole: Whole
) -> dict[str, Any]:
    names = "items_with_vector", "distinct_vectors", "collisions_of_identical_vectors", "mse", "variance_explained"
    figures: dict[str, Any] = dict.fromkeys((*names, "codebooks", "embedding_hitrate", "quantized_hitrate", "hitrate"))
    if not (vectors := evidence.vectors):
        return figures
    codes = table.codes[indices_in(table.ids, vectors.ids)]
    if quantizer is None:
        used, places = zip(*(np.unique(column, return_inverse=True) for column in codes.T), strict=True)
        codebooks = mean_residuals(vectors.values, np.column_stack(places), list(map(len, used)))
        decode: Decoder = partial(_by_mean_residuals, list(used), codebooks)
    else:
        decode = quantizer.decode
    rebuilt = np.asarray(decode(codes), dtype=np.float32)
    gaps = vectors.values - rebuilt
    mse = float(np.einsum("ij,ij->i", gaps, gaps).mean(dtype=np.float64))
    del gaps
    copies = np.bincount(row_groups(np.column_stack([codes, evidence.twins])))
    figures |= {
        "items_with_vector": len(vectors),
        "distinct_vectors": int(evidence.twins.max()) + 1,
        "collisions_of_identical_vectors": int(copies[copies > 1].sum()),
        "mse": mse,
        "variance_explained": 1 - mse / evidence.spread if evidence.spread else None,
        "codebooks": "mean residuals" if quantizer is None else "stored",
    }
    figures |= whole.measured(decode)
    if not figures["hitrate"] and (given := evidence.input_hitrate) and (quantized := evidence.hitrate(rebuilt)):
        figures |= hitrate_figures(given, quantized, len(vectors))
    return figures
