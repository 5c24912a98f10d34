"""RQ-VAE: residual codebooks between a learned encoder and decoder. Once trained, it runs on NumPy alone."""

from typing import Literal

import numpy as np

from recsmith.core.arrays import Floats, Ints
from recsmith.core.errors import InputError
from recsmith.core.pairs import Pairs
from recsmith.parallel.process_group import SINGLE_PROCESS, ProcessGroup
from recsmith.sid.quantizers.base import ResidualQuantizer
from recsmith.sid.quantizers.rq_vae_settings import RQVAESettings


class RQVAE(ResidualQuantizer[RQVAESettings]):
    """Residual quantization in the latent space of an autoencoder."""

    kind = "rq-vae"
    settings_type = RQVAESettings

    @property
    def learns_from_pairs(self) -> bool:
        return self.settings.i2i_weight > 0

    def fit_encode(self, vectors: Floats, pairs: Pairs | None = None, group: ProcessGroup = SINGLE_PROCESS) -> Ints:
        from recsmith.sid.quantizers.rq_vae_training import train_rq_vae  # imports torch

        if self.learns_from_pairs and not pairs:
            raise InputError("rq-vae: i2i_weight needs co-occurring items. Give them with `log=` or `pairs=`.")
        self.set_state(train_rq_vae(vectors, self.levels, self.seed, self.settings, pairs, group))
        return self.encode(vectors)

    def _apply_network(self, part: Literal["encoder", "decoder"], values: Floats) -> Floats:
        """Compute in NumPy what `LinearPlusMLP` computes in torch."""

        def linear(name: str, inputs: Floats) -> Floats:
            return inputs @ self.arrays[f"{part}.{name}.weight"].T + self.arrays[f"{part}.{name}.bias"]

        return linear("direct", values) + linear("out", np.maximum(linear("hidden", values), 0))

    def _to_latent(self, vectors: Floats) -> Floats:
        return self._apply_network("encoder", (vectors.astype(np.float32) - self.arrays["mean"]) / self.arrays["scale"])

    def _from_latent(self, points: Floats) -> Floats:
        return self._apply_network("decoder", points) * self.arrays["scale"] + self.arrays["mean"]
