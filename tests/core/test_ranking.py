"""The order of candidates against Python's own sort."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from recsmith.core.ranking import rank_candidates

SCORES = st.sampled_from([-np.inf, -1.5, -0.0, 0.0, 1.0, 2.0, np.inf])


@given(st.dictionaries(st.tuples(st.integers(0, 3), st.integers(0, 20)), SCORES), st.integers(1, 9))
def test_candidates_go_by_falling_score_and_ties_by_item(scores, k):
    rows, items = np.array(list(scores), np.int64).reshape(-1, 2).T
    ranking = rank_candidates(rows, items, np.array(list(scores.values())), 4, k)
    for query in range(4):
        best = sorted((-score, item) for (row, item), score in scores.items() if row == query)[:k]
        assert ranking.items[query].tolist() == [item for _, item in best] + [-1] * (k - len(best))
        assert ranking.scores[query, : len(best)].tolist() == [-score for score, _ in best]
