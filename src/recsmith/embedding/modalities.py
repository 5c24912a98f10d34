"""Encoding a part of the items: each modality, such as their text, becomes a block of vectors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
import polars as pl

from recsmith.core.arrays import NO_ITEM, Bools, Floats
from recsmith.core.catalogue import find_indices
from recsmith.core.errors import InputError
from recsmith.core.item_vectors import ItemVectors
from recsmith.data.item_fields import ItemFields, Picture
from recsmith.data.items import join_texts
from recsmith.embedding.counts import Counts, summarise_items
from recsmith.embedding.images import encode_pictures
from recsmith.embedding.inputs import Inputs
from recsmith.embedding.partitions import Part
from recsmith.embedding.settings import EmbedSettings, Modality
from recsmith.embedding.side import SideFields, encode_side_fields
from recsmith.io.tables.table import DecimalMark
from recsmith.nn.hardware import resolve_device
from recsmith.nn.text_encoder import encode_texts
from recsmith.parallel.store import Store

_WHAT_IT_NEEDS = {
    "text": "a column of text (`text_columns=`)",
    "image": "a column of paths to pictures that can be read (`image_column=`)",
    "side": "side fields (`side_columns=`)",
    "vectors": "ready-made vectors (`embeddings=`)",
    "i2i": "items that occur together in training events (`log=` or `pairs=`)",
}


@dataclass(frozen=True, eq=False)
class Block:
    """One modality of some items."""

    values: Floats
    """A row for each item that is `present`."""
    present: Bools


@dataclass(frozen=True, eq=False)
class EncodedItems:
    """Items in hash order, with a block for each modality that any of them has."""

    ids: pl.Series
    blocks: Mapping[str, Block]
    """By the modality's name. Ready-made vectors are numbered, as in `vectors 1`."""

    def put(self, store: Store) -> None:
        """Keep the items for a later step."""
        store.put_frame("ids", self.ids.to_frame("item"))
        store.put_arrays("values", {name: block.values for name, block in self.blocks.items()})
        store.put_arrays("present", {name: block.present for name, block in self.blocks.items()})

    @classmethod
    def get(cls, store: Store) -> "EncodedItems":
        """Return the items that `put` kept."""
        values = store.get_arrays("values")
        present = store.get_arrays("present")
        ids = next(store.get_frames("ids"))["item"]
        return cls(ids, {name: Block(values[name], present[name]) for name in values})

    @classmethod
    def concatenate(cls, parts: Sequence["EncodedItems"], names: Iterable[str]) -> "EncodedItems":
        """Join consecutive parts, with the named blocks in that order. A single part is not copied."""
        if len(parts) == 1:
            return cls(parts[0].ids, {name: parts[0].blocks[name] for name in names})
        blocks = {}
        for name in names:
            values = [part.blocks[name].values for part in parts if name in part.blocks]
            blocks[name] = Block(np.concatenate(values), np.concatenate([part.find_present(name) for part in parts]))
        return cls(pl.concat([part.ids for part in parts]), blocks)

    def find_present(self, name: str) -> Bools:
        """Tell which items have a modality."""
        return self.blocks[name].present if name in self.blocks else np.zeros(len(self.ids), np.bool_)


