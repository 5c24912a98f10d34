"""The settings of `embed`."""

from typing import Literal, TypeAlias

from pydantic import Field

from recsmith.nn.text_encoder import TEXT_ENCODER
from recsmith.training.settings import LoopSettings

Kind: TypeAlias = Literal["text", "image", "side", "vectors"]


class EmbedSettings(LoopSettings):
    modalities: tuple[Kind, ...] = Field(default=(), description="by default, all that the input has")
    item_column: str | None = None
    text_columns: tuple[str, ...] = ()
    image_column: str | None = None
    side_columns: tuple[str, ...] = ()
    text_encoder: str = Field(default=TEXT_ENCODER, description="a sentence-transformers model, by name or folder")
    image_encoder: str = Field(default="facebook/dinov2-small", description="a Hugging Face vision model")
    side_weight: float = Field(default=0.5, gt=0, description="of the side fields together; the others each have 1")
    dim: int = Field(default=128, ge=1, le=8192, description="the most values in a fused vector")
    hidden_dim: int = Field(default=512, ge=1)
    dropout: float = Field(default=0.3, ge=0, lt=1)
    modality_dropout: float = Field(default=0.1, ge=0, lt=1, description="so that an item may lack one")
    temperature: float = Field(default=0.1, gt=0)
    batch_pairs: int = Field(default=512, ge=2)
    learning_rate: float = Field(default=2e-3, gt=0)
    patience: int = Field(default=4, ge=1)
    averaging_epochs: float = Field(default=1.0, ge=0)
    device: str = "auto"
