"""The adapters' forward pass against peft's own."""

import pytest
import torch

from recsmith.nn.lora import add_lora
from tests.nn.checkpoints import make_model


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_the_states_and_gradients_equal_pefts_own(kind):
    decoder = make_model(kind, num_hidden_layers=1)
    add_lora(decoder, rank=4, alpha=12, dropout=0.3)
    adapters = [weight for weight in decoder.parameters() if weight.requires_grad]
    for weight in adapters:
        torch.nn.init.normal_(weight, std=0.1)
    inputs = torch.randn(2, 5, 32, requires_grad=True)

    def run():
        torch.manual_seed(0)
        states = decoder.train()(inputs_embeds=inputs, use_cache=False).last_hidden_state
        return states, torch.autograd.grad(states.sin().sum(), [inputs, *adapters])

    ours = run()
    assert [vars(module).pop("forward") for module in decoder.modules() if "forward" in vars(module)]
    torch.testing.assert_close(ours, run(), atol=1e-4, rtol=1e-4)