@dataclass(frozen=True, eq=False)
class ItemEncoder:
    """How to encode any part of the items. What depends on the data was decided once, from the sample."""

    inputs: Inputs
    settings: EmbedSettings
    side_fields: SideFields
    decimal_marks: Mapping[str, DecimalMark | None]
    text_roles: Sequence[str]
    """The columns of `inputs.texts` that are joined into an item's text."""
    cache: Path | None
    quiet: bool
    """Whether the pretrained encoders are to keep their notes and progress bars to themselves."""
    document_prompt: bool = True
    """Whether texts are encoded as documents, if the encoder tells those from queries."""
    i2i: ItemVectors | None = None
    """The vectors of co-occurrence, of the items that have any."""

    @property
    def modalities(self) -> list[str]:
        """The names that a block can have, in the order in which a fusion reads them."""
        return [*(table.name for table in self.inputs.ready_made), "side", "text", "image", "i2i"]

    def encode(self, part: Part, store: Store) -> tuple[EncodedItems, Counts] | None:
        """Encode the items of a part, and count what they have and lack. A part without items gives None."""
        rows = self.inputs.fields.read([part])
        if rows is None:
            return None
        fields = ItemFields.from_rows(rows)
        ids = fields.ids

        blocks = {table.name: Block(*table.read(part.keys, ids)) for table in self.inputs.ready_made}
        unread_cells = {}
        if self.settings.uses("side") and self.side_fields:
            side = encode_side_fields(fields.table, self.side_fields, self.decimal_marks)
            blocks["side"] = Block(side.values, side.present)
            unread_cells = side.unread_cells
        if self.settings.uses("text") and self.text_roles:
            blocks["text"] = self._encode_text(part, ids)
        if self.i2i is not None:
            indices = find_indices(self.i2i.ids, ids)
            blocks["i2i"] = Block(self.i2i.values[indices[indices != NO_ITEM]], indices != NO_ITEM)
        unread_pictures = ids.clear()
        pictures = fields.pictures if self.settings.uses("image") else None
        if pictures is not None:
            blocks["image"] = self._encode_pictures(pictures)
            has_picture = np.array([picture is not None for picture in pictures])
            is_unread = has_picture & ~blocks["image"].present
            unread_pictures = ids.filter(is_unread)
            store.put_absent_files([each for each in compress(pictures, is_unread) if isinstance(each, Path)])

        blocks = {name: block for name, block in blocks.items() if len(block.values)}
        has_content = np.zeros(len(ids), np.bool_)
        for block in blocks.values():
            has_content |= block.present
        counts = Counts(
            items=len(ids),
            modalities={
                name: {"items": len(block.values), "width": block.values.shape[1]} for name, block in blocks.items()
            },
            addresses=fields.addresses,
            unread_cells=unread_cells,
            unread_pictures=summarise_items(unread_pictures),
            without_content=summarise_items(ids.filter(~has_content)),
        )
        return EncodedItems(ids, blocks), counts

    def _encode_text(self, part: Part, ids: pl.Series) -> Block:
        rows = None if self.inputs.texts is None else self.inputs.texts.read([part])
        texts = pl.Series([""] * len(ids)) if rows is None else join_texts(rows, self.text_roles, ids)
        has_text = (texts != "").to_numpy()
        if not has_text.any():
            return Block(np.empty((0, 0), np.float32), has_text)
        device = resolve_device(self.settings.device)
        vectors = encode_texts(
            texts.filter(has_text),
            self.settings.text_encoder,
            device,
            self.cache,
            self.document_prompt,
            quiet=self.quiet,
        )
        return Block(vectors, has_text)

    def _encode_pictures(self, pictures: Sequence[Picture | None]) -> Block:
        device = resolve_device(self.settings.device)
        return Block(*encode_pictures(pictures, self.settings.image_encoder, device, self.cache, quiet=self.quiet))


def list_modalities(names: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct modalities of some blocks, given their names: `vectors 2` is of the modality `vectors`."""
    return tuple(sorted({name.split()[0] for name in names}))


def find_lack(names: Iterable[str], required: Sequence[Modality], source: object) -> InputError | None:
    """Make the error for blocks that lack a required modality, or of which there are none."""
    found = list_modalities(names)
    for modality in required:
        if modality not in found:
            return InputError(f"{source}: the modality {modality} needs {_WHAT_IT_NEEDS[modality]}.")
    if not found:
        by_default = [needed for modality, needed in _WHAT_IT_NEEDS.items() if modality != "i2i"]
        return InputError(f"{source}: there is nothing to embed. It takes {', or '.join(by_default)}.")
    return None
