"""The settings of `rq-vae`, which must be readable without torch."""

from pydantic import Field

from recsmith.core.settings import Settings


class RQVAESettings(Settings):
    latent_dim: int = Field(default=64, ge=1)
    hidden_dim: int = Field(default=256, ge=1)
    commitment: float = Field(default=0.25, ge=0, description="weight that keeps the encoder near its codes")
    sinkhorn: float = Field(default=0.01, ge=0, description="softness of the balanced assignment; 0 for nearest codes")
    revive_every: int = Field(default=50, ge=0, description="updates after which unused codes restart; 0 for never")
    i2i_weight: float = Field(default=0.0, ge=0, description="of InfoNCE on co-occurring items")
    i2i_temperature: float = Field(default=0.1, gt=0)
    batch_items: int = Field(default=1024, ge=2)
    learning_rate: float = Field(default=1e-3, gt=0)
    max_epochs: int = Field(default=200, ge=1)
    max_updates: int = Field(default=3_000, ge=1, description="rounded up to whole epochs")
    patience: int = Field(default=3, ge=1)
    device: str = "auto"
