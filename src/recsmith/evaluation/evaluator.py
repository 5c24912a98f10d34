"""The one evaluator: validation during training and the final test both go through it, a chunk at a time."""

import time
from collections import Counter
from collections.abc import Callable
from typing import Literal, TypeVar

import numpy as np

from recsmith.core.arrays import NO_ITEM, Floats, Ints, Ragged, chunks
from recsmith.core.catalogue import Catalogue
from recsmith.core.errors import InputError, unknown_name
from recsmith.core.progress import duration, logger, progress
from recsmith.core.ranking import CHUNK_CELLS
from recsmith.core.recommender import Recommender
from recsmith.core.split import Holdout, Split
from recsmith.evaluation.negatives import draw_negatives
from recsmith.evaluation.protocols import Protocol, protocol_named
from recsmith.evaluation.ranks import UNRANKED, Ranks, count_ranks
from recsmith.evaluation.result import Evaluation
from recsmith.parallel.process_group import SINGLE_PROCESS, ProcessGroup, current_group

_KEPT_NEGATIVES = 1 << 25
"""Negatives are drawn once and kept if they number no more than this; otherwise each chunk draws its own again."""
_SECONDS_WORTH_A_NOTE = 120

Answer = TypeVar("Answer")


class _Stopwatch:
    """Adds up the time spent inside the model."""

    seconds = 0.0

    def timed(self, call: Callable[[], Answer]) -> Answer:
        start = time.perf_counter()
        answer = call()
        self.seconds += time.perf_counter() - start
        return answer


