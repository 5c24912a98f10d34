"""The one evaluator: validation during training and the final test both go through it, a chunk at a time."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from recsmith.core.arrays import NO_ITEM, Floats, Ints, Ragged, chunks
from recsmith.core.catalogue import Catalogue
from recsmith.core.errors import InputError, unknown_name
from recsmith.core.kernels import kernel
from recsmith.core.model_clock import read_model_clock
from recsmith.core.progress import format_duration, logger, progress
from recsmith.core.ranking import CHUNK_CELLS
from recsmith.core.recommender import Recommender
from recsmith.core.split import Holdout, Split
from recsmith.evaluation.beyond_accuracy import LIST_LENGTH, ListMeasure, TopLists
from recsmith.evaluation.metrics import MetricLike
from recsmith.evaluation.negatives import draw_negatives
from recsmith.evaluation.protocols import Protocol, ProtocolLike, resolve_protocol
from recsmith.evaluation.ranks import UNRANKED, Ranks, count_ranks, count_true
from recsmith.evaluation.result import Evaluation
from recsmith.parallel.process_group import SINGLE_PROCESS, ProcessGroup, current_group

_CACHED_CANDIDATES = 1 << 25
"""Candidates are drawn once and cached if they number no more than this; otherwise each chunk draws its own again."""
_SECONDS_WORTH_A_NOTE = 120


@dataclass
class _Progress:
    """What one process has ranked so far."""

    ranks: dict[int, Ranks] = field(default_factory=dict)
    """The ranks of each chunk, by its first query."""
    lists: dict[int, TopLists] = field(default_factory=dict)
    """Likewise the top-K lists, if they are measured."""
    counts: Counter[str] = field(default_factory=Counter)
    model_seconds: float = 0.0


class Evaluator:
    """Judges any number of models on the same queries and candidates. The processes of `group` share the queries.

    With a `list_measure`, it also measures the top-K lists, wherever the whole catalogue is ranked.
    """

    def __init__(
        self,
        catalogue: Catalogue,
        holdout: Holdout,
        protocol: Protocol,
        negatives_seed: int = 0,
        group: ProcessGroup = SINGLE_PROCESS,
        list_measure: ListMeasure | None = None,
    ) -> None:
        self.catalogue = catalogue
        self.holdout = holdout
        self.protocol = protocol
        self.negatives_seed = negatives_seed
        self._group = group
        self._list_measure = list_measure if protocol.negatives is None else None
        self._drawn: dict[tuple[int, int], Ints] = {}

    @property
    def candidates(self) -> str:
        """The competing items, in words."""
        given = self.holdout.negatives
        if self.protocol.negatives is None or given is None:
            return self.protocol.candidates
        most = int(given.lengths.max())
        amount = f"up to {most}" if given.lengths.min() < most else str(most)
        return f"the target against {amount} given negatives"

    def __call__(self, model: Recommender) -> Evaluation:
        if model.catalogue.fingerprint != self.catalogue.fingerprint:
            raise InputError("The model was trained on another catalogue, so its item indices mean other items.")
        protocol = self.protocol
        beam_width = model.beam_width(protocol.largest_k) if protocol.negatives is None else None

        total = _Progress()
        for part in self._group.all_gather(self._rank_own_chunks(model, beam_width)):
            total.ranks |= part.ranks
            total.lists |= part.lists
            total.counts.update(part.counts)
            total.model_seconds += part.model_seconds
        ranks = Ranks.joined([total.ranks[start] for start in sorted(total.ranks)])
        lists = [total.lists[start] for start in sorted(total.lists)]

        counts = total.counts
        if protocol.negatives is None and not protocol.keep_seen:
            counts["masked_targets"] = self.holdout.repeated_targets
        if beam_width is not None:
            counts["targets_outside_beam"] = int((ranks.better == UNRANKED).sum()) - counts["masked_targets"]
        evaluation = Evaluation(
            query_ids=self.holdout.query_ids,
            target_ids=self.catalogue.ids.gather(self.holdout.targets.values),
            ranks=ranks,
            metric_names=(),
            description=f"{protocol.name}: {self.candidates}",
            counts=dict(counts),
            inference_seconds=total.model_seconds,
            beam_width=beam_width,
            beyond_accuracy=None if self._list_measure is None else self._list_measure.summarise(lists),
        )
        return evaluation.with_metrics(protocol.resolved_metrics)

    def _rank_own_chunks(self, model: Recommender, beam_width: int | None) -> _Progress:
        protocol = self.protocol
        scores_per_query = protocol.negatives or beam_width or len(self.catalogue)
        queries_per_process = -(-len(self.holdout) // self._group.size)
        every_chunk = list(chunks(len(self.holdout), min(CHUNK_CELLS // scores_per_query, queries_per_process)))
        own_chunks = every_chunk[self._group.rank :: self._group.size]

        done = _Progress()
        with progress(f"Ranking under {protocol.name}", len(own_chunks)) as advance:
            for rows in own_chunks:
                chunk = self.holdout.take(rows)
                if protocol.negatives is not None:
                    candidates = self._find_candidates(chunk, rows, protocol.negatives, done.counts)
                    done.ranks[rows.start] = _rank_against_negatives(model, chunk, candidates, done)
                elif beam_width is None:
                    done.ranks[rows.start] = self._rank_against_catalogue(model, chunk, rows, done)
                else:
                    done.ranks[rows.start] = self._rank_within_beam(model, chunk, rows, beam_width, done)
                advance(1)
                if len(done.ranks) == 1 and len(own_chunks) > 1:
                    self._announce(done.model_seconds * len(own_chunks))
        return done

    def _rank_against_catalogue(self, model: Recommender, chunk: Holdout, rows: slice, done: _Progress) -> Ranks:
        started = read_model_clock()
        scores = model.score(chunk.queries)
        done.model_seconds += read_model_clock() - started
        scores = _check_scores(scores, (len(chunk), len(model.catalogue)), chunk)
        if not self.protocol.keep_seen:
            scores[chunk.queries.histories.rows, chunk.queries.histories.values] = np.nan
        if self._list_measure is not None:
            done.lists[rows.start] = TopLists.of_scores(scores, self._list_measure.k)
        query = chunk.targets.rows
        return count_ranks(scores, query, scores[query, chunk.targets.values])

    def _rank_within_beam(self, model: Recommender, chunk: Holdout, rows: slice, width: int, done: _Progress) -> Ranks:
        keep_seen = self.protocol.keep_seen
        started = read_model_clock()
        ranking = model.recommend(chunk.queries, width, keep_seen=keep_seen)
        done.model_seconds += read_model_clock() - started
        ranks = _rank_among(ranking.items, _check_scores(ranking.scores, (len(chunk), width), chunk), chunk.targets)
        if self._list_measure is not None:
            k = self._list_measure.k
            if width < k:  # a wider beam for both would change the ranks, and the time that they took
                ranking = model.recommend(chunk.queries, k, keep_seen=keep_seen)
            done.lists[rows.start] = TopLists.of_ranking(ranking, k)
        return ranks

    def _announce(self, expected_seconds: float) -> None:
        if expected_seconds > _SECONDS_WORTH_A_NOTE:
            note = "Ranking under %s will take about %s. A run can test a sample of the users, with `test_users=`."
            logger.info(note, self.protocol.name, format_duration(expected_seconds))

    def _find_candidates(self, chunk: Holdout, rows: slice, count: int, counts: Counter[str]) -> Ints:
        """Return the targets with the negatives that came with the data, or else with drawn ones."""
        if chunk.negatives is not None:
            return _add_targets(_drop_targets(chunk.negatives, chunk.targets), chunk.targets)
        candidates = self._drawn.get((rows.start, rows.stop))
        if candidates is None:
            negatives = draw_negatives(chunk.users, chunk.touched, len(self.catalogue), count, self.negatives_seed)
            candidates = _add_targets(negatives, chunk.targets)
        if len(self.holdout) * count <= _CACHED_CANDIDATES:
            self._drawn[rows.start, rows.stop] = candidates
        drawn = count_true(candidates != NO_ITEM) - chunk.targets.lengths
        counts["queries_short_of_negatives"] += int((drawn < count).sum())
        return candidates


def _add_targets(negatives: Ints, targets: Ragged) -> Ints:
    candidates = np.concatenate([targets.padded(), negatives], axis=1, dtype=np.int32)
    # In index order, a candidate's position tells the model nothing about which one is the target.
    candidates.sort(axis=1)
    return candidates


def _drop_targets(negatives: Ragged, targets: Ragged) -> Ints:
    """Remove a target from its own query's negatives, so that it competes once."""
    size = int(max(negatives.values.max(), targets.values.max())) + 1
    other = ~np.isin(negatives.rows * size + negatives.values, targets.rows * size + targets.values)
    return Ragged.from_rows(negatives.rows[other], negatives.values[other], len(targets)).padded()


