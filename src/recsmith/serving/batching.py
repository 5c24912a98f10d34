"""Answering the requests that arrive together with one call of the model."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import polars as pl

from recsmith.core.arrays import NO_ITEM, Bools, Ragged
from recsmith.core.ranking import Ranking
from recsmith.core.recommender import Recommender, name_ranking
from recsmith.core.split import Queries
from recsmith.serving.live import LiveModel
from recsmith.serving.messages import Recommendations, RecommendRequest

_MOST_IN_A_BATCH = 64

Answer = Recommendations | Exception


@dataclass(frozen=True, eq=False)
class _Asked:
    """One request in the model's own terms."""

    number: int
    query: Queries
    allowed: Bools | None
    unknown: list[str]


def answer_together(live: LiveModel, requests: Sequence[RecommendRequest]) -> list[Answer]:
    """Answer each request as `suggest` would. A request that fails gets its error, and does not fail the others."""
    model = live.recommender
    answers: dict[int, Answer] = {}
    # A beam's width follows k and the filters, so only requests that agree in those can share a call.
    groups: dict[tuple[int, bool, tuple[bool, ...]], list[_Asked]] = defaultdict(list)
    for number, request in enumerate(requests):
        try:
            asked = _translate(model, number, request)
        except Exception as error:
            answers[number] = error
            continue
        optional = (asked.allowed, asked.query.texts, asked.query.times, asked.query.now)
        k = min(request.k, len(model.catalogue))
        groups[k, request.keep_seen, tuple(part is None for part in optional)].append(asked)

    for (k, keep_seen, _), group in groups.items():
        answers |= _answer_group(live, group, k, keep_seen)
    return [answers[number] for number in range(len(requests))]


def _translate(model: Recommender, number: int, request: RecommendRequest) -> _Asked:
    query, unknown = model.make_query(request.history, query=request.query, times=request.times, now=request.now)
    filtered = [*(request.only or ()), *request.exclude]
    unknown += [
        str(raw) for raw, index in zip(filtered, model.catalogue.indices(filtered), strict=True) if index == NO_ITEM
    ]
    allowed = model.catalogue.mark_allowed(request.only, request.exclude)
    return _Asked(number, query, allowed, list(dict.fromkeys(unknown)))


def _answer_group(live: LiveModel, group: Sequence[_Asked], k: int, keep_seen: bool) -> dict[int, Answer]:
    filters = [asked.allowed for asked in group if asked.allowed is not None]
    try:
        queries = _join_queries([asked.query for asked in group])
        ranking = live.recommender.recommend_among(
            queries, k, np.stack(filters) if filters else None, keep_seen=keep_seen
        )
    except Exception as error:
        if len(group) == 1:
            return {group[0].number: error}
        return {asked.number: _answer_group(live, [asked], k, keep_seen)[asked.number] for asked in group}
    return {asked.number: _word_answer(live, ranking, row, asked.unknown) for row, asked in enumerate(group)}


def _join_queries(queries: Sequence[Queries]) -> Queries:
    """Join queries that all have the same optional parts."""
    texts = [each.texts for each in queries if each.texts is not None]
    times = [each.times for each in queries if each.times is not None]
    moments = [each.now for each in queries if each.now is not None]
    return Queries(
        histories=Ragged.from_lists([each.histories.values for each in queries]),
        texts=pl.concat(texts) if texts else None,
        times=np.concatenate(times) if times else None,
        now=np.concatenate(moments) if moments else None,
    )


def _word_answer(live: LiveModel, ranking: Ranking, row: int, unknown: list[str]) -> Recommendations:
    found = name_ranking(live.recommender.catalogue, ranking, row, unknown)
    scores = [score if math.isfinite(score) else None for score in found.scores]
    return Recommendations(items=found.items, scores=scores, titles=found.titles, unknown=unknown, model=live.key)


class Batcher:
    """Hands the model all the requests that came in while it was busy. No request ever waits for company."""

    def __init__(self, get_model: Callable[[], LiveModel]) -> None:
        self._get_model = get_model
        self._waiting: list[tuple[RecommendRequest, asyncio.Future[Answer]]] = []
        self._worker: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, "recsmith-model")  # a model's caches are not made for several threads

    @property
    def waiting(self) -> int:
        """How many requests have not been taken up yet."""
        return len(self._waiting)

    async def ask(self, request: RecommendRequest) -> Recommendations:
        """Wait for the answer to one request, or raise its error."""
        future: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, future))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        answer = await future
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def _work(self) -> None:
        while self._waiting:
            batch = self._waiting[:_MOST_IN_A_BATCH]
            del self._waiting[:_MOST_IN_A_BATCH]
            requests = [request for request, _ in batch]
            try:
                loop = asyncio.get_running_loop()
                answers = await loop.run_in_executor(self._thread, answer_together, self._get_model(), requests)
            except Exception as error:  # no request may be left waiting for ever
                answers = [error] * len(batch)
            for (_, future), answer in zip(batch, answers, strict=True):
                if not future.done():
                    future.set_result(answer)
