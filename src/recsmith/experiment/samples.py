"""A few users' recommendations, for a report to show. They name no user."""

from typing import Any

from recsmith.core.arrays import NO_ITEM, Ints
from recsmith.core.recommender import Recommender
from recsmith.core.split import Holdout

_USERS = 3
_ITEMS = 5


def samples(model: Recommender, holdout: Holdout, keep_seen: bool) -> list[dict[str, Any]]:
    """The users are drawn before any answer is seen, so hits are not picked out."""
    chosen = holdout.sample(_USERS, 0)
    catalogue = model.catalogue
    ranking = model.recommend(chosen.queries, _ITEMS, keep_seen=keep_seen)

    def named(items: Ints) -> list[str]:
        ids = catalogue.ids.gather(items)
        return (ids if catalogue.titles is None else catalogue.titles.gather(items).fill_null(ids)).to_list()

    return [
        {
            "history": named(chosen.queries.histories[row][-_ITEMS:]),
            "query": chosen.queries.text_list()[row],
            "targets": named(chosen.targets[row][:_ITEMS]),
            "recommended": named(items[items != NO_ITEM]),
            "hits": [bool(item in chosen.targets[row]) for item in items[items != NO_ITEM]],
        }
        for row, items in enumerate(ranking.items)
    ]
