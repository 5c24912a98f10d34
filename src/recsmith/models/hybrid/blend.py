"""The first stage of the hybrid: a weighted sum of signals, which is cheap enough to score the whole catalogue."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from recsmith.core.arrays import Bools, Floats, Ints, Ragged, offsets_of
from recsmith.models.hybrid.signals import Evidence

_PRIOR_STRENGTH = 2.0
"""The precision of the Gaussian prior on each weight. A few dozen queries outweigh it."""
_MOST_ITERATIONS = 60


@dataclass(frozen=True, eq=False)
class Examples:
    """Candidates to learn from, with each query's rows together. Every query has a target among its rows."""

    sizes: Ints
    """The number of rows of each query."""
    features: Floats
    is_target: Bools
    stands_for: Floats
    """How many items of the catalogue each row represents, which is more than one if it was drawn at random."""

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        """Join the examples of several groups of queries."""
        return cls(
            np.concatenate([part.sizes for part in parts]),
            np.concatenate([part.features for part in parts]),
            np.concatenate([part.is_target for part in parts]),
            np.concatenate([part.stands_for for part in parts]),
        )


def blend_signals(evidence: Evidence, weights: Mapping[str, float]) -> Floats:
    """Score every item for each query."""
    first, *others = weights
    total = evidence.of_items[first] * np.float32(weights[first])
    for name in others:
        total += evidence.of_items[name] * np.float32(weights[name])
    return total


def mark_best(scores: Floats, histories: Ragged, count: int) -> Bools:
    """Mark each query's `count` best items, and its `count` best that are not in its history.

    So the marks serve a protocol that keeps the history as well as one that masks it.
    """
    count = min(count, scores.shape[1])
    rows = np.arange(len(scores))[:, None]
    unseen = scores.copy()
    unseen[histories.rows, histories.values] = -np.inf
    marks = np.zeros(scores.shape, np.bool_)
    marks[rows, np.argpartition(unseen, -count, axis=1)[:, -count:]] = True
    marks[histories.rows, histories.values] = False
    marks[rows, np.argpartition(scores, -count, axis=1)[:, -count:]] = True
    return marks


def fit_weights(examples: Examples, prior: Mapping[str, float]) -> dict[str, float]:
    """Find the weights whose softmax over the catalogue makes the targets likeliest. Each query counts once.

    `prior` names the columns of the features, and gives the weights that hold where the examples say little.
    """
    if not len(examples.sizes):
        return dict(prior)
    centre = np.array(list(prior.values()))
    features = examples.features.astype(np.float64)
    starts = offsets_of(examples.sizes)[:-1]
    target_counts = np.add.reduceat(examples.is_target.astype(np.float64), starts)
    target_features = (examples.is_target / np.repeat(target_counts, examples.sizes)) @ features
    log_multiples = np.log(examples.stands_for)

    def measure_loss(weights: Floats) -> tuple[float, Floats]:
        logits = features @ weights + log_multiples
        peaks = np.maximum.reduceat(logits, starts)
        odds = np.exp(logits - np.repeat(peaks, examples.sizes))
        totals = np.add.reduceat(odds, starts)
        chances = odds / np.repeat(totals, examples.sizes)
        shift = weights - centre
        loss = (peaks + np.log(totals)).sum() - target_features @ weights + _PRIOR_STRENGTH / 2 * shift @ shift
        return loss, chances @ features - target_features + _PRIOR_STRENGTH * shift

    # The signals are strongly correlated. With them whitened, the search takes a few steps instead of hundreds.
    means = np.add.reduceat(features, starts) / examples.sizes[:, None]
    curvature = (features.T @ features - (means.T * examples.sizes) @ means) / examples.sizes.mean()
    whitening = np.linalg.inv(np.linalg.cholesky(curvature + _PRIOR_STRENGTH * np.eye(len(centre)))).T

    def measure_whitened(step: Floats) -> tuple[float, Floats]:
        loss, gradient = measure_loss(centre + whitening @ step)
        return loss, gradient @ whitening

    options = {"maxiter": _MOST_ITERATIONS, "ftol": 1e-6}
    found = minimize(measure_whitened, np.zeros(len(centre)), jac=True, method="L-BFGS-B", options=options)
    return dict(zip(prior, (centre + whitening @ found.x).tolist(), strict=True))
