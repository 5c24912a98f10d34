"""Every figure that judges a SID table without training a generator."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from recsmith.core.arrays import Floats, Ints, row_groups
from recsmith.core.axes import spread
from recsmith.core.catalogue import indices_in
from recsmith.core.hashing import hash_vectors
from recsmith.core.item_vectors import ItemVectors
from recsmith.core.pairs import Pairs, Relations
from recsmith.core.quantizer import Quantizer
from recsmith.core.semantic_ids import SemanticIds
from recsmith.evaluation.neighbours import Hitrate, embedding_hitrate
from recsmith.sid import usage
from recsmith.sid.bundle import SidBundle
from recsmith.sid.quantizers.base import summed
from recsmith.sid.quantizers.random_codes import mean_residuals
from recsmith.sid.verdict import verdict_on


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


def inspect(
    subject: SemanticIds | SidBundle, evidence: Evidence, *, own_vectors: bool = False, levels_guessed: bool = False
) -> dict[str, Any]:
    """JSON values. `own_vectors` says that the evidence is in the space of the bundle's codebooks."""
    bundle = subject if isinstance(subject, SidBundle) else None
    table = subject.table if isinstance(subject, SidBundle) else subject
    semantic = table.without_suffix()
    figures: dict[str, Any] = {
        "items": len(table),
        "levels": list(table.levels),
        "levels_guessed": levels_guessed,
        **usage.collision_figures(table),
        "before_suffix": usage.collision_figures(semantic) if table.has_suffix else None,
        "by_level": usage.level_figures(table),
        "largest_groups": usage.largest_groups(semantic),
        "quantizer": bundle and bundle.kind,
        "collisions": bundle and bundle.record.collisions,
        "moved_by_policy": bundle and bundle.record.moved,
        "overflow": usage.overflow(table, bundle.policy.cap) if bundle and bundle.policy.cap else None,
        **_vector_figures(semantic, evidence, bundle.quantizer if bundle and own_vectors else None),
        "prefix_agreement": None,
        "judged_on_learned_pairs": False,
        "learned_from": [each.source for each in table.lineage.behaviour],
    }
    if (relations := evidence.relations) is not None:
        figures["prefix_agreement"] = prefix_agreement(semantic.codes, relations.among(table.ids).judged)
        lineages = [table.lineage, *([evidence.vectors.lineage] if evidence.vectors else [])]
        seen = any(lineage.has_seen(relations.behaviour) for lineage in lineages)
        figures["judged_on_learned_pairs"] = seen and relations.behaviour.kind == "pairs"
    return figures | {"verdict": verdict_on(figures)}


def prefix_agreement(codes: Ints, pairs: Pairs) -> list[dict[str, Any]]:
    """For each length of prefix: how often related items share it, how often any two do, and the ratio."""
    figures = []
    for length in range(1, codes.shape[1] + 1):
        prefixes = row_groups(codes[:, :length])
        counts = np.bincount(prefixes).astype(np.float64)
        related = float((prefixes[pairs.first] == prefixes[pairs.second]).mean())
        chance = float((counts * (counts - 1)).sum() / (len(codes) * (len(codes) - 1)))
        figures.append({"related": related, "random": chance, "lift": related / chance if chance else None})
    return figures


def _vector_figures(table: SemanticIds, evidence: Evidence, quantizer: Quantizer | None) -> dict[str, Any]:
    names = "items_with_vector", "distinct_vectors", "collisions_of_identical_vectors", "mse", "variance_explained"
    figures: dict[str, Any] = dict.fromkeys((*names, "codebooks", "embedding_hitrate", "quantized_hitrate", "hitrate"))
    if not (vectors := evidence.vectors):
        return figures
    codes = table.codes[indices_in(table.ids, vectors.ids)]
    if quantizer is None:
        used = np.column_stack([np.unique(column, return_inverse=True)[1] for column in codes.T])
        rebuilt = summed(mean_residuals(vectors.values, used, (used.max(axis=0) + 1).tolist()), used)
    else:
        rebuilt = np.asarray(quantizer.decode(codes), dtype=np.float32)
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
    if (given := evidence.input_hitrate) and (quantized := evidence.hitrate(rebuilt)):
        figures["embedding_hitrate"], figures["quantized_hitrate"] = given.values, quantized.values
        figures["hitrate"] = {
            "queries": given.queries,
            "sampled": given.sampled,
            "chance": {str(k): min(1.0, k / (len(vectors) - 1)) for k in evidence.cutoffs},
            "embedding_intervals": given.intervals,
            "quantized_intervals": quantized.intervals,
        }
    return figures
