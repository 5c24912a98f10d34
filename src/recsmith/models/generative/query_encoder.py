"""A search query as a vector, from its words and their pieces. It needs no tokenizer, and takes any language."""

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
_WIDTH = 48
_LONGEST_QUERY = 256
_QUERY_DROPOUT = 0.1
"""So that the same model can recommend with no query."""
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
"""Scripts that put no space between words: each character is taken for one."""
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W{_UNSPACED}]+")


@lru_cache(maxsize=1 << 16)
def hash_query(text: str) -> tuple[int, ...]:
    """The buckets of each word, each pair of neighbours, and each three letters. Saved weights rest on these values."""
    words = _WORD.findall(unicodedata.normalize("NFKC", text[:_LONGEST_QUERY]).casefold())
    trigrams = [f"<{word}>"[start : start + 3] for word in words if len(word) > 1 for start in range(len(word))]
    named = [*(f"={word}" for word in words), *map(" ".join, pairwise(words)), *trigrams]
    return tuple(zlib.crc32(piece.encode(errors="replace")) % _BUCKETS for piece in named)


class QueryEncoder(nn.Module):
    """No query gives a vector of zeros."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.pieces = make_small_weights(_BUCKETS, _WIDTH)
        self.lift = nn.Linear(_WIDTH, dim, bias=False)

    def forward(self, texts: Sequence[str | None]) -> Tensor:
        bags = Ragged.from_lists(hash_query(text or "") for text in texts)
        device = self.pieces.device
        sums = functional.embedding_bag(
            to_tensor(bags.values, device), self.pieces, to_tensor(bags.offsets[:-1], device)
        )
        vectors = self.lift(functional.layer_norm(sums, (_WIDTH,))).float()
        return vectors * (torch.rand(len(texts), 1, device=device) >= _QUERY_DROPOUT) if self.training else vectors


pieces = hash_query  # TRANSITIONAL
