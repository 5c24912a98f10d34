"""What the release tests share: the stored folders, and a user's own model and quantizer."""

from pathlib import Path

import numpy as np

import recsmith

STORED = Path(__file__).parents[1] / "stored"
RUN = STORED / "run-1"


class OwnModel(recsmith.Recommender):
    """It writes only what the manual asks for, so a new abstract method breaks it."""

    def __init__(self, catalogue):
        self.catalogue = catalogue

    def score(self, queries, candidates=None):
        return np.zeros((len(queries), len(self.catalogue)) if candidates is None else candidates.shape)


class OwnQuantizer(recsmith.Quantizer):
    """The signs of the first four of eight values. It built `own-quantizer-1`."""

    levels = (2, 2, 2, 2)

    def fit(self, vectors):
        return self

    def encode(self, vectors):
        return (vectors[:, :4] > 0).astype(int)

    def decode(self, codes):
        return np.pad(2.0 * codes - 1, ((0, 0), (0, 4)))
