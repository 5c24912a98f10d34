"""The generator: its beam search, its scores and its SIDs."""

import copy

import numpy as np
import polars as pl
import pytest
import torch

import recsmith
from recsmith.models.generative import beam_widths, network
from recsmith.models.generative.generator import encode_queries
from recsmith.models.generative.history_bias import SeenItems
from recsmith.nn.packing import pack
from recsmith.nn.sparse_ops import paired_products, picked_log_softmax
from tests.helpers import CPU, Scorer, queries_of, tiny


def test_the_likelihoods_of_all_valid_sids_add_up_to_one(zoo, split):
    scores = zoo["generator"].score(split.test.queries.take(slice(20)))
    np.testing.assert_allclose(np.exp(scores).sum(axis=1), 1, atol=1e-4)


def test_both_ways_to_score_a_level_with_gradients_agree_with_the_compiled_one(zoo, split, monkeypatch):
    model = zoo["generator"]
    queries = split.test.queries.take(slice(20))
    compiled = model.score(queries)
    states, seen = encode_queries(model, queries)
    items = torch.arange(len(split.catalogue)).expand(20, -1)
    for cost in (0, 10**9):
        monkeypatch.setattr(network, "_GATHER_COST", cost)
        likelihoods = model.network.log_likelihood(states, seen, items)
        np.testing.assert_allclose(likelihoods.detach(), compiled, atol=1e-4)


@pytest.mark.parametrize("kind", ["generator", "generator-codes"])
def test_the_vectors_of_a_large_level_are_computed_as_needed_and_give_the_same_scores(zoo, split, monkeypatch, kind):
    queries = split.test.queries.take(slice(20))
    expected = zoo[kind].score(queries)
    model = copy.deepcopy(zoo[kind])
    monkeypatch.setattr(network, "_NODES_AT_ONCE", 7)
    for most_cached in (10**9, 0):
        monkeypatch.setattr(network, "_MOST_CACHED_VALUES", most_cached)
        model.network.eval()
        np.testing.assert_allclose(model.score(queries), expected, atol=1e-4)
        assert ("level 1" in model.network._cache) == bool(most_cached)


def test_a_beam_as_wide_as_the_catalogue_equals_exhaustive_scoring(zoo, split):
    result = recsmith.evaluate(zoo["generator"], split, "forge")
    scores = zoo["generator"].score(split.test.queries)
    own = np.take_along_axis(scores, split.test.targets.values[:, None], axis=1)
    assert result.beam_width == 1000
    assert ((scores > own + 1e-4).sum(axis=1) <= result.ranks.better).all()
    assert (result.ranks.better <= (scores > own - 1e-4).sum(axis=1) - 1).all()


def test_a_narrow_beam_still_fills_its_list_past_a_masked_history(zoo, split):
    model = zoo.fit(tiny("generator", beam_width=1, max_epochs=1, levels="4,8"))
    ranking = model.recommend(split.test.queries, 10)
    for items, history in zip(ranking.items.tolist(), split.test.queries.histories.tolist(), strict=True):
        assert len(set(items) - set(history) - {-1}) == 10
    assert model.semantic_ids.levels[:2] == (4, 8)
    assert recsmith.evaluate(model, split, "full").counts["targets_outside_beam"] > 0


def with_table(split, codes):
    codes = np.array(codes)
    table = recsmith.SemanticIds(split.catalogue.ids, codes, tuple((codes.max(axis=0) + 1).tolist()))
    return split.with_catalogue(split.catalogue.with_sids(table))


def test_items_that_share_a_sid_tie_even_across_the_edge_of_the_beam(zoo, split):
    given = with_table(split, [[item % 4, item % 3] for item in range(len(split.catalogue))])
    model = tiny("generator", beam_width=1, max_epochs=1).fit(given, base=zoo["sasrec"])
    model.settings = model.settings.model_copy(update={"beam_widths": (4, 1)})  # every first code is tried
    scorer = Scorer(split.catalogue, lambda history: model.score(queries_of(history))[0].round(4))
    exact = recsmith.evaluate(scorer, given, "full", users=60).metrics
    found = recsmith.evaluate(model, given, "full", users=60).metrics
    assert 0 < exact["HR@10"] < 1
    for name in ("HR@5", "HR@10", "NDCG@10"):
        assert found[name] == pytest.approx(exact[name])


