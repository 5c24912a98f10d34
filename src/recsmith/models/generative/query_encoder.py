"""A search query as a vector, from hashed words and character trigrams. It takes any language, with no tokenizer."""

import re
import unicodedata
import zlib
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from recsmith.core.arrays import Ragged
from recsmith.nn.hardware import to_tensor
from recsmith.nn.layers import make_small_weights

_BUCKETS = 1 << 15
_BUCKET_WIDTH = 48
_MAX_QUERY_CHARACTERS = 256
_QUERY_DROPOUT = 0.1
"""Training hides this fraction of the queries, so that the same model can recommend with none."""
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
"""Thai, Lao, Japanese and Chinese put no space between words, so each of their characters counts as a word."""
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W{_UNSPACED}]+")


@lru_cache(maxsize=1 << 16)
def hash_query(text: str) -> tuple[int, ...]:
    """Return the hash buckets of a query's words, word bigrams and character trigrams.

    Stored weights are indexed by these buckets, so the values must never change.
    """
    normalised = unicodedata.normalize("NFKC", text[:_MAX_QUERY_CHARACTERS]).casefold()
    words = _WORD.findall(normalised)
    features = [f"={word}" for word in words]  # the sign tells a word of three letters from a trigram
    features += [f"{first} {second}" for first, second in pairwise(words)]
    for word in words:
        if len(word) > 1:
            bracketed = f"<{word}>"
            features += [bracketed[start : start + 3] for start in range(len(word))]
    return tuple(zlib.crc32(feature.encode(errors="replace")) % _BUCKETS for feature in features)


class QueryEncoder(nn.Module):
    """Averages the embeddings of a query's hash buckets, and projects the mean to `dim`."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.pieces = make_small_weights(_BUCKETS, _BUCKET_WIDTH)
        self.lift = nn.Linear(_BUCKET_WIDTH, dim, bias=False)

    def forward(self, texts: Sequence[str | None]) -> Tensor:
        """Encode queries as (queries, dim). A missing or empty query gives zeros."""
        device = self.pieces.device
        bags = Ragged.from_lists(hash_query(text or "") for text in texts)
        buckets = to_tensor(bags.values, device)
        starts = to_tensor(bags.offsets[:-1], device)
        means = functional.embedding_bag(buckets, self.pieces, starts, mode="mean")
        vectors = self.lift(functional.layer_norm(means, (_BUCKET_WIDTH,))).float()
        if not self.training:
            return vectors
        keep_mask = torch.rand(len(texts), 1, device=device) >= _QUERY_DROPOUT
        return vectors * keep_mask
