"""Item content as vectors that a network can use."""

import time
from pathlib import Path

import numpy as np
import polars as pl
import torch
from safetensors.numpy import load_file, save_file

from recsmith.core.arrays import Floats, chunks
from recsmith.core.catalogue import indices_in
from recsmith.core.hashing import fingerprint
from recsmith.core.progress import duration, log, progress
from recsmith.storage.atomic import replacing
from recsmith.storage.manifest import reading_stored
from recsmith.training.hardware import Hardware
from recsmith.training.pretrained import loading_pretrained

TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_MOST_TOKENS = 128
_TEXTS_AT_ONCE = 1024
_ROWS_AT_ONCE = 1 << 16


def text_vectors(texts: pl.Series, encoder: str, device: torch.device, cache: Path | None) -> Floats:
    """A vector for each text, from the `cache` folder if they were encoded before."""
    if cache is None:
        return _encode(texts, encoder, Hardware.detect(device))
    path = cache / f"text-{fingerprint(texts, encoder)}.safetensors"
    if not path.exists():
        with replacing(path) as draft:
            save_file({"vectors": _encode(texts, encoder, Hardware.detect(device))}, draft)
    with reading_stored(path):
        return load_file(path)["vectors"]


def _encode(texts: pl.Series, encoder: str, hardware: Hardware) -> Floats:
    with loading_pretrained(encoder, "text_encoder"):
        from sentence_transformers import SentenceTransformer

        model = SentenceTransformer(encoder, device=str(hardware.device))
    model.max_seq_length = min(model.max_seq_length or _MOST_TOKENS, _MOST_TOKENS)
    distinct = texts.filter(texts != "").unique().sort()
    parts, started = [], time.perf_counter()
    with progress("Encoding item text", len(distinct)) as advance, hardware.autocast():
        for rows in chunks(len(distinct), _TEXTS_AT_ONCE):
            vectors = model.encode(distinct[rows].to_list(), convert_to_tensor=True, show_progress_bar=False)
            parts.append(torch.nn.functional.normalize(vectors.float(), dim=1).cpu().numpy())
            advance(len(vectors))
            if rows.start == 0:
                total = (time.perf_counter() - started) * len(distinct) / len(vectors)
                log.info("Encoding %s item texts with %s: about %s.", f"{len(distinct):,}", encoder, duration(total))
    encoded = np.concatenate(parts)
    # An item with no text has the index -1, which is the mean: it says nothing.
    return np.concatenate([encoded, encoded.mean(axis=0, keepdims=True)])[indices_in(distinct, texts)]


def whitened(vectors: Floats, most_dims: int) -> Floats:
    """Centred, decorrelated and of unit length: raw text vectors spend most of their range on a few directions."""
    mean = vectors.mean(axis=0, dtype=np.float64)
    parts = list(chunks(len(vectors), _ROWS_AT_ONCE))
    scatter = sum((centred := vectors[rows] - mean).T @ centred for rows in parts)
    variances, axes = np.linalg.eigh(scatter)
    # As many dimensions as items would put every item equally far from every other.
    kept = np.argsort(-variances)[: max(1, min(most_dims, len(vectors) // 4))]
    scales = np.where(variances[kept] > 1e-6 * variances.max() + 1e-12, np.maximum(variances[kept], 1e-12) ** -0.5, 0)
    result = np.concatenate([((vectors[rows] - mean) @ (axes[:, kept] * scales)).astype(np.float32) for rows in parts])
    lengths = np.linalg.norm(result, axis=1, keepdims=True)
    return result / np.maximum(lengths, max(0.1 * float(lengths.mean()), 1e-12))  # the mean item stays near zero
