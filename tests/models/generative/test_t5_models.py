"""`p5` and `tiger`: what makes each of them that model."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

import recsmith
from recsmith.core.pairs import Pairs
from recsmith.core.spectral import embed_pairs
from tests.helpers import dataset_of, queries_of, random_log, tiny

T5 = "google-t5/t5-small"
BARELY_TRAINED = {"max_epochs": 1, "learning_rate": 1e-12, "validation_users": 5}


def test_p5_starts_as_the_pretrained_t5_that_reads_the_history_as_text():
    split = random_log(users=12, items=30, length=6).leave_one_out()
    model = tiny("p5", backbone=T5, layers=2, **BARELY_TRAINED).fit(split, "full")
    codes = model.semantic_ids.codes
    tokenizer = transformers.AutoTokenizer.from_pretrained(T5)
    t5 = transformers.T5Model.from_pretrained(T5, num_layers=2, num_decoder_layers=2).eval()

    history = [3, 17, 5]
    text = "Next item after: " + " ".join(str(code + 1) for code in codes[history].flatten())
    prompt = t5.shared(tokenizer(text, add_special_tokens=False, return_tensors="pt").input_ids)
    numbers = t5.shared(torch.tensor([tokenizer.convert_tokens_to_ids(f"▁{n}") for n in range(1, codes.max() + 2)]))
    network = model.network
    expected = []
    with torch.no_grad():
        for first, second in codes:
            answer = torch.cat([network.embed_start(1), numbers[None, None, first]], dim=1)
            states = t5(inputs_embeds=prompt, decoder_inputs_embeds=answer).last_hidden_state[0]
            logits = states @ numbers.T * network.logit_scale / network.input_scale
            of_first = logits[0, first] - logits[0, np.unique(codes[:, 0])].logsumexp(0)
            of_second = logits[1, second] - logits[1, codes[codes[:, 0] == first, 1]].logsumexp(0)
            expected.append(of_first + of_second)
    np.testing.assert_allclose(model.score(queries_of(history))[0], expected, atol=2e-3)


@pytest.mark.parametrize(("numbering", "shares_pieces"), [("co-occurrence", True), ("random", False)])
def test_p5_numbers_items_by_training_events_or_by_chance(numbering, shares_pieces):
    random = np.random.default_rng(0)
    aisles = {user: user % 6 * 6 + random.permutation(6) for user in range(120)}
    split = dataset_of(aisles).leave_one_out()
    table = tiny("p5", numbering=numbering, **BARELY_TRAINED).fit(split, "full").semantic_ids
    aisle = table.ids.cast(int).to_numpy() // 6
    same_piece = table.codes[:, None, 0] == table.codes[None, :, 0]
    agreement = same_piece[(aisle[:, None] == aisle) & ~np.eye(36, dtype=bool)].mean()
    assert (agreement > 0.7) if shares_pieces else (agreement < 0.35)
    assert len(np.unique(table.codes, axis=0)) == 36


def test_p5_refuses_a_decoder_and_ignores_given_sids(split, tmp_path):
    transformers.LlamaConfig().save_pretrained(tmp_path)
    with pytest.raises(recsmith.InputError, match="llama model, not a T5"):
        tiny("p5", backbone=str(tmp_path)).fit(split)
    table = recsmith.build_sids((split.catalogue.ids, split.catalogue.vectors), levels="3x6").table
    coded = split.with_catalogue(split.catalogue.with_sids(table))
    assert len(tiny("p5", **BARELY_TRAINED).fit(coded, "full").semantic_ids.levels) == 2


def test_tigers_sids_follow_from_the_content_and_not_from_behaviour(shop, split):
    def build(split):
        return tiny("tiger", **BARELY_TRAINED).fit(split, "full").semantic_ids.codes

    shuffled = recsmith.Ragged(np.random.default_rng(0).permutation(shop.histories.values), shop.histories.offsets)
    np.testing.assert_array_equal(build(split), build(replace(shop, histories=shuffled).leave_one_out()))
    other_content = split.with_catalogue(split.catalogue.with_vectors(split.catalogue.vectors[::-1]))
    assert (build(split) != build(other_content)).any()
    with pytest.raises(recsmith.InputError, match="needs item text, vectors or SIDs"):
        tiny("tiger").fit(random_log(20, 20, 5).leave_one_out())


def test_an_items_tokens_share_the_word_embedding_of_its_distance_from_the_end(split):
    network = tiny("tiger", max_epochs=1, validation_users=5).fit(split, "full").network
    items = torch.tensor([[4, 9, 2], [7, 0, 0]])
    is_item = torch.tensor([[True, True, True], [True, False, False]])
    added = (network.embed_history(items, is_item) - network.embed_items(items)) / network.input_scale
    assert network.word_embeddings[:3].abs().min(dim=1).values.all()
    for row, column, distance in [(0, 0, 2), (0, 1, 1), (0, 2, 0), (1, 0, 0)]:
        torch.testing.assert_close(added[row, column], network.word_embeddings[distance].expand_as(added[0, 0]))


def test_the_spectral_embedding_converges_to_the_dense_eigenvectors():
    random = np.random.default_rng(0)
    first = random.integers(40, size=600)
    pairs = Pairs.of(first, (first + random.integers(1, 6, size=600)) % 40).both_ways()
    counts = np.zeros((41, 41))
    counts[pairs.first, pairs.second] = pairs.counts
    scaling = (counts.sum(axis=1) + counts.sum(axis=1).mean()) ** -0.5
    values, vectors = np.linalg.eigh(counts * scaling * scaling[:, None])
    expected = vectors[:40, -5:] * values[-5:]
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    found = embed_pairs(pairs, 41, 5, seed=0, iterations=200)
    np.testing.assert_allclose(found[:40] @ found[:40].T, expected @ expected.T, atol=1e-4)
    assert not found[40].any()
