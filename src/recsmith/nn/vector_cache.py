"""Vectors from a pretrained encoder, kept by content: nothing is encoded twice, and a stopped job carries on."""

import hashlib
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from recsmith.core.arrays import NO_ITEM, Floats, Ints, chunks
from recsmith.core.catalogue import indices_in
from recsmith.core.hashing import fingerprint
from recsmith.core.progress import duration, logger, progress
from recsmith.io.atomic import write_table
from recsmith.io.manifest import reading_stored


def hash_content(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=16).hexdigest()


def find_cache_folder(cache: Path | None, what: str, encoder: str) -> Path | None:
    """One encoder's folder in the cache. An encoder in a local folder is known by its files, which may change."""
    files = sorted(file for file in Path(encoder).rglob("*") if file.is_file()) if Path(encoder).is_dir() else []
    state = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return cache and cache / f"{what}-{fingerprint(encoder, state)}"


def encode_with_cache(
    keys: pl.Series, encode: Callable[[Ints], Floats], folder: Path | None, label: str, batch: int
) -> Floats:
    """A vector for each of the distinct `keys`. `encode` is given the places of those that the folder lacks."""
    places = []
    parts = []
    for shard in sorted(folder.glob("[!.]*.parquet")) if folder else ():
        with reading_stored(shard):
            found = indices_in(keys, pl.read_parquet(shard, columns=["key"], glob=False)["key"])
            if (found != NO_ITEM).any():
                places.append(found[found != NO_ITEM])
                parts.append(pl.read_parquet(shard, glob=False)["vector"].to_numpy()[found != NO_ITEM])
    missing = np.setdiff1d(np.arange(len(keys)), np.concatenate([np.empty(0, np.int64), *places]))
    if 0 < len(missing) < len(keys):
        logger.info("%s of %s %s were encoded before.", f"{len(keys) - len(missing):,}", f"{len(keys):,}", label)
    with progress(f"Encoding {label}", len(missing)) as advance:
        for rows in chunks(len(missing), batch):
            started = time.perf_counter()
            places.append(missing[rows])
            parts.append(encode(missing[rows]))
            if folder:
                done = pl.DataFrame({"key": keys.gather(missing[rows]), "vector": parts[-1]})
                write_table(folder / f"{fingerprint(done['key'])}.parquet", done)
            if rows.start == batch:  # the first batch also loads the encoder
                total = (time.perf_counter() - started) * len(missing) / len(parts[-1])
                logger.info("Encoding %s %s: about %s.", f"{len(missing):,}", label, duration(total))
            advance(len(parts[-1]))
    vectors = np.empty((len(keys), parts[0].shape[1]), np.float32)
    for rows_of_part, part in zip(places, parts, strict=True):
        vectors[rows_of_part] = part
    return vectors


content_key = hash_content  # TRANSITIONAL
cache_of = find_cache_folder  # TRANSITIONAL
cached_vectors = encode_with_cache  # TRANSITIONAL
