"""A vector for each picture, from a Hugging Face vision model."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from PIL import Image, ImageOps
from torch import Tensor

from recsmith.core.arrays import NO_ITEM, Bools, Floats, Ints, chunks
from recsmith.core.catalogue import find_indices
from recsmith.core.errors import InputError
from recsmith.data.item_fields import Picture
from recsmith.nn.hardware import Hardware
from recsmith.nn.pretrained import loading_pretrained
from recsmith.nn.vector_cache import encode_with_cache, find_cache_folder, hash_content

_PICTURES_IN_A_CACHE_FILE = 128
_PICTURES_AT_ONCE = 16
_DECODED_SIZE = 1024


def encode_pictures(
    pictures: Sequence[Picture | None], encoder: str, device: torch.device, cache_folder: Path | None, *, quiet: bool
) -> tuple[Floats, Bools]:
    """Return the vectors of the pictures that can be read, and which those are. Equal pictures are encoded once."""
    keys = pl.Series([_hash_picture(picture) for picture in pictures], dtype=pl.String)
    by_key = {key: picture for key, picture in zip(keys, pictures, strict=True) if key and picture}
    if not by_key:
        return np.empty((0, 0), np.float32), np.zeros(len(pictures), np.bool_)
    distinct = pl.Series(sorted(by_key))
    load_once = cache(_load_encoder)  # and not at all, if every picture is in the cache

    def encode(rows: Ints) -> Floats:
        model = load_once(encoder, device)
        batches = [distinct[rows[part]] for part in chunks(len(rows), _PICTURES_AT_ONCE)]
        return np.concatenate([model.encode([by_key[key] for key in batch]) for batch in batches])

    folder = find_cache_folder(cache_folder, "image", encoder)
    vectors = encode_with_cache(distinct, encode, folder, "images", _PICTURES_IN_A_CACHE_FILE, quiet=quiet)
    rows = find_indices(distinct, keys)
    is_readable = (rows != NO_ITEM) & (np.count_nonzero(vectors, axis=1) > 0)[rows]
    return vectors[rows[is_readable]], is_readable


def _read_content(picture: Picture) -> bytes:
    """Return a picture's bytes, which are empty if its file cannot be read."""
    if isinstance(picture, bytes):
        return picture
    try:
        return picture.read_bytes() if picture.is_file() else b""
    except (OSError, ValueError):
        return b""


def _hash_picture(picture: Picture | None) -> str | None:
    content = b"" if picture is None else _read_content(picture)
    return hash_content(content) if content else None


def _decode(picture: Picture) -> Image.Image | None:
    """Return the picture upright, and on white where it is transparent. It is None if it cannot be decoded."""
    try:
        with Image.open(io.BytesIO(_read_content(picture))) as file:
            file.draft("RGB", (_DECODED_SIZE, _DECODED_SIZE))
            image = ImageOps.exif_transpose(file).convert("RGBA")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


@dataclass(frozen=True)
class _ImageEncoder:
    model: Any
    processor: Any
    device: torch.device

    @torch.no_grad()
    def encode(self, pictures: Sequence[Picture]) -> Floats:
        """Return vectors of unit length, and zeros for what cannot be decoded."""
        images = [_decode(picture) for picture in pictures]
        blank = Image.new("RGB", (32, 32))
        batch = self.processor(images=[image or blank for image in images], return_tensors="pt")
        with Hardware.detect(self.device).autocast():
            features = self._pool(batch["pixel_values"].to(self.device))
        vectors = torch.nn.functional.normalize(features.float(), dim=1).cpu().numpy()
        vectors[np.array([image is None for image in images])] = 0
        return vectors

    def _pool(self, pixels: Tensor) -> Tensor:
        if hasattr(self.model, "get_image_features"):  # CLIP and its like
            features = self.model.get_image_features(pixel_values=pixels)
            return getattr(features, "pooler_output", features)
        # Not `pooler_output`: a classifier's checkpoint has no weights for that, and they would be random.
        states = self.model(pixel_values=pixels).last_hidden_state
        if states.dim() == 4:  # a convolutional network's feature maps
            return states.mean(dim=(2, 3))
        has_class_token = any(name.endswith("cls_token") for name, _ in self.model.named_parameters())
        return states[:, 0] if has_class_token else states.mean(1)


def _load_encoder(name: str, device: torch.device) -> _ImageEncoder:
    with loading_pretrained(name, "image_encoder"):
        from transformers import AutoImageProcessor, AutoModel

        model = AutoModel.from_pretrained(name, use_safetensors=True, trust_remote_code=False, dtype=torch.float32)
        if model.main_input_name != "pixel_values" and not hasattr(model, "get_image_features"):
            raise InputError(f"{name} is not a vision model. Set image_encoder to one such as facebook/dinov2-small.")
        processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        return _ImageEncoder(model.to(device).eval(), processor, device)
