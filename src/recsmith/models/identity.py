"""Which settings identify a model, so that adding a setting leaves stored runs usable.

A run uses a stored model again if its cache key is unchanged, and `compare` groups repeats by their recipe. Both hash
the settings. Those that a kind was first released with are always hashed. Any other is hashed only while it differs
from its default, so a new setting needs no entry here. Its default must give the behaviour of a model without it, and
`_choose_defaults` must leave it alone: any other value makes a different model, whoever chose it. The exceptions are
the weights of the neural models' priors, `rank_new_items`, `mask_carries_previous`, `time_bias` and
`history_skip`: they are on by default, and a stored model stays usable without. `fixed_widths` is off by default, and
changes no weights.

A new kind gets one entry. Never edit an entry: that would change the key of every stored model of the kind.
"""

from collections.abc import Sequence

from pydantic import JsonValue

from recsmith.core.hashing import drop_none, fingerprint
from recsmith.core.settings import Settings
from recsmith.evaluation.protocols import Protocol
from recsmith.models.records import FitRecord

_TRAINING = {
    "accumulation",
    "averaging_epochs",
    "batch_events",
    "input_dropout",
    "learning_rate",
    "lookahead",
    "lookahead_decay",
    "max_epochs",
    "max_length",
    "output_dropout",
    "patience",
    "precision",
    "seed",
    "time_budget",
    "validation_steps",
    "validation_users",
    "weight_decay",
}
_SEQUENTIAL = _TRAINING | {"dim", "dropout", "negatives", "repeat_bias"}
_ATTENTION = _SEQUENTIAL | {"heads", "layers"}
_CONTENT = _ATTENTION | {"content_dim", "id_scale", "match_weight", "text_encoder"}
_GENERATIVE = _TRAINING | {"beam_width", "beam_widths", "collisions", "layers", "levels"}
_LORA = {"gradient_checkpointing", "lora_alpha", "lora_dropout", "lora_rank"}
_BACKBONE = {"backbone", "instruction", "layer_stride", "layers", "response", "token_dim"}
_LANGUAGE = _TRAINING | _LORA | _BACKBONE | {"match_weight", "negatives", "repeat_bias"}
_BLOCKS = {"block_weight", "blocks", "cosine_weight", "norm_weight", "online_teacher_layers"}
_GRAPH = {"anchors", "graph_layers", "graph_window", "path_length", "path_rate"}
_LINKS = {"max_length", "recency", "seed", "validation_users"}
_TRANSITIONS = _LINKS | {"gap_power", "popularity_weight", "smoothing", "window"}

ORIGINAL_SETTINGS = {
    "popularity": {"seed"},
    "trending": {"half_life", "seed", "validation_users"},
    "repeat": {"half_life", "seed", "trend_half_life", "trend_weight", "validation_users"},
    "query-lookup": {"seed"},
    "transitions": _TRANSITIONS,
    "content-knn": _LINKS | {"neighbours"},
    "transitions-content": _TRANSITIONS | {"content_weight", "neighbours"},
    "item-knn": {"damping", "max_length", "neighbours", "recency", "seed", "validation_users", "window"},
    "sasrec": _ATTENTION,
    "gru4rec": _SEQUENTIAL | {"layers"},
    "caser": _SEQUENTIAL | {"horizontal_filters", "vertical_filters", "window"},
    "hgn": _SEQUENTIAL | {"window"},
    "hstu": _ATTENTION,
    "bert4rec": _ATTENTION | {"mask_rate"},
    "lightsans": _ATTENTION | {"interests"},
    "s3rec": _ATTENTION | {"mask_rate", "pretraining_epochs"},
    "duorec": _ATTENTION | {"contrast_weight", "temperature"},
    "maerec": _ATTENTION | _GRAPH | {"reconstruction_weight", "relatedness_weight"},
    "sasrec-content": _CONTENT,
    "hybrid": {"pool", "seed", "trees", "validation_users"},
    "generator": _GENERATIVE | {"dim", "dropout", "heads", "item_features"},
    "generator-codes": _GENERATIVE | {"dim", "dropout", "heads"},
    "generator-lm": _GENERATIVE | {"backbone"},
    "tiger": _GENERATIVE | {"dim", "dropout", "heads", "text_encoder"},
    "p5": _GENERATIVE | {"backbone", "instruction", "numbering"},
    "student": _LANGUAGE,
    "teacher": _LANGUAGE,
    "teacher-untrained": _LANGUAGE,
    "teacher-inner": _LANGUAGE,
    "slmrec": _LANGUAGE | _BLOCKS | {"logit_share"},
    "sasrec-distilled": _CONTENT | {"logit_share"},
}
"""The names of the settings that each built-in kind was first released with."""


def select_hashed_settings(kind: str, settings: Settings) -> dict[str, JsonValue]:
    """Return the settings that go into a model's cache key and recipe.

    Only the values count, and not whether they were given, chosen for the data, or taken from a base or a warm start.
    A user's own kind has all of its settings hashed, since its author may change their defaults.
    """
    values = settings.model_dump(mode="json")
    if kind not in ORIGINAL_SETTINGS:
        return values
    changed = settings.model_dump(exclude_defaults=True)
    return {name: value for name, value in values.items() if name in ORIGINAL_SETTINGS[kind] or name in changed}


def hash_fit(kind: str, settings: Settings, inputs: Sequence[object], start: str | None, times: str | None) -> str:
    """Compute a cache key. The key of the start and the fingerprint of the times count only where there are any."""
    return fingerprint(kind, select_hashed_settings(kind, settings), *inputs, *drop_none(start or None, times))


def hash_recipe(
    kind: str,
    settings: Settings,
    item_inputs: str | None,
    selector: Protocol,
    base: FitRecord | None,
    start: FitRecord | None,
) -> str:
    """Compute a recipe: what a cache key covers, but for the seeds and the events."""
    hashed = select_hashed_settings(kind, settings)
    del hashed["seed"]
    parts = [kind, (hashed, item_inputs, selector.identity), None if base is None else base.recipe]
    if start is not None:
        parts.append(start.recipe)
    return fingerprint(*parts)
