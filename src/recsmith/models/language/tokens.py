"""Text as the language model itself has it: the embeddings of its tokens."""

from typing import Any

import numpy as np
import polars as pl
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from recsmith.core.arrays import Ragged
from recsmith.core.errors import InputError
from recsmith.nn.backbone import RANDOM_BACKBONE
from recsmith.nn.hardware import to_tensor
from recsmith.nn.pretrained import Source, check_vocabulary, load_pretrained
from recsmith.nn.text_encoder import whiten

_MOST_CHARACTERS = 1_000


def embed_prompt(decoder: Any, backbone: str, text: str) -> Tensor:
    """Return one vector for each token of a prompt."""
    tokens = _tokenize(decoder, backbone, [text])[0] if text else []
    return decoder.get_input_embeddings()(torch.tensor(tokens, dtype=torch.long)).detach()


def embed_words(decoder: Any, backbone: str, words: list[str]) -> Tensor:
    """Return one vector for each word: the mean of its tokens'."""
    embeddings = decoder.get_input_embeddings().weight.detach()
    return torch.stack([embeddings[tokens].mean(dim=0) for tokens in _tokenize(decoder, backbone, words)])


def embed_item_texts(decoder: Any, backbone: str, texts: pl.Series, dims: int) -> Tensor:
    """Sum the embeddings of each text's distinct tokens, with more weight on rare ones, and whiten the sums.

    This keeps the brands and model numbers that a sentence encoder blurs.
    """
    # After a space, the first word has the same tokens as it would have anywhere else.
    normalised = (" " + texts.str.head(_MOST_CHARACTERS).str.to_lowercase()).str.strip_chars_end()
    tokens = Ragged.from_lists(sorted(set(each)) for each in _tokenize(decoder, backbone, normalised.to_list()))
    used, columns, counts = np.unique(tokens.values, return_inverse=True, return_counts=True)
    embeddings = decoder.get_input_embeddings().weight.detach()
    directions = functional.normalize(embeddings[to_tensor(used)] - embeddings.mean(dim=0), dim=1).numpy()
    idf = np.log((1 + len(texts)) / counts).astype(np.float32)
    sums = sparse.csr_array((idf[columns], columns, tokens.offsets), shape=(len(texts), len(used))) @ directions
    sums /= np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12)
    sums[tokens.lengths == 0] = sums[tokens.lengths > 0].mean(axis=0)
    return to_tensor(whiten(sums, dims))


def _tokenize(decoder: Any, backbone: str, texts: list[str]) -> list[list[int]]:
    if backbone == RANDOM_BACKBONE:
        raise InputError(f"{RANDOM_BACKBONE} has no tokenizer, so it takes no instruction or response.")
    source = Source(backbone, "backbone")

    def load(local: bool) -> Any:
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(source.location, local_files_only=local, trust_remote_code=False)
        check_vocabulary(tokenizer)
        return tokenizer

    tokens = load_pretrained(source, load)(texts, add_special_tokens=False, verbose=False)["input_ids"]
    if not any(tokens):
        raise InputError(f"The tokenizer of {backbone} makes no token of {texts[0]!r}. Check that its files are there.")
    if max(max(each, default=0) for each in tokens) >= len(decoder.get_input_embeddings().weight):
        raise source.refuse("its tokenizer makes tokens that it has no embeddings for")
    return tokens