def test_a_narrow_first_level_grows_just_enough_to_fill_the_list_and_says_so_once(zoo, split, monkeypatch):
    given = with_table(split, [divmod(item, 5) for item in range(len(split.catalogue))])
    warnings = []
    model = tiny("generator", beam_widths="2,4", max_epochs=1).fit(given, base=zoo["sasrec"])
    model._has_remarked_on_widths = False  # validation has asked for lists
    monkeypatch.setattr(beam_widths.logger, "warning", lambda text, *values: warnings.append(text % values))
    queries = split.test.queries.take(slice(20))
    assert (model.recommend(queries, 10, keep_seen=True).items >= 0).all()
    assert warnings == []
    for keep_seen in (True, False):
        ranking = model.recommend(queries, 30, keep_seen=keep_seen)
        assert {len(set(row) - {-1}) for row in ranking.items.tolist()} == {30}
    # Six first codes hold 30 items, unless the last and smaller one is among them.
    assert warnings == ["beam_widths left fewer than 30 items, so the beam grew to 7,30. See fixed_widths."]


def test_a_beam_of_fixed_widths_that_is_too_narrow_at_first_warns_once(zoo, split, monkeypatch):
    given = with_table(split, [divmod(item, 5) for item in range(len(split.catalogue))])
    warnings = []
    model = tiny("generator", beam_widths="2,4", fixed_widths=True, max_epochs=1).fit(given, base=zoo["sasrec"])
    monkeypatch.setattr(beam_widths.logger, "warning", lambda text, *values: warnings.append(text % values))
    queries = split.test.queries.take(slice(5))
    assert (model.recommend(queries, 6, keep_seen=True).items >= 0).all()
    assert warnings == []
    for _ in range(2):
        assert (model.recommend(queries, 30, keep_seen=True).items >= 0).sum(axis=1).max() == 10
    assert ["fewer than 30 items" in text for text in warnings] == [True]


@pytest.mark.parametrize("policy", ["knn:2", "i2i:2", "random:2", None])
def test_its_own_sids_follow_the_policy(zoo, policy):
    table = zoo.fit(tiny("generator", levels="1,80", collisions=policy, max_epochs=1)).semantic_ids
    assert (table.levels, table.has_suffix) == ((1, 80), False)
    assert (recsmith.inspect_sids(table)["largest_group"] == 2) == (policy is not None)


def test_settings_that_shape_its_own_sids_are_refused_beside_given_ones(split):
    given = with_table(split, [divmod(item, 5) for item in range(len(split.catalogue))])
    for settings in ({"levels": "2x4"}, {"collisions": "knn:2"}):
        with pytest.raises(recsmith.InputError, match="`sids=` gives it some"):
            tiny("generator", item_features=False, **settings).fit(given)


def test_paired_products_and_their_gradients_equal_plain_ones():
    generator = torch.Generator().manual_seed(0)
    left = torch.randn(7, 5, generator=generator, requires_grad=True)
    right = torch.randn(9, 5, generator=generator, requires_grad=True)
    rows = torch.randint(6, (3000,), generator=generator).sort().values  # the last row of each side is never used
    columns = torch.randint(8, (3000,), generator=generator)
    weights = torch.randn(3000, generator=generator)
    fast = paired_products(left, right, rows, columns)
    plain = (left[rows] * right[columns]).sum(1)
    torch.testing.assert_close(fast, plain)
    fast_gradients = torch.autograd.grad(fast @ weights, [left, right])
    plain_gradients = torch.autograd.grad(plain @ weights, [left, right])
    torch.testing.assert_close(fast_gradients, plain_gradients, atol=1e-3, rtol=0)


