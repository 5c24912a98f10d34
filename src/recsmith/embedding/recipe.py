"""From an item table that fits in memory to its vectors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from recsmith.core.errors import listed
from recsmith.core.item_vectors import ItemVectors
from recsmith.core.progress import logger
from recsmith.data.item_fields import ItemFields, read_item_fields
from recsmith.data.related import Related
from recsmith.embedding.contrast import train_fusion
from recsmith.embedding.fusion import Fusion, fused
from recsmith.embedding.modalities import Block, build_blocks, require
from recsmith.embedding.settings import EmbedSettings
from recsmith.embedding.side import describe_fields
from recsmith.io.tables.sources import Source
from recsmith.parallel.process_group import current_group


def as_fitted(fusion: Fusion) -> EmbedSettings:
    return fusion.settings.model_copy(update={"modalities": tuple(sorted({name.split()[0] for name in fusion.widths}))})


@dataclass(frozen=True, eq=False)
class Recipe:
    settings: EmbedSettings
    fusion: Fusion | None
    related: Related
    cache: Path | None

    def read(self, items: Source) -> ItemFields:
        return read_item_fields(
            items, self.settings.item_column, self.settings.image_column, self.settings.side_columns
        )

    def apply(
        self, items: Source, ready_made: Sequence[Source | None], is_part: bool = False
    ) -> tuple[Fusion, ItemVectors, dict[str, Any]]:
        """To a table that fits in memory. With no fusion yet, one is fitted on it first."""
        fields = self.read(items)
        given = self.fusion
        settings = self.settings
        relations = self.related.among(fields.ids)
        wants_side = not settings.modalities or "side" in settings.modalities
        side = given.side if given else describe_fields(fields.side) if wants_side else {}
        blocks: list[Block] = build_blocks(fields, ready_made, side, settings, self.cache)
        if not is_part:
            require(blocks, () if given else settings.modalities, items)
        self.related.check(*(block.lineage for block in blocks))
        bare = ~np.any([np.zeros(len(fields.ids), np.bool_), *(block.present for block in blocks)], axis=0)
        if bare.any():
            logger.warning(
                "With nothing to embed, these items share one vector: %s.", listed(fields.ids.filter(bare), 5)
            )

        model = given or Fusion.untrained(blocks, side, settings)
        inputs = model.inputs(blocks, len(fields.ids))
        training = relations and train_fusion(model, inputs, relations, self.cache, current_group())
        lineage = model.lineage.including(*(each for block in blocks for each in block.lineage.behaviour))
        vectors = ItemVectors(fields.ids, fused(model.network, inputs), replace(lineage, space=model.space))
        return (
            model,
            vectors,
            {
                "items": len(vectors),
                "dim": vectors.width,
                "modalities": {
                    each.name: {"items": len(each.values), "width": each.values.shape[1]} for each in blocks
                },
                "side_fields": {name: "labels" if quantiles is None else "amount" for name, quantiles in side.items()},
                "items_without_content": int(bare.sum()),
                "training": training,
            },
        )