class Evaluator:
    """Judges any number of models on the same queries and candidates."""

    def __init__(
        self,
        catalogue: Catalogue,
        holdout: Holdout,
        protocol: Protocol,
        negatives_seed: int = 0,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        self._group = group
        self.catalogue = catalogue
        self.holdout = holdout
        self.protocol = protocol
        self.negatives_seed = negatives_seed
        self._negatives: dict[tuple[int, int], Ints] = {}

    @property
    def candidates(self) -> str:
        """The competing items, in words."""
        if self.protocol.negatives is None or (given := self.holdout.negatives) is None:
            return self.protocol.candidates
        fewest = int(given.lengths.min())
        most = int(given.lengths.max())
        return f"the target against {'up to ' * (fewest < most)}{most} given negatives"

    def __call__(self, model: Recommender) -> Evaluation:
        if model.catalogue.fingerprint != self.catalogue.fingerprint:
            raise InputError("The model was trained on another catalogue, so its item indices mean other items.")
        protocol = self.protocol
        watch = _Stopwatch()
        sampled = protocol.negatives is not None
        width = None if sampled else model.beam_width(protocol.largest_k)
        group = self._group
        counts = Counter[str]()
        own = dict[int, Ranks]()
        size = CHUNK_CELLS // (protocol.negatives or width or len(self.catalogue))
        shares = list(chunks(len(self.holdout), min(size, -(-len(self.holdout) // group.size))))[
            group.rank :: group.size
        ]
        with progress(f"Ranking under {protocol.name}", len(shares)) as advance:
            for rows in shares:
                chunk = self.holdout.take(rows)
                if sampled and chunk.negatives is not None:
                    ranks = self._against_negatives(model, chunk, _given_negatives(chunk, chunk.negatives), watch)
                elif sampled:
                    negatives = self._negatives_of(chunk, rows)
                    short = (negatives != NO_ITEM).sum(axis=1) < protocol.negatives
                    counts["queries_short_of_negatives"] += int(short.sum())
                    ranks = self._against_negatives(model, chunk, negatives, watch)
                elif width is None:
                    ranks = self._against_catalogue(model, chunk, watch)
                else:
                    ranks = self._within_beam(model, chunk, width, watch)
                own[rows.start] = ranks
                advance(1)
                if len(own) == 1 < len(shares) and (expected := watch.seconds * len(shares)) > _SECONDS_WORTH_A_NOTE:
                    note = "Ranking under %s will take about %s; --test-users N takes a sample."
                    logger.info(note, protocol.name, duration(expected))
        everyone = group.all_gather((own, counts, watch.seconds))
        counts = Counter()
        for theirs, counted, _ in everyone:
            own |= theirs
            counts.update(counted)
        ranks = Ranks.joined([own[start] for start in sorted(own)])
        if not sampled and not protocol.keep_seen:
            counts["masked_targets"] = self.holdout.repeated_targets
        if width is not None:
            counts["targets_outside_beam"] = int((ranks.better == UNRANKED).sum()) - counts["masked_targets"]
        return Evaluation(
            query_ids=self.holdout.users,
            target_ids=self.catalogue.ids.gather(self.holdout.targets.values),
            ranks=ranks,
            metric_names=protocol.metrics,
            description=f"{protocol.name}: {self.candidates}",
            counts=dict(counts),
            inference_seconds=sum(seconds for _, _, seconds in everyone),
            beam_width=width,
        )

    def _negatives_of(self, chunk: Holdout, rows: slice) -> Ints:
        if (place := (rows.start, rows.stop)) in self._negatives:
            return self._negatives[place]
        count = self.protocol.negatives or 0
        negatives = draw_negatives(chunk.users, chunk.touched, len(self.catalogue), count, self.negatives_seed)
        if len(self.holdout) * count <= _KEPT_NEGATIVES:
            self._negatives[place] = negatives
        return negatives

    def _against_negatives(self, model: Recommender, chunk: Holdout, negatives: Ints, watch: _Stopwatch) -> Ranks:
        candidates = np.concatenate([chunk.targets.padded(), negatives], axis=1)
        # In index order, a candidate's place tells the model nothing about which one is the target.
        candidates.sort(axis=1)
        filled = np.where(candidates == NO_ITEM, candidates[:, -1:], candidates)
        scores = _checked(watch.timed(lambda: model.score(chunk.queries, filled)), filled.shape, chunk)
        return _rank_among(candidates, scores, chunk.targets)

    def _against_catalogue(self, model: Recommender, chunk: Holdout, watch: _Stopwatch) -> Ranks:
        scores = _checked(watch.timed(lambda: model.score(chunk.queries)), (len(chunk), len(self.catalogue)), chunk)
        if not self.protocol.keep_seen:
            scores[chunk.queries.histories.rows, chunk.queries.histories.values] = np.nan
        query = chunk.targets.rows
        return count_ranks(scores, query, scores[query, chunk.targets.values])

    def _within_beam(self, model: Recommender, chunk: Holdout, width: int, watch: _Stopwatch) -> Ranks:
        ranking = watch.timed(lambda: model.recommend(chunk.queries, width, keep_seen=self.protocol.keep_seen))
        return _rank_among(ranking.items, _checked(ranking.scores, (len(chunk), width), chunk), chunk.targets)


def _given_negatives(chunk: Holdout, given: Ragged) -> Ints:
    """A target that is listed among its own negatives competes once."""
    size = int(max(given.values.max(), chunk.targets.values.max())) + 1
    other = ~np.isin(given.rows * size + given.values, chunk.targets.rows * size + chunk.targets.values)
    return Ragged.from_rows(given.rows[other], given.values[other], len(chunk)).padded()


def _checked(answer: Floats, shape: tuple[int, ...], chunk: Holdout) -> Floats:
    """A copy of a model's scores that is ours to write in."""
    given = np.asarray(answer)
    if given.shape != shape:
        raise InputError(f"The model gave scores of shape {given.shape}, where {shape} was asked for.")
    scores: Floats = given.astype(np.float32 if given.dtype == np.float32 else np.float64, order="C")
    faulty = np.flatnonzero(np.isnan(scores.max(axis=1)))
    if len(faulty):
        raise InputError(f"The model gave a NaN score for query {chunk.users[int(faulty[0])]!r}.")
    return scores


def _rank_among(items: Ints, scores: Floats, targets: Ragged) -> Ranks:
    """Rank the targets among each query's own scored items."""
    scores[items == NO_ITEM] = np.nan
    query = targets.rows
    matches = items[query] == targets.values[:, None]
    return count_ranks(scores, query, np.where(matches.any(axis=1), scores[query, matches.argmax(axis=1)], np.nan))


def evaluate(
    model: Recommender,
    split: Split,
    protocol: str = "slmrec",
    *,
    on: Literal["test", "validation"] = "test",
    keep_seen: bool = False,
    negatives_seed: int = 0,
    users: int | None = None,
) -> Evaluation:
    """Judge a model under `slmrec`, `full` or `forge`, on every held-out user or on a seeded sample of `users`."""
    holdouts = {"test": split.test, "validation": split.validation}
    if on not in holdouts:
        raise unknown_name("part of a split", on, holdouts)
    if users is not None and users < 1:
        raise InputError(f"users must be 1 or more, not {users}.")
    holdout = holdouts[on].sample(users, negatives_seed)
    return Evaluator(split.catalogue, holdout, protocol_named(protocol, keep_seen), negatives_seed, current_group())(
        model
    )
