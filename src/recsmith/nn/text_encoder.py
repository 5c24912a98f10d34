"""Item content as vectors that a network can use."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch

from recsmith.core.arrays import Floats, Ints, chunks
from recsmith.core.axes import principal_axes
from recsmith.core.catalogue import indices_in
from recsmith.nn.hardware import Hardware
from recsmith.nn.pretrained import loading_pretrained
from recsmith.nn.vector_cache import encode_with_cache, find_cache_folder, hash_content

TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_MOST_TOKENS = 128
_TEXTS_AT_ONCE = 1024
_ROWS_AT_ONCE = 1 << 16


def encode_texts(texts: pl.Series, encoder: str, device: torch.device, folder: Path | None) -> Floats:
    """A vector for each text, from the cache in `folder` if it was encoded before."""
    distinct = texts.filter(texts != "").unique().sort()
    load = cache(_text_encoder)

    def encode(rows: Ints) -> Floats:
        model = load(encoder, device)
        batch = distinct[rows].to_list()
        with Hardware.detect(device).autocast():
            vectors = model.encode(batch, convert_to_tensor=True, show_progress_bar=False)
        return torch.nn.functional.normalize(vectors.float(), dim=1).cpu().numpy()

    keys = pl.Series([hash_content(text.encode()) for text in distinct])
    encoded = encode_with_cache(keys, encode, find_cache_folder(folder, "text", encoder), "item texts", _TEXTS_AT_ONCE)
    # An item with no text has the index -1, which is the mean: it says nothing.
    return np.concatenate([encoded, encoded.mean(axis=0, keepdims=True)])[indices_in(distinct, texts)]


def _text_encoder(name: str, device: torch.device) -> Any:
    with loading_pretrained(name, "text_encoder"):
        from sentence_transformers import SentenceTransformer

        model = SentenceTransformer(name, device=str(device))
    model.max_seq_length = min(model.max_seq_length or _MOST_TOKENS, _MOST_TOKENS)
    return model


def whiten(vectors: Floats, most_dims: int) -> Floats:
    """Centred, decorrelated and of unit length: raw text vectors spend most of their range on a few directions."""
    # As many dimensions as items would put every item equally far from every other.
    kept = max(1, min(most_dims, len(vectors) // 4))
    mean, squares, axes = principal_axes(vectors)
    matrix = (axes * np.where(squares > 1e-6 * squares[0] + 1e-12, np.maximum(squares, 1e-12) ** -0.5, 0))[:, :kept]
    parts = chunks(len(vectors), _ROWS_AT_ONCE)
    result = np.concatenate([((vectors[rows] - mean) @ matrix).astype(np.float32) for rows in parts])
    lengths = np.linalg.norm(result, axis=1, keepdims=True)
    return result / np.maximum(lengths, max(0.1 * float(lengths.mean()), 1e-12))  # the mean item stays near zero


text_vectors = encode_texts  # TRANSITIONAL
whitened = whiten  # TRANSITIONAL
