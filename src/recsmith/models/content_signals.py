"""Whether a neural model's item content is text or vectors, for its `reads`.

Training stores the answer in the model's structure. For a stored model that lacks it, it is inferred from the weights.
"""

from recsmith.core.catalogue import Catalogue
from recsmith.core.recommender import Signal
from recsmith.models.base import Model
from recsmith.nn.text_encoder import count_whitened_dims

TEXT_WIDTH = 384
"""The width of the default text encoder's vectors."""


def list_content(model: Model | None) -> list[Signal]:
    """List which of `text` and `vectors` a trained model reads. One that is built on it reads them too."""
    return [] if model is None else [signal for signal in model.reads if signal in ("text", "vectors")]


def infer_content(catalogue: Catalogue, width: int, most: int = TEXT_WIDTH) -> list[Signal]:
    """List what whitened content of this width may have been made from, if `most` directions could be kept.

    Text comes with titles, and fills the width that it is allowed. So may vectors, and then both are listed.
    """
    if catalogue.titles is not None and width >= count_whitened_dims(len(catalogue), min(most, TEXT_WIDTH)):
        return ["text", "vectors"]
    return ["vectors"]