def test_a_picked_log_softmax_and_its_gradients_equal_plain_ones():
    generator = torch.Generator().manual_seed(0)
    leaves = [torch.randn(shape, generator=generator, requires_grad=True) for shape in [(7, 5), (9, 5), (3,)]]
    left, right, biases = leaves
    bias_cells = torch.tensor([0, 17, 40])
    cells = torch.randint(54, (90,), generator=generator)  # they repeat, and the last row has none
    weights = torch.randn(90, generator=generator)
    fast = picked_log_softmax(left, right, bias_cells, biases, cells)
    plain = (left @ right.T).flatten().index_add(0, bias_cells, biases).view(7, 9).log_softmax(1).take(cells)
    torch.testing.assert_close(fast, plain)
    gradients = [torch.autograd.grad(each @ weights, leaves) for each in (fast, plain)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)


def test_histories_with_nothing_to_choose_are_left_out_without_changing_the_others(zoo, split):
    model = zoo["generator"]
    queries = split.test.queries.take(slice(60))
    targets = split.test.targets.values[:60, None]
    states, seen = encode_queries(model, queries)
    last = model.network.tree[-1]
    assert 0 < (last.sibling_counts[last.of_item[torch.tensor(targets)]] > 1).sum() < 60
    likelihoods = model.network.log_likelihood(states, seen, torch.tensor(targets))
    np.testing.assert_allclose(likelihoods.detach(), model.score(queries, targets), atol=1e-4)


def test_it_learns_that_users_do_not_repeat_themselves(zoo, split):
    blind = copy.deepcopy(zoo["generator"])
    queries = split.test.queries
    blind.network.history_bias.weights.data.zero_()
    seen = queries.histories.rows, queries.histories.values
    assert np.exp(zoo["generator"].score(queries)[seen]).sum() < 0.5 * np.exp(blind.score(queries)[seen]).sum()


def test_training_and_serving_find_the_same_seen_items():
    histories = queries_of([3, 1, 3, 2], [1]).histories
    packed = pack(histories, CPU)
    served = SeenItems.from_histories(histories, CPU)
    trained = SeenItems.from_batch(packed)
    last = torch.isin(trained.rows, packed.ends)
    assert served.items.tolist() == trained.items[last].tolist() == [1, 2, 3, 1]
    assert served.recency.tolist() == trained.recency[last].tolist() == pytest.approx([0.49, 1, 0.7 + 0.343, 1])


def test_without_item_features_nothing_grows_with_the_catalogue(zoo, split, shop, tmp_path):
    table = zoo["generator"].semantic_ids
    more = pl.concat([table.to_frame(), table.to_frame().with_columns(item_id="copy of " + pl.col("item_id"))])
    larger = recsmith.load(shop.to_frame().drop("split"), sids=more, all_items=True).leave_one_out()
    smaller = split.with_catalogue(split.catalogue.with_sids(table))
    small = tiny("generator", item_features=False, max_epochs=8).fit(smaller)
    large = tiny("generator", item_features=False, max_epochs=1).fit(larger)
    assert len(large.catalogue) == 2 * len(small.catalogue)
    assert small.record.parameters == large.record.parameters
    assert small.record.base_train_seconds == 0
    popular = recsmith.evaluate(zoo["popularity"], split, "full").metrics["HR@10"]
    assert recsmith.evaluate(small, split, "full").metrics["HR@10"] > 1.5 * popular
    small.save(tmp_path / "model")
    found = recsmith.load_model(tmp_path / "model").with_sids(large.semantic_ids).suggest(table.ids[:2], 6)
    assert sum(item.startswith("copy") for item in found.items) >= 3


@pytest.mark.parametrize(("items", "shape"), [(1_000, "3x256"), (12_000, "512,2048,2048"), (10**6, "512,2048,2048")])
def test_a_generator_of_codes_alone_builds_fine_sids_under_a_coarser_first_level(items, shape):
    assert recsmith.GeneratorCodes()._choose_levels(items) == shape
