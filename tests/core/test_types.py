"""Arrays, hashes, rankings and the leave-one-out split, each against a plain reference."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recsmith
from recsmith.core import arrays, hashing
from recsmith.core.arrays import NO_ITEM, Ragged
from recsmith.core.hashing import fingerprint, hash_ids, mix
from recsmith.core.progress import format_duration
from recsmith.core.ranking import top_k
from tests.helpers import dataset_of

rows_of_ints = st.lists(st.lists(st.integers(0, 9), max_size=6), max_size=6)


@given(rows_of_ints, st.integers(1, 7))
def test_ragged_behaves_like_lists(rows, most):
    ragged = Ragged.from_lists(rows)
    assert ragged.tolist() == rows
    assert ragged.tail(most).tolist() == [row[-most:] for row in rows]
    assert ragged.take(np.arange(len(rows))[::-1]).tolist() == rows[::-1]
    assert ragged.padded(6).tolist() == [row + [NO_ITEM] * (6 - len(row)) for row in rows]
    assert ragged.positions.tolist() == [position for row in rows for position in range(len(row))]
    assert Ragged.from_pairs(ragged.rows[::-1], ragged.values[::-1], len(rows)).tolist() == [
        sorted(set(row)) for row in rows
    ]


def test_a_dataset_cannot_be_written_to(shop):
    with pytest.raises(ValueError, match="read-only"):
        shop.histories.values[0] = 1


def test_hashes_never_change():
    assert int(mix(np.zeros(1, np.uint64))[0]) == 0xE220A8397B1DCDAF  # SplitMix64's first output from seed 0
    assert hash_ids(pl.Series(["007", "café"]), 3).tolist() == [3507451304926029660, 8239518625440103730]
    assert fingerprint(pl.Series(["a", "b"]), np.arange(3), {"k": 1}) == "94e46409723f54dd"


@given(st.lists(st.text(max_size=8), min_size=1, unique=True))
def test_an_ids_hash_does_not_depend_on_its_neighbours(ids):
    together = hash_ids(pl.Series(ids)).tolist()
    assert together == [hash_ids(pl.Series([raw]))[0] for raw in ids]
    assert len(set(together)) == len(ids)


def test_a_fingerprint_read_in_parts_equals_that_of_the_whole():
    texts = pl.Series(["ab", "é", "", "c"])
    numbers = np.arange(6).reshape(3, 2)
    in_parts = fingerprint(
        hashing.fingerprint_of_texts(lambda: [texts[:1], texts[1:]], count=4, size=5),
        hashing.InParts(numbers.dtype, numbers.shape, [numbers[:2], numbers[2:]]),
    )
    assert in_parts == fingerprint(texts, numbers)


def test_a_fingerprint_sees_where_ids_divide():
    assert fingerprint(pl.Series(["ab", "c"])) != fingerprint(pl.Series(["a", "bc"]))


def test_item_indices_say_nothing_about_id_order():
    ids = dataset_of({"u": range(2000)}).catalogue.ids.cast(pl.Int64).to_numpy()
    assert abs(np.corrcoef(ids, np.arange(2000))[0, 1]) < 0.07


def test_leave_one_out():
    dataset = dataset_of({"long": "abcd", "three": "bca", "short": "ab"})
    split = dataset.leave_one_out()

    def named(users, ragged):
        return {user: "".join(dataset.catalogue.ids.gather(ragged[row])) for row, user in enumerate(users)}

    assert named(dataset.users, split.train) == {"long": "ab", "three": "b", "short": "ab"}
    assert named(split.validation.users, split.validation.queries.histories) == {"long": "ab", "three": "b"}
    assert named(split.validation.users, split.validation.targets) == {"long": "c", "three": "c"}
    assert named(split.test.users, split.test.queries.histories) == {"long": "abc", "three": "bc"}
    assert named(split.test.users, split.test.targets) == {"long": "d", "three": "a"}
    parts = dataset.to_frame().filter(user_id="long")["split"].to_list()
    assert parts == ["train", "train", "validation", "test"]


def test_a_log_with_nothing_to_hold_out_is_refused():
    with pytest.raises(recsmith.InputError, match="no user has 3 events"):
        dataset_of({"u": "ab"}).leave_one_out()


@given(
    st.lists(st.sampled_from([-np.inf, 0.0, 1.0, 2.0, np.inf]), min_size=1, max_size=8), st.integers(1, 10), st.data()
)
def test_top_k_equals_a_sort(scores, k, data):
    hidden = data.draw(st.lists(st.integers(0, len(scores) - 1)))
    best = sorted((item for item in range(len(scores)) if item not in hidden), key=lambda item: -scores[item])[:k]
    ranking = top_k(np.array([scores]), k, Ragged.from_lists([hidden]))
    assert ranking.items[0].tolist() == best + [NO_ITEM] * (k - len(best))


@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(0, 3)))
def test_the_fast_orders_equal_numpys(numbers):
    for values in (np.array(numbers, np.int64), np.array(numbers, np.int64) % 5):
        assert arrays.stable_order(values).tolist() == np.argsort(values, kind="stable").tolist()
        assert arrays.sort_unique(values).tolist() == np.unique(values).tolist()


@given(st.lists(st.text("abc", max_size=3)), st.booleans())
def test_numbering_ids_is_exact_even_if_hashes_collide(texts, colliding):
    ids = pl.Series(texts, dtype=pl.String)
    with pytest.MonkeyPatch.context() as patch:
        if colliding:
            patch.setattr(pl.Series, "hash", lambda series: series.str.len_bytes())
            patch.setattr(hashing, "hash_ids", lambda series: series.str.len_bytes().to_numpy())
        distinct, indices = hashing.factorize(ids)
        expected = sorted(set(texts), key=lambda text: (hashing.hash_ids(pl.Series([text]))[0], text))
    assert distinct.to_list() == expected
    assert distinct.gather(indices).to_list() == texts


@given(st.lists(st.tuples(*[st.sampled_from([0, 1, 2**40])] * 3), min_size=1))
def test_row_groups_number_distinct_rows_in_order_however_large_their_values(rows):
    distinct = sorted(set(rows))
    assert arrays.row_groups(np.array(rows)).tolist() == [distinct.index(row) for row in rows]


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3), st.integers(0, 3)), min_size=1, unique=True))
def test_ranks_in_groups_count_the_smaller_rows_of_the_same_group(rows):
    expected = [len([other for other in rows if other[0] == row[0] and other < row]) for row in rows]
    assert arrays.ranks_in_groups(*np.array(rows).T).tolist() == expected


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.00004, "0 seconds"), (0.25, "0.25 seconds"), (12.3, "12 seconds"), (90, "1.5 minutes"), (7200, "2 hours")],
)
def test_a_duration_has_two_digits(seconds, text):
    assert format_duration(seconds) == text
