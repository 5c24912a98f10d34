"""The settings of `embed`."""

from typing import Literal, TypeAlias

from pydantic import Field

from recsmith.nn.text_encoder import TEXT_ENCODER
from recsmith.training.settings import LoopSettings

Modality: TypeAlias = Literal["text", "image", "side", "vectors", "i2i"]


class EmbedSettings(LoopSettings):
    """What `embed` reads, how it encodes that, and how it trains the fusion. Each is a keyword argument of `embed`.

    Example:
        >>> recsmith.EmbedSettings(modalities=["text", "side"]).uses("image")
        False
    """

    modalities: tuple[Modality, ...] = Field(
        default=(),
        description="Which of text, image, side, vectors and i2i to use. By default, all that the input has but i2i.",
    )
    item_column: str | None = Field(default=None, description="The column of item ids, if its name is not a usual one.")
    text_columns: tuple[str, ...] = Field(
        default=(), description="The columns of text. By default, those with usual names, such as title."
    )
    image_column: str | None = Field(
        default=None, description="The column of pictures or of their paths, if its name is not a usual one."
    )
    side_columns: tuple[str, ...] = Field(
        default=(), description="The side fields. By default, those with usual names, such as brand and price."
    )
    text_encoder: str = Field(default=TEXT_ENCODER, description="A sentence-transformers model, by name or folder.")
    image_encoder: str = Field(
        default="facebook/dinov2-small", description="A Hugging Face vision model, by name or folder."
    )
    side_weight: float = Field(
        default=0.5, gt=0, description="The weight of all side fields together. Each other modality has the weight 1."
    )
    dim: int = Field(default=128, ge=1, le=8192, description="The most values in a fused vector.")
    hidden_dim: int = Field(default=512, ge=1, description="The width of the fusion's hidden layer.")
    dropout: float = Field(default=0.3, ge=0, lt=1, description="Dropout on the fusion's inputs and hidden layer.")
    modality_dropout: float = Field(
        default=0.1, ge=0, lt=1, description="How often training hides a whole modality, so that an item may lack one."
    )
    temperature: float = Field(default=0.1, gt=0, description="The temperature of the contrastive loss (InfoNCE).")
    batch_pairs: int = Field(default=512, ge=2, description="How many pairs of items a batch holds.")
    learning_rate: float = Field(default=2e-3, gt=0, description="The peak learning rate.")
    patience: int = Field(default=4, ge=1, description="Training stops after so many validations without a gain.")
    averaging_epochs: float = Field(
        default=1.0, ge=0, description="How many epochs the moving average of the weights spans."
    )
    device: str = Field(default="auto", description="Where to encode and train: auto, cpu, cuda, cuda:1 or mps.")

    def uses(self, modality: Modality) -> bool:
        """Tell whether a modality is to be embedded where the input has it.

        Args:
            modality: `text`, `image`, `side`, `vectors` or `i2i`.

        Returns:
            True if `modalities` names it, or names none. `i2i` must be named, since a new item cannot have it.
        """
        return modality in self.modalities or (not self.modalities and modality != "i2i")
