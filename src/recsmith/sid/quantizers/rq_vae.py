"""RQ-VAE: residual codebooks between a learned encoder and decoder. Once trained, it runs on NumPy alone."""

from typing import Literal

import numpy as np

from recsmith.core.arrays import Floats, Ints
from recsmith.core.errors import InputError
from recsmith.core.pairs import Pairs
from recsmith.parallel.process_group import current_group
from recsmith.sid.quantizers.base import ResidualQuantizer
from recsmith.sid.quantizers.rq_vae_settings import RQVAESettings


class RQVAE(ResidualQuantizer[RQVAESettings]):
    kind = "rq-vae"
    settings_type = RQVAESettings

    @property
    def learns_from_pairs(self) -> bool:
        return self.settings.i2i_weight > 0

    def fit_encode(self, vectors: Floats, pairs: Pairs | None = None) -> Ints:
        from recsmith.sid.quantizers.rq_vae_training import train_rq_vae

        if self.learns_from_pairs and not pairs:
            raise InputError("rq-vae: i2i_weight needs co-occurring items. Give them with --log or --pairs.")
        self.keep(train_rq_vae(vectors, self.levels, self.seed, self.settings, pairs, current_group()))
        return self.encode(vectors)

    def _through(self, part: Literal["encoder", "decoder"], values: Floats) -> Floats:
        def linear(name: str, inputs: Floats) -> Floats:
            return inputs @ self.arrays[f"{part}.{name}.weight"].T + self.arrays[f"{part}.{name}.bias"]

        return linear("direct", values) + linear("out", np.maximum(linear("hidden", values), 0))

    def _inwards(self, vectors: Floats) -> Floats:
        return self._through("encoder", (vectors.astype(np.float32) - self.arrays["mean"]) / self.arrays["scale"])

    def _outwards(self, points: Floats) -> Floats:
        return self._through("decoder", points) * self.arrays["scale"] + self.arrays["mean"]
