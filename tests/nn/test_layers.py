import pytest
import torch

from recsmith.core.arrays import Ragged
from recsmith.nn.hardware import seeded
from recsmith.nn.layers import Dropout, LinearPlusMLP, Transformer, TransformerBlock
from recsmith.nn.packing import pack, to_additive_mask
from tests.helpers import CPU


@pytest.fixture(autouse=True)
def _seed():
    with seeded(0, CPU):
        yield


def test_dropout_keeps_the_mean_and_is_off_in_evaluation():
    dropout = Dropout(0.25)
    ones = torch.ones(100_001, 8)  # a column for each byte of a random word
    dropped = dropout(ones)
    assert (dropped == 0).float().mean(dim=0).tolist() == pytest.approx([0.25] * 8, abs=0.01)
    assert dropped.mean().item() == pytest.approx(1, abs=0.01)
    assert dropout.eval()(ones) is ones


def test_a_linear_map_plus_an_mlp_starts_as_the_linear_map():
    initial_map = torch.randn(3, 5)
    inputs = torch.randn(7, 5)
    torch.testing.assert_close(LinearPlusMLP(initial_map, hidden=4)(inputs), inputs @ initial_map.T)


def test_a_block_equals_one_made_with_torchs_own_attention():
    block = TransformerBlock(dim=8, heads=2, dropout=0.0)
    attention = torch.nn.MultiheadAttention(8, 2, batch_first=True)
    attention.in_proj_weight = block.query_key_value.weight
    attention.in_proj_bias = block.query_key_value.bias
    attention.out_proj = block.merge
    inputs = torch.randn(3, 5, 8)
    causal = torch.ones(5, 5, dtype=torch.bool).tril()

    normed = block.attention_norm(inputs)
    attended, _ = attention(normed, normed, normed, attn_mask=~causal)
    expected = inputs + attended
    expected = expected + block.mlp(block.mlp_norm(expected))
    torch.testing.assert_close(block(inputs, to_additive_mask(causal, torch.float32)), expected)


@pytest.mark.parametrize(("layers", "heads", "causal"), [(1, 1, True), (1, 4, True), (3, 2, True), (2, 2, False)])
@torch.no_grad()
def test_attending_from_the_last_event_alone_gives_the_same_state(layers, heads, causal):
    torch.manual_seed(0)
    encoder = Transformer(16, layers, heads, dropout=0.5, max_length=9, causal=causal).eval()
    for weight in encoder.parameters():
        weight.add_(0.3 * torch.randn_like(weight))
    packed = pack(Ragged.from_lists([0] * (1 + number % 9) for number in range(40)), torch.device("cpu"))
    inputs = torch.randn(*packed.items.shape, 16)
    expected = encoder(inputs, packed)[packed.ends]
    torch.testing.assert_close(encoder.encode_last(inputs, packed), expected, atol=1e-4, rtol=0)


@torch.no_grad()
def test_a_subclass_with_its_own_forward_pass_keeps_it():
    class Silent(Transformer):
        def forward(self, inputs, packed):
            return 0 * super().forward(inputs, packed)

    packed = pack(Ragged.from_lists([[0, 0]] * 40), torch.device("cpu"))
    assert not Silent(8, 1, 1, 0, 9).eval().encode_last(torch.randn(*packed.items.shape, 8), packed).any()