def _rank_against_negatives(model: Recommender, chunk: Holdout, candidates: Ints, done: _Progress) -> Ranks:
    filled = candidates.astype(np.int64)
    is_padded = candidates[:, 0] == NO_ITEM
    padded = candidates[is_padded]
    filled[is_padded] = np.where(padded == NO_ITEM, padded[:, -1:], padded)
    started = read_model_clock()
    scores = model.score(chunk.queries, filled)
    done.model_seconds += read_model_clock() - started
    return _rank_among(candidates, _check_scores(scores, filled.shape, chunk), chunk.targets)


def _check_scores(answer: Floats, shape: tuple[int, ...], chunk: Holdout) -> Floats:
    """Refuse scores of the wrong shape or with a NaN, and return a copy that we may write in."""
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
    np.copyto(scores, np.nan, where=items == NO_ITEM)
    query = targets.rows
    columns = _find_columns(items, query, targets.values)
    return count_ranks(scores, query, np.where(columns >= 0, scores[query, columns], np.nan))


@kernel
def _find_columns(items: Ints, rows: Ints, wanted: Ints) -> Ints:
    """Return where each wanted item first stands in its row of `items`, or -1."""
    columns = np.full(len(wanted), -1)
    for index, row in enumerate(rows):
        for column in range(items.shape[1]):
            if items[row, column] == wanted[index]:
                columns[index] = column
                break
    return columns


