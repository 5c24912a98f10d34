"""Item content as vectors that a network can use: encoding text, and whitening the result."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch

from recsmith.core.arrays import Floats, Ints, chunks
from recsmith.core.catalogue import find_indices
from recsmith.core.item_vectors import compute_principal_axes
from recsmith.nn.hardware import Hardware
from recsmith.nn.pretrained import loading_pretrained
from recsmith.nn.vector_cache import encode_with_cache, find_cache_folder, hash_content

TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_MAX_TOKENS = 128
_TEXTS_PER_BATCH = 1024
_ROWS_PER_CHUNK = 1 << 16
_TINY = 1e-12


def encode_texts(
    texts: pl.Series, encoder: str, device: torch.device, folder: Path | None, quiet: bool = False
) -> Floats:
    """Encode each text as a vector of unit length. A missing or empty text gets the mean of the distinct others.

    Args:
        texts: The texts, which may repeat.
        encoder: A sentence-transformers model, by name or folder. It is loaded only if some text is not cached.
        device: Where to run it.
        folder: The cache of encoded content, or None for no cache.
        quiet: Whether to show neither notes nor a progress bar.
    """
    distinct = texts.filter(texts != "").unique().sort()
    load_once = cache(_load_text_encoder)

    def encode(rows: Ints) -> Floats:
        model = load_once(encoder, device)
        with Hardware.detect(device).autocast():
            vectors = model.encode(distinct[rows].to_list(), convert_to_tensor=True, show_progress_bar=False)
        return torch.nn.functional.normalize(vectors.float(), dim=1).cpu().numpy()

    keys = pl.Series([hash_content(text.encode()) for text in distinct])
    cache_folder = find_cache_folder(folder, "text", encoder)
    encoded = encode_with_cache(keys, encode, cache_folder, "item texts", _TEXTS_PER_BATCH, quiet)
    # A text that is not among the distinct ones gets the index -1, so the mean goes last.
    with_mean = np.concatenate([encoded, encoded.mean(axis=0, keepdims=True)])
    return with_mean[find_indices(distinct, texts)]


def _load_text_encoder(name: str, device: torch.device) -> Any:
    with loading_pretrained(name, "text_encoder"):
        from sentence_transformers import SentenceTransformer

        model = SentenceTransformer(name, device=str(device))
    model.max_seq_length = min(model.max_seq_length or _MAX_TOKENS, _MAX_TOKENS)
    return model


def count_whitened_dims(items: int, max_dims: int) -> int:
    """Return how many components `whiten` keeps, of vectors that have enough."""
    # As many dimensions as items would put every item equally far from every other.
    return max(1, min(max_dims, items // 4))


def whiten(vectors: Floats, max_dims: int) -> Floats:
    """Apply PCA whitening, keep at most `max_dims` components, and scale each vector to unit length.

    Raw text vectors spend most of their range on a few directions.
    """
    dims = count_whitened_dims(len(vectors), max_dims)
    mean, eigenvalues, axes = compute_principal_axes(vectors)
    has_variance = eigenvalues > 1e-6 * eigenvalues[0] + _TINY
    scales = np.where(has_variance, np.maximum(eigenvalues, _TINY) ** -0.5, 0)
    projection = (axes * scales)[:, :dims]
    whitened = np.concatenate(
        [((vectors[rows] - mean) @ projection).astype(np.float32) for rows in chunks(len(vectors), _ROWS_PER_CHUNK)]
    )
    lengths = np.linalg.norm(whitened, axis=1, keepdims=True)
    # A vector at the mean, such as that of an item with no text, must stay near zero.
    min_length = max(0.1 * float(lengths.mean()), _TINY)
    return whitened / np.maximum(lengths, min_length)
