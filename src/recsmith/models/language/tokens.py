"""Item text as the language model itself has it: the embeddings of its tokens."""

from typing import Any

import numpy as np
import polars as pl
import torch
from scipy import sparse
from torch import Tensor

from recsmith.core.arrays import Ragged
from recsmith.core.errors import InputError
from recsmith.nn.backbone import RANDOM_BACKBONE
from recsmith.nn.hardware import tensor
from recsmith.nn.pretrained import loading_pretrained
from recsmith.nn.text_encoder import whitened

_MOST_CHARACTERS = 1_000


def _tokenize(name: str, texts: list[str]) -> list[list[int]]:
    if name == RANDOM_BACKBONE:
        raise InputError(f"{RANDOM_BACKBONE} has no tokenizer, so it takes no instruction or response.")
    with loading_pretrained(name, "backbone"):
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        tokens = tokenizer(texts, add_special_tokens=False)["input_ids"]
    if not any(tokens):
        raise InputError(f"The tokenizer of {name} makes no token of {texts[0]!r}. Check that its files are there.")
    return tokens


def prompt_vectors(decoder: Any, name: str, text: str) -> Tensor:
    """One vector for each token of a prompt."""
    tokens = _tokenize(name, [text])[0] if text else []
    return decoder.get_input_embeddings()(torch.tensor(tokens, dtype=torch.long)).detach()


def token_features(decoder: Any, name: str, texts: pl.Series, dims: int) -> Tensor:
    """Each text's distinct tokens, summed with more weight on rare ones, and whitened.

    This keeps the brands and model numbers that a sentence encoder blurs.
    """
    spelled = (" " + texts.str.head(_MOST_CHARACTERS).str.to_lowercase()).str.strip_chars_end()
    tokens = Ragged.from_lists(sorted(set(each)) for each in _tokenize(name, spelled.to_list()))
    used, column, counts = np.unique(tokens.values, return_inverse=True, return_counts=True)
    embeddings = decoder.get_input_embeddings().weight.detach()
    directions = torch.nn.functional.normalize(embeddings[tensor(used)] - embeddings.mean(dim=0), dim=1).numpy()
    rarity = np.log((1 + len(texts)) / counts).astype(np.float32)
    sums = sparse.csr_array((rarity[column], column, tokens.offsets), shape=(len(texts), len(used))) @ directions
    sums /= np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12)
    sums[tokens.lengths == 0] = sums[tokens.lengths > 0].mean(axis=0)
    return tensor(whitened(sums, dims))
