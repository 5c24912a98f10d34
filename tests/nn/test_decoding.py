"""Rows of several sequences against each sequence alone, in the decoder's own forward pass."""

from dataclasses import replace
from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from recsmith.nn import decoding
from recsmith.nn.decoding import PACKED_TYPES, DecoderRows, IncrementalDecoder, can_pack, decode, find_layers
from tests.nn.checkpoints import make_model

FOREST = [None, 0, 1, None, 3, 1, 5, 2, 4, 7]
"""Each token's parent. Paths branch, and lie between each other."""


def lay_out(*forests):
    """Return a row for each forest, and for each of their slots the columns of its path from the root."""
    length = len(forests[0])
    paths = []
    for forest in forests:
        own = []
        for column, parent in enumerate(forest):
            own.append([column] if parent is None else [*own[parent], column])
        paths += own
    can_attend = torch.tensor([[column in path for column in range(length)] for path in paths])
    positions = torch.tensor([len(path) - 1 for path in paths]).view(-1, length)
    inputs = torch.randn(len(forests), length, 32, generator=torch.Generator().manual_seed(0))
    return DecoderRows(inputs, can_attend.view(-1, 1, length, length), positions, torch.arange(len(paths))), paths


def decode_alone(decoder, rows, paths):
    length = rows.inputs.shape[1]
    sequences = [rows.inputs[slot // length, paths[slot]] for slot in rows.answer_slots.tolist()]
    return torch.stack([decoder(inputs_embeds=each[None], use_cache=False)[0][0, -1] for each in sequences])


def decode_in_two_steps(decoder, rows, cut):
    steps = IncrementalDecoder(decoder, int(rows.positions.max()) + 1)
    parts = []
    for part in (slice(0, cut), slice(cut, rows.inputs.shape[1])):
        mask = rows.can_attend[:, 0, part, : part.stop]
        slots = torch.arange(part.stop - part.start)
        parts.append(steps.extend(rows.inputs[:, part], mask, rows.positions[:, part], slots))
    return torch.cat(parts)


@pytest.mark.parametrize("kind", PACKED_TYPES)
@torch.no_grad()
def test_each_packed_architecture_obeys_the_mask_and_the_positions(kind, monkeypatch):
    decoder = make_model(kind, num_hidden_layers=2)
    rows, paths = lay_out(FOREST)
    monkeypatch.setattr(decoding, "_decode_unpacked", None)
    alone = decode_alone(decoder, rows, paths)
    torch.testing.assert_close(decode(decoder, rows)[:, 0], alone, atol=1e-4, rtol=0)
    torch.testing.assert_close(decode_in_two_steps(decoder, rows, 4), alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", PACKED_TYPES)
@torch.no_grad()
def test_a_few_answers_are_the_same_though_the_last_mlp_skips_the_other_tokens(kind):
    decoder = make_model(kind, num_hidden_layers=2)
    rows, _ = lay_out(FOREST, FOREST)
    few = replace(rows, answer_slots=torch.tensor([19, 3, 8]))
    layers = list(find_layers(decoder))
    expected = decode(decoder, rows, layers)[few.answer_slots]
    torch.testing.assert_close(decode(decoder, few, layers), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("window", [2, 4, 5])
@torch.no_grad()
def test_a_sliding_window_holds_and_packing_goes_on_up_to_it(window):
    decoder = make_model("mistral", num_hidden_layers=2, sliding_window=window)
    rows, paths = lay_out(FOREST)
    assert can_pack(decoder.config, max(map(len, paths))) == (window == 5)
    alone = decode_alone(decoder, rows, paths)
    torch.testing.assert_close(decode(decoder, rows)[:, 0], alone, atol=1e-4, rtol=0)
    torch.testing.assert_close(decode_in_two_steps(decoder, rows, 4), alone, atol=1e-4, rtol=0)


@cache
def make_llama():
    return make_model("llama", num_hidden_layers=2)


FORESTS = st.tuples(*(st.sampled_from([None, *range(column)]) for column in range(7)))


@settings(max_examples=25)
@given(st.lists(FORESTS, min_size=2, max_size=2), st.lists(st.integers(0, 13), unique=True), st.integers(1, 30))
def test_unpacked_rows_give_the_states_and_gradients_of_packed_ones(forests, slots, tokens_at_once):
    decoder = make_llama()
    whole, _ = lay_out(*forests)
    inputs = whole.inputs.requires_grad_()
    rows = DecoderRows(inputs, whole.can_attend, whole.positions, torch.tensor(slots, dtype=torch.long))

    def run():
        states = decode(decoder, rows, [find_layers(decoder)[0]])
        return states, torch.autograd.grad(states.sin().sum(), inputs)

    packed = run()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "PACKED_TYPES", ())
        patch.setattr(decoding, "_TOKENS_AT_ONCE", tokens_at_once)
        torch.testing.assert_close(run(), packed, atol=1e-3, rtol=1e-4)
