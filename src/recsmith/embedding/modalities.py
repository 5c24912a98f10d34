"""Each kind of thing that is known about the items, as a block of vectors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from recsmith.core.arrays import Bools, Floats
from recsmith.core.errors import InputError, listed
from recsmith.core.lineage import Lineage
from recsmith.core.progress import logger
from recsmith.data.item_fields import ItemFields
from recsmith.data.vectors import read_vectors, vectors_of
from recsmith.embedding.images import image_vectors
from recsmith.embedding.settings import EmbedSettings, Kind
from recsmith.embedding.side import Fields, side_vectors
from recsmith.io.tables.sources import Source
from recsmith.nn.hardware import device_named
from recsmith.nn.text_encoder import text_vectors

_WHAT_IT_NEEDS = {
    "text": "a column of text (--text-columns)",
    "image": "a column of paths to pictures that can be read (--image-column)",
    "side": "side fields (--side-columns)",
    "vectors": "ready-made vectors (--embeddings)",
}


@dataclass(frozen=True, eq=False)
class Block:
    name: str
    """The kind, numbered for ready-made vectors."""
    values: Floats
    """Of the items that are `present`."""
    present: Bools
    lineage: Lineage = field(default_factory=Lineage)


def build_blocks(
    items: ItemFields, files: Sequence[Source | None], side: Fields, settings: EmbedSettings, cache: Path | None
) -> list[Block]:
    """Cheap ones first, so that a fault in those shows before the long work."""
    wanted: Sequence[Kind] = settings.modalities or ("vectors", "side", "text", "image")
    device = device_named(settings.device)
    blocks = list[Block]()
    if "vectors" in wanted:
        blocks += _ready_made(items, [*[items.source] * items.has_vectors, *files])
    if "side" in wanted and side:
        blocks.append(Block("side", *side_vectors(items.side, side)))
    if "text" in wanted and (texts := items.texts(settings.item_column, settings.text_columns)) is not None:
        written = texts != ""
        vectors = text_vectors(texts.filter(written), settings.text_encoder, device, cache)
        blocks.append(Block("text", vectors, written.to_numpy()))
    if "image" in wanted and items.images is not None:
        blocks.append(Block("image", *image_vectors(items.images, settings.image_encoder, device, cache)))
        if (failed := np.array([image is not None for image in items.images]) & ~blocks[-1].present).any():
            logger.warning(
                "Going on without the absent or damaged pictures of %s.", listed(items.ids.filter(failed), 5)
            )
    return [block for block in blocks if len(block.values)]


def require(blocks: Sequence[Block], kinds: Sequence[Kind], source: object) -> None:
    found = {block.name.partition(" ")[0] for block in blocks}
    if lacking := [kind for kind in kinds if kind not in found]:
        raise InputError(f"{source}: the modality {lacking[0]} needs {_WHAT_IT_NEEDS[lacking[0]]}.")
    if not found:
        raise InputError(f"{source}: there is nothing to embed. It takes {', or '.join(_WHAT_IT_NEEDS.values())}.")


def _ready_made(items: ItemFields, files: Sequence[Source | None]) -> Iterator[Block]:
    for number, file in enumerate(files, 1):
        if file is None:
            continue
        given = read_vectors(file)
        values, present = vectors_of(items.ids, given, file)
        if outside := len(given) - len(values):
            logger.info("%s: passing over %s vectors of items that are not in %s.", file, f"{outside:,}", items.source)
        yield Block(f"vectors {number}", values, present, given.lineage)
