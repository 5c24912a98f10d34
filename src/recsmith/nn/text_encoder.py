"""Item content as vectors that a network can use: encoding text, and whitening the result."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from recsmith.core.arrays import Floats, Ints, chunks
from recsmith.core.catalogue import find_indices
from recsmith.core.item_vectors import compute_principal_axes
from recsmith.nn.encoders import load_once, to_unit_vectors, try_encoder
from recsmith.nn.hardware import Hardware
from recsmith.nn.pretrained import (
    Source,
    check_not_quantized,
    check_vocabulary,
    choose_attention,
    choose_kernels,
    load_pretrained,
    loading_pretrained,
    trying,
)
from recsmith.nn.vector_cache import encode_with_cache, find_cache_folder, hash_content

TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_MAX_TOKENS = 128
_DOCUMENT_PROMPTS = ("document", "passage", "corpus")
_DOCUMENT_KEY = b"\xffdocument"
"""No text starts like this in UTF-8."""
_TRIAL_TEXTS = ("a red teapot", "a tent for two people, with a porch and a bag of pegs")
_TEXTS_PER_BATCH = 1024
_TEXTS_AT_ONCE = 32
_ROWS_PER_CHUNK = 1 << 16
_TINY = 1e-12


def encode_texts(
    texts: pl.Series,
    encoder: str,
    device: torch.device,
    folder: Path | None,
    use_prompt: bool = True,
    quiet: bool = False,
) -> Floats:
    """Encode each text as a vector of unit length. A missing or empty text gets the mean of the distinct others.

    Args:
        texts: The texts, which may repeat.
        encoder: A sentence-transformers model, by name or folder. It is loaded only if some text is not cached, and
            then stays loaded until `releasing_encoders` ends.
        device: Where to run it.
        folder: The cache of encoded content, or None for no cache.
        use_prompt: Whether to encode the texts as documents, if the encoder tells those from queries.
        quiet: Whether to show neither notes nor a progress bar.
    """
    source = Source(_complete_name(encoder), "text_encoder", os.environ.get("SENTENCE_TRANSFORMERS_HOME"))
    distinct = texts.filter(texts != "").unique().sort()

    def encode(rows: Ints) -> Floats:
        model = load_once(_load_text_encoder, source, device)
        with Hardware.detect(device).autocast():
            return to_unit_vectors(source, _encode(model, distinct[rows].to_list(), use_prompt))

    # Vectors that were cached without the prompt must not be taken for those with it.
    prefix = _DOCUMENT_KEY if use_prompt else b""
    keys = pl.Series([hash_content(prefix + text.encode()) for text in distinct])
    cache_folder = find_cache_folder(folder, "text", source.location)
    encoded = encode_with_cache(keys, encode, cache_folder, "item texts", _TEXTS_PER_BATCH, quiet)
    # A text that is not among the distinct ones gets the index -1, so the mean goes last.
    with_mean = np.concatenate([encoded, encoded.mean(axis=0, keepdims=True)])
    return with_mean[find_indices(distinct, texts)]


def _complete_name(name: str) -> str:
    """Return the name under which sentence-transformers will look for a model, such as `all-MiniLM-L6-v2`."""
    if "/" in name or Path(name).exists():
        return name
    with loading_pretrained(name, "text_encoder"):
        from sentence_transformers.util import ORIGINAL_TRANSFORMER_MODELS
    return name if name.lower() in ORIGINAL_TRANSFORMER_MODELS else f"sentence-transformers/{name}"


def _encode(model: Any, texts: Sequence[str], use_prompt: bool) -> Tensor:
    """Encode texts in batches of about equally many tokens. sentence-transformers sorts by characters alone."""
    from transformers import PreTrainedTokenizerBase

    tokenizer = getattr(model, "tokenizer", None)
    if model.device.type != "cpu" or not isinstance(tokenizer, PreTrainedTokenizerBase):
        return _encode_together(model, texts, use_prompt)
    tokens = tokenizer(list(texts), truncation=True, max_length=_MAX_TOKENS)["input_ids"]
    order = np.argsort([len(each) for each in tokens], kind="stable")
    batches = ([texts[row] for row in order[part]] for part in chunks(len(texts), _TEXTS_AT_ONCE))
    return torch.cat([_encode_together(model, batch, use_prompt) for batch in batches])[np.argsort(order)]


def _encode_together(model: Any, texts: Sequence[str], use_prompt: bool) -> Tensor:
    options = {"convert_to_tensor": True, "show_progress_bar": False, "batch_size": _TEXTS_AT_ONCE}
    if not use_prompt:
        return model.encode(texts, **options)
    # Left to itself, `encode_document` stops at the empty `document` prompt that every model is given.
    prompt_name = next((name for name in _DOCUMENT_PROMPTS if model.prompts.get(name)), model.default_prompt_name)
    return model.encode_document(texts, prompt_name=prompt_name, **options)


def _load_text_encoder(source: Source, device: torch.device) -> Any:
    kernels = choose_kernels(choose_attention(device.type))

    def load(local: bool) -> Any:
        from sentence_transformers import SentenceTransformer

        model = SentenceTransformer(
            source.location,
            device="cpu",
            local_files_only=local,
            trust_remote_code=False,
            model_kwargs={"dtype": torch.float32, "ignore_mismatched_sizes": True, **kernels},
        )
        if not model.supports("text"):
            raise source.refuse("it does not encode text")
        if model.transformers_model is not None:
            check_not_quantized(source, model.transformers_model.config)
            check_vocabulary(model.tokenizer)
        return model

    # Without its list of modules, any model is given mean pooling.
    model = load_pretrained(source, load, key_file="modules.json")
    missing = _list_missing_weights(model)
    model.float().eval()  # `dtype` reaches neither static embeddings nor every later module
    with trying(source, "its texts cannot be cut to length"):
        _limit_tokens(model)
    try_encoder(source, model, missing, lambda texts: _encode(model, texts, use_prompt=True), _TRIAL_TEXTS)
    if Hardware.detect(device).bf16 and model.transformers_model is not None:
        for layer in model.transformers_model.modules():
            if type(layer) is torch.nn.Linear:
                layer.bfloat16()  # or autocast would do it again for every batch
    return model.to(device)


def _list_missing_weights(model: Any) -> list[str]:
    """sentence-transformers passes on no report of them, but transformers marks each weight that it has loaded."""
    from transformers import PreTrainedModel

    transformers = [module for module in model.modules() if isinstance(module, PreTrainedModel)]
    expected = {weight for each in transformers for weight in each.parameters() if weight.requires_grad}
    return [
        name
        for name, weight in model.named_parameters()
        if weight in expected and not getattr(weight, "_is_hf_initialized", False)
    ]


def _limit_tokens(model: Any) -> None:
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding

    if isinstance(model[0], StaticEmbedding):
        model.tokenizer.enable_truncation(_MAX_TOKENS)
    else:
        model.max_seq_length = min(model.max_seq_length or _MAX_TOKENS, _MAX_TOKENS)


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
