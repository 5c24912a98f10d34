"""The settings of `rq-vae`, which must be readable without torch."""

from pydantic import Field

from recsmith.core.settings import Settings


class RQVAESettings(Settings):
    """The settings of `rq-vae`."""

    latent_dim: int = Field(default=64, ge=1, description="The width of the codebooks, at most that of the vectors.")
    hidden_dim: int = Field(default=256, ge=1, description="The width of the encoder's and decoder's hidden layer.")
    commitment: float = Field(default=0.25, ge=0, description="The weight that keeps the encoder near its codes.")
    sinkhorn: float = Field(
        default=0.01, ge=0, description="The softness of the balanced assignment in training. 0 takes the nearest code."
    )
    revive_every: int = Field(
        default=50, ge=0, description="After how many updates an unused code starts again. 0 is never."
    )
    i2i_weight: float = Field(default=0.0, ge=0, description="The weight of the InfoNCE loss on co-occurring items.")
    i2i_temperature: float = Field(default=0.1, gt=0, description="The temperature of that loss.")
    batch_items: int = Field(default=1024, ge=2, description="How many vectors are in a batch.")
    learning_rate: float = Field(default=1e-3, gt=0, description="The learning rate.")
    max_epochs: int = Field(default=200, ge=1, description="The most passes over the vectors.")
    max_updates: int = Field(default=3_000, ge=1, description="The most updates, rounded up to whole epochs.")
    patience: int = Field(default=3, ge=1, description="Training stops after so many validations without a gain.")
    device: str = Field(default="auto", description="Where to train: auto, cpu, or a torch device such as cuda:1.")
