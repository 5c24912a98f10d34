"""A vector for each picture, from a Hugging Face vision model."""

import io
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from PIL import Image, ImageOps
from torch import Tensor

from recsmith.core.arrays import Bools, Floats, Ints, chunks
from recsmith.core.catalogue import indices_in
from recsmith.core.errors import InputError
from recsmith.nn.hardware import Hardware
from recsmith.nn.pretrained import loading_pretrained
from recsmith.nn.vector_cache import cache_of, cached_vectors, content_key

_IMAGES_IN_A_SHARD = 128
_IMAGES_AT_ONCE = 16
_DECODED_SIZE = 1024

Source = Path | bytes


def image_vectors(
    images: Sequence[Source | None], encoder: str, device: torch.device, folder: Path | None
) -> tuple[Floats, Bools]:
    """The vectors of the pictures that can be read, and which those are."""
    keys = pl.Series([image and _key(image) for image in images], dtype=pl.String)
    distinct = keys.drop_nulls().unique().sort()
    load = cache(_image_encoder)
    sources = dict(zip(keys, images, strict=True))
    if distinct.is_empty():
        return np.empty((0, 0), np.float32), np.zeros(len(images), np.bool_)

    def encode(rows: Ints) -> Floats:
        parts = [[sources[key] for key in distinct[rows[part]]] for part in chunks(len(rows), _IMAGES_AT_ONCE)]
        return np.concatenate([_encode(part, *load(encoder, device), device) for part in parts])

    encoded = cached_vectors(distinct, encode, cache_of(folder, "image", encoder), "images", _IMAGES_IN_A_SHARD)
    readable = np.append(encoded.any(axis=1), False)[rows := indices_in(distinct, keys)]
    return encoded[rows[readable]], readable


def _bytes_of(source: Source) -> bytes:
    if isinstance(source, bytes):
        return source
    try:
        return source.read_bytes() if source.is_file() else b""
    except (OSError, ValueError):
        return b""


def _key(source: Source) -> str | None:
    return content_key(content) if (content := _bytes_of(source)) else None


def _picture(source: Source | None) -> Image.Image | None:
    """Upright, and on white where it is transparent. None if it cannot be decoded."""
    try:
        with Image.open(io.BytesIO(_bytes_of(source or b""))) as file:
            file.draft("RGB", (_DECODED_SIZE, _DECODED_SIZE))
            picture = ImageOps.exif_transpose(file).convert("RGBA")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")


def _image_encoder(name: str, device: torch.device) -> tuple[Any, Any]:
    with loading_pretrained(name, "image_encoder"):
        from transformers import AutoImageProcessor, AutoModel

        model = AutoModel.from_pretrained(name, use_safetensors=True, trust_remote_code=False, dtype=torch.float32)
        if model.main_input_name != "pixel_values" and not hasattr(model, "get_image_features"):
            raise InputError(f"{name} is not a vision model. Set image_encoder to one such as facebook/dinov2-small.")
        return model.to(device).eval(), AutoImageProcessor.from_pretrained(name, trust_remote_code=False)


@torch.no_grad()
def _encode(sources: Sequence[Source | None], model: Any, processor: Any, device: torch.device) -> Floats:
    """Unit vectors, and zeros for what is not a picture."""
    pictures = list(map(_picture, sources))
    blank = Image.new("RGB", (32, 32))
    batch = processor(images=[picture or blank for picture in pictures], return_tensors="pt")
    with Hardware.detect(device).autocast():
        vectors = _pooled(model, batch["pixel_values"].to(device))
    readable = np.array([picture is not None for picture in pictures])
    return torch.nn.functional.normalize(vectors.float(), dim=1).cpu().numpy() * readable[:, None]


def _pooled(model: Any, pixels: Tensor) -> Tensor:
    """Not `pooler_output`: a classifier's checkpoint has no weights for that, and they would be random."""
    if hasattr(model, "get_image_features"):
        features = model.get_image_features(pixel_values=pixels)
        return getattr(features, "pooler_output", features)
    states = model(pixel_values=pixels).last_hidden_state
    if states.dim() == 4:
        return states.mean(dim=(2, 3))
    return states[:, 0] if any(name.endswith("cls_token") for name, _ in model.named_parameters()) else states.mean(1)
