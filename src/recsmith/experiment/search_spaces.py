"""The values that `tune` may give each setting of each built-in model. Settings that a model chooses are not here."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

Space: TypeAlias = Mapping[str, Sequence[float]]
"""The values of each setting, in ascending order."""

_RATES = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7)
_LOOP: Space = {
    "learning_rate": (3e-4, 5e-4, 1e-3, 2e-3, 3e-3, 5e-3, 1e-2),
    "input_dropout": _RATES,
    "output_dropout": _RATES[:6],
}
_ENCODER: Space = {**_LOOP, "dim": (32, 64, 128, 256), "dropout": _RATES}
_ATTENTION: Space = {**_ENCODER, "layers": (1, 2, 3), "heads": (1, 2, 4)}
_CONTENT: Space = {**_ATTENTION, "id_scale": (0.1, 0.2, 0.35, 0.6, 1.0)}
_LANGUAGE: Space = {**_LOOP, "lora_rank": (4, 8, 16, 32)}
_WINDOWS = (2, 3, 5, 8)
_LENGTHS = (5, 10, 20, 50, 100)
_NEIGHBOURS = (20, 50, 100, 200, 400)
_WEIGHTS = (0.01, 0.03, 0.1, 0.3, 1.0)
_MASK_RATES = (0.1, 0.2, 0.3, 0.5)
_LOGIT_SHARES = (0.2, 0.5, 0.8, 0.95)

SEARCH_SPACES: Mapping[str, Space] = {
    "popularity": {},
    "trending": {},
    "repeat": {},
    "query-lookup": {},
    "transitions": {"max_length": _LENGTHS},
    "content-knn": {"max_length": _LENGTHS, "neighbours": _NEIGHBOURS},
    "transitions-content": {"max_length": _LENGTHS, "neighbours": _NEIGHBOURS},
    "item-knn": {"max_length": _LENGTHS, "neighbours": _NEIGHBOURS, "window": (2, 5, 10, 20, 40)},
    "sasrec": _ATTENTION,
    "gru4rec": {**_ENCODER, "layers": (1, 2)},
    "caser": {**_ENCODER, "window": _WINDOWS, "horizontal_filters": (4, 8, 16, 32), "vertical_filters": (1, 2, 4, 8)},
    "hgn": {**_ENCODER, "window": _WINDOWS},
    "hstu": _ATTENTION,
    "lightsans": {**_ATTENTION, "interests": (2, 5, 10, 20)},
    "bert4rec": {**_ATTENTION, "mask_rate": _MASK_RATES},
    "s3rec": {**_ATTENTION, "mask_rate": _MASK_RATES, "pretraining_epochs": (5, 10, 20, 40)},
    "duorec": {**_ATTENTION, "contrast_weight": _WEIGHTS, "temperature": (0.1, 0.2, 0.5, 1.0)},
    "maerec": {**_ATTENTION, "graph_layers": (1, 2, 3), "reconstruction_weight": _WEIGHTS},
    "sasrec-content": _CONTENT,
    "hybrid": {"pool": (50, 100, 200), "trees": (0, 50, 100, 200, 400)},
    "generator": _ATTENTION,
    "generator-codes": _ATTENTION,
    "generator-lm": _LOOP,
    "tiger": _ATTENTION,
    "p5": _LOOP,
    "student": _LANGUAGE,
    "teacher": _LANGUAGE,
    "teacher-untrained": _LANGUAGE,
    "teacher-inner": {},
    "slmrec": {**_LANGUAGE, "logit_share": _LOGIT_SHARES, "cosine_weight": (0.0, *_WEIGHTS)},
    "sasrec-distilled": {**_CONTENT, "logit_share": _LOGIT_SHARES},
}
