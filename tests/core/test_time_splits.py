"""Splits by time and in stages."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from safetensors.torch import load_file

import recsmith
from recsmith import InputError
from recsmith.core.splitting import Splitting
from recsmith.data.filters import build_dataset
from tests.helpers import Zoo, tiny, tiny_flags

DAY = 86_400
NEW_YEAR = 1_704_067_200


def build_timed(events, **splitting):
    frame = pl.DataFrame(events, schema=["user", "item", "time"], orient="row")
    return replace(build_dataset(frame, "test"), splitting=Splitting.checked(splitting, "test"))


@given(
    st.lists(st.tuples(st.sampled_from("uvw"), st.sampled_from("abcde"), st.integers(0, 8)), min_size=15, unique=True)
)
def test_windows_equal_a_plain_reference(events):
    ordered = sorted(events, key=lambda event: event[2])
    expected = []
    for start, end in ((3, 6), (6, 9)):
        before = {user: [item for who, item, time in ordered if who == user and time < start] for user in "uvw"}
        inside = {
            user: sorted({item for who, item, time in ordered if who == user and start <= time < end}) for user in "uvw"
        }
        expected.append({user: (before[user], inside[user]) for user in "uvw" if before[user] and inside[user]})
    assume(all(expected))
    dataset = build_timed(events, split="time", cutoffs="3,6")
    (split,) = dataset.splits()
    ids = dataset.catalogue.ids
    for part, wanted in zip((split.validation, split.test), expected, strict=True):
        rows = zip(part.users, part.queries.histories.tolist(), part.targets.tolist(), strict=True)
        assert {user: (ids[history].to_list(), sorted(ids[targets])) for user, history, targets in rows} == wanted
    assert sorted(ids[split.train.values]) == sorted(item for _, item, time in events if time < 3)
    newcomers = {user for user, _, _ in events} - {user for user, _, time in events if time < 6}
    assert dataset.summary()["window"]["test_users_without_history"] == len(newcomers)
    names = ["train", "validation", "test"]
    assert dataset.to_frame()["split"].to_list() == [names[time // 3] for time in dataset.times]


@pytest.mark.parametrize("unit", [1, 10**3, 10**6, 10**9])
def test_dates_shares_and_the_default_give_forges_stages_in_any_unit(unit):
    times = (NEW_YEAR + np.arange(11 * 24) * 3_600) * unit
    midnights = times[::24]
    expected = [
        ("S1", midnights[3], midnights[4]),
        ("S2", midnights[6], midnights[7]),
        ("S3", midnights[9], midnights[10]),
    ]
    for options in ({}, {"cutoffs": "2024-01-05,2024-01-08T01:00+01:00,2024-01-11", "window": "1d"}):
        cuts = Splitting(split="stages", **options).cuts(times)
        assert [(cut.name, cut.validation, cut.test) for cut in cuts] == expected
        assert [int(((times >= cut.test) & (times < cut.end)).sum()) for cut in cuts] == [24, 24, 24]
    (cut,) = Splitting(split="time", cutoffs=(0.5, "75%")).cuts(times)
    assert (cut.validation, cut.test) == (times[132], times[198])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cutoffs": "0.8,0.9"}, "go with `split='time'`"),
        ({"split": "time", "cutoffs": "0.8"}, "two cutoffs"),
        ({"split": "time", "cutoffs": "0.9,0.8"}, "after the one before"),
        ({"split": "time", "cutoffs": "01/02/2024,0.9"}, "2024-03-31"),
        ({"split": "time", "cutoffs": "2024-01-02,2030-01-01"}, "no events after"),
        ({"split": "time", "window": "1d"}, "goes with `split='stages'`"),
        ({"split": "stages", "window": "a week"}, "12h"),
        ({"split": "stages", "cutoffs": "0.5", "window": "1s"}, "validation window of the S1"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        build_timed([("u", f"i{day}", NEW_YEAR + day * DAY) for day in range(11)], **options).splits()


@pytest.fixture(scope="module")
def timed_shop(shop):
    """Every user's events are spread over the whole period. The first ten items are only sold late in it."""
    histories = shop.histories
    times = (1000 * (histories.positions + np.random.default_rng(0).random(len(histories.values)))).astype(int)
    times = times // np.repeat(histories.lengths, histories.lengths)
    events = zip(shop.users[histories.rows], shop.catalogue.ids[histories.values], times.tolist(), strict=True)
    late = set(shop.catalogue.ids[:10])
    return build_timed([event for event in events if event[1] not in late or event[2] > 850], split="stages")


def read_weights(model, folder):
    """Save a model and read back its tensors, less those that come from the data and not from training."""
    model.save(folder)
    tensors = load_file(folder / "weights.safetensors")
    from_data = ("counts", "features", "table", "priors")
    return {name: value for name, value in tensors.items() if name.split(".")[0] not in from_data}


@pytest.mark.parametrize("kind", ["sasrec", "generator", "generator-lm", "teacher", "slmrec"])
def test_a_stage_starts_from_the_weights_of_the_one_before(timed_shop, tmp_path, kind):
    first, second, _ = timed_shop.splits()
    earlier = Zoo(first, max_epochs=2)[kind]
    again = tiny(kind, max_epochs=1, learning_rate=1e-9)
    later = Zoo(second, max_epochs=1).fit(again, start=earlier)
    torch.testing.assert_close(
        read_weights(later, tmp_path / "later"), read_weights(earlier, tmp_path / "earlier"), atol=1e-4, rtol=0
    )
    with pytest.raises(InputError, match="held-out here"):
        Zoo(first, max_epochs=1).fit(tiny(kind), start=later)


def test_stages_from_the_command_line(cli, timed_shop, tmp_path):
    log = tmp_path / "log.csv"
    out = tmp_path / "run"
    timed_shop.to_frame().drop("split").with_columns(timestamp=timed_shop.times).write_csv(log)
    command = ["run", log, "--split", "stages", "--models", "popularity,sasrec", "--out", out, *tiny_flags()]
    result = cli(*command, "--json").json
    assert [row["split"] for row in result["results"][::6]] == ["S1", "S2", "S3"]
    last = result["runs"][-1]
    popularity = next(row for row in last["results"] if row["protocol"] == "full")
    assert popularity["new_items"]["metrics"]["HR@10"] == 0 < popularity["metrics"]["HR@10"]
    assert last["data"]["window"]["test_targets"] > last["data"]["test_users"]
    shown = cli(*command)
    assert all(words in shown.out for words in ("stage S3", "New items alone"))
    assert shown.err.count("sasrec (already trained)") == 3
    bands = recsmith.compare(out / "S3")["slices"]["item_popularity"]
    assert sum(band["queries"] for band in bands) == popularity["queries"]
    cli("compare", out).refuses("different splits")
    cli("data", tmp_path / "log.csv", "--split", "time", "--time-column", "none").refuses("--time-column")