def evaluate(
    model: Recommender,
    split: Split,
    protocol: ProtocolLike = "slmrec",
    *,
    on: Literal["test", "validation", "new_users"] = "test",
    keep_seen: bool = False,
    negatives_seed: int = 0,
    users: int | None = None,
    metrics: Iterable[MetricLike] = (),
    list_length: int = LIST_LENGTH,
) -> Evaluation:
    """Judge a trained model on the held-out events of a split.

    Args:
        model: A built-in model, or your own `Recommender`.
        split: The split that the model was trained on.
        protocol: `slmrec`, `full`, `forge`, or your own `Protocol`.
        on: Which held-out part to judge on. `new_users` are the test's users who have no history.
        keep_seen: Let items of the history compete, where the protocol would mask them.
        negatives_seed: The seed of the negatives, and of the sample of users.
        users: Judge a seeded sample of this many users. By default, all are judged.
        metrics: Metrics to report besides the protocol's, as names or `Metric` objects.
        list_length: The length of the lists whose coverage, novelty, head share and exposure Gini are measured.

    Returns:
        The rank of each target, with the metrics and their 95% intervals. Under a protocol that ranks the whole
        catalogue, `beyond_accuracy` holds the figures of the lists.

    Example:
        >>> model = recsmith.Popularity().fit(split)
        >>> list(recsmith.evaluate(model, split, "full", metrics=["HR@50"]).metrics)
        ['HR@5', 'HR@10', 'NDCG@5', 'NDCG@10', 'MRR', 'HR@50']
        >>> list(recsmith.evaluate(model, split, "full").beyond_accuracy["metrics"])
        ['coverage', 'novelty', 'head_share', 'exposure_gini']
    """
    holdouts = {"test": split.test, "validation": split.validation, "new_users": split.new_users}
    if on not in holdouts:
        raise unknown_name("part of a split", on, holdouts)
    part = holdouts[on]
    if part is None:
        raise InputError("This split has no new users: every test user has a history or a search.")
    if not len(part):
        raise InputError(f"This split has no {on} queries. A model in a run can evaluate only with `on='validation'`.")
    if users is not None and users < 1:
        raise InputError(f"`users=` must be 1 or more, not {users}.")
    if list_length < 1:
        raise InputError(f"`list_length=` must be 1 or more, not {list_length}.")
    holdout = part.sample(users, negatives_seed)
    resolved = resolve_protocol(protocol, keep_seen).with_metrics(metrics)
    list_measure = ListMeasure.of_split(split, list_length)
    return Evaluator(split.catalogue, holdout, resolved, negatives_seed, current_group(), list_measure)(model)
