"""A dot-product model as a torch module over padded histories, in operations that ONNX has.

Every term of a model's score outside the history is a dot product, so the terms are laid side by side: the hidden
state, the content match, what is added to an item whatever the history, and popularity for an empty history.
"""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from recsmith.core.arrays import NO_ITEM, Floats, Ragged
from recsmith.core.split import Queries
from recsmith.models.dense import MATCH_RECENCY, DenseNetwork
from recsmith.models.language.network import LanguageNetwork
from recsmith.models.neural import NeuralModel
from recsmith.models.sequential.base import SequentialNetwork
from recsmith.models.sequential.bert4rec import MaskedNetwork
from recsmith.models.sequential.gru4rec import GRUEncoder
from recsmith.nn.packing import Packed, to_additive_mask


def embed_items(model: NeuralModel[DenseNetwork]) -> Floats:
    """Return the vector of each item that the output of `QueryEncoder` is multiplied by."""
    network = model.network
    nobody = Queries(Ragged.from_lists([[]]))
    offsets = model.score_priors(nobody)[0]
    terms = [network.catalogue_vectors().numpy()]
    if network.content is not None:
        offsets = offsets + (network.new_item_bias or 0.0) * (network.counts == 0).numpy()
        if network.has_content_match:
            terms.append(network.content.detach().numpy())
    return np.column_stack([*terms, offsets, model.score(nobody)[0]]).astype(np.float32)


class QueryEncoder(nn.Module):
    """Turns histories of shape (batch, length), padded on the left with -1, into a query vector each."""

    vectors: Tensor

    def __init__(self, model: NeuralModel[DenseNetwork]) -> None:
        super().__init__()
        self.network = model.network
        self.max_length: int = model.settings.max_length
        self.match_weight = float(self.network.match_weight) if self.network.has_content_match else 0.0
        self.register_buffer("vectors", self.network.catalogue_vectors())

    def forward(self, history: Tensor) -> Tensor:
        # Two more columns of padding mean that no length is 0 or 1, which the tracer would treat as special.
        padded = functional.pad(history, (2, 0), value=NO_ITEM)
        ages = torch.arange(torch.sym_min(padded.shape[1], max(self.max_length, 2))).flip(0)
        recent = padded.index_select(1, padded.shape[1] - 1 - ages)
        is_event = (recent != NO_ITEM) & (ages < self.max_length)
        items = recent.clamp(min=0)
        terms = [self._encode(items, is_event)]
        if self.match_weight:
            weights = is_event * MATCH_RECENCY ** ages.float()
            content = (weights[:, :, None] * functional.embedding(items, cast(Tensor, self.network.content))).sum(dim=1)
            terms.append(self.match_weight * functional.normalize(content, dim=1))
        has_history = is_event[:, -1, None].float()
        return torch.cat([*(term * has_history for term in terms), has_history, 1 - has_history], dim=1)

    def _encode(self, items: Tensor, is_event: Tensor) -> Tensor:
        network = self.network
        if isinstance(network, LanguageNetwork):
            return _run_decoder(network, items, is_event)
        assert isinstance(network, SequentialNetwork)
        inputs = network.input_norm(functional.embedding(items, self.vectors))
        if isinstance(network.encoder, GRUEncoder):
            return _run_gru(network.encoder, inputs, is_event, self.max_length)
        positions = (is_event.long().cumsum(dim=1) - 1).clamp(min=0)
        if isinstance(network, MaskedNetwork):
            mask = network.mask_token + network.previous_weight * inputs[:, -1, None]
            inputs = torch.cat([inputs, mask], dim=1)
            items = functional.pad(items, (0, 1))
            positions = torch.arange(items.shape[1]).flip(0).expand(items.shape[0], -1)
            is_event = functional.pad(is_event.long(), (0, 1), value=1).bool() & (positions < self.max_length)
            positions = positions * is_event
        return _run_encoder(network.encoder, inputs, items, is_event, positions)


def _run_encoder(encoder: nn.Module, inputs: Tensor, items: Tensor, is_event: Tensor, positions: Tensor) -> Tensor:
    """Give each history a row of its own, with every slot as an event, and keep the state of each row's last."""
    rows, length = items.shape
    row_numbers = torch.arange(rows)
    packed = Packed(
        items=items,
        segments=torch.where(is_event, row_numbers[:, None], -1),
        positions=positions,
        slots=torch.arange(rows * length),
        ends=(row_numbers + 1) * length - 1,
    )
    return encoder(inputs, packed)[packed.ends]


def _run_gru(encoder: GRUEncoder, inputs: Tensor, is_event: Tensor, steps: int) -> Tensor:
    """Unroll the recurrence over a fixed number of steps. A state stays at zero through the padding."""
    last_steps = torch.arange(steps) + inputs.shape[1]
    states = functional.pad(inputs, (0, 0, steps, 0)).index_select(1, last_steps)
    is_step = functional.pad(is_event.float(), (steps, 0)).index_select(1, last_steps)[:, :, None]
    for layer in encoder.layers:
        input_weight, hidden_weight, input_bias, hidden_bias = layer.parameters()
        from_inputs = functional.linear(states, input_weight, input_bias)
        hidden = torch.zeros_like(states[:, 0])
        outputs = []
        for step in range(steps):
            input_gates, input_candidate = from_inputs[:, step].split(2 * hidden.shape[1], dim=1)
            gates, candidate = functional.linear(hidden, hidden_weight, hidden_bias).split(2 * hidden.shape[1], dim=1)
            reset, update = (input_gates + gates).sigmoid().chunk(2, dim=1)
            hidden = is_step[:, step] * torch.lerp((input_candidate + reset * candidate).tanh(), hidden, update)
            outputs.append(hidden)
        states = states + torch.stack(outputs, dim=1)
    return encoder.norm(states[:, -1])


def _run_decoder(network: LanguageNetwork, items: Tensor, is_event: Tensor) -> Tensor:
    """Run the instruction, the history and the response as one row, in which padding is hidden and has no position."""
    rows = items.shape[0]
    lifted = network.lift(functional.embedding(items, network.features))
    inputs = torch.cat([network.instruction.expand(rows, -1, -1), lifted, network.response.expand(rows, -1, -1)], dim=1)
    is_token = functional.pad(is_event.long(), (len(network.instruction), len(network.response)), value=1)
    columns = torch.arange(inputs.shape[1])
    can_attend = ((columns[:, None] > columns) & is_token[:, None].bool()) | (columns[:, None] == columns)
    output = network.decoder(
        inputs_embeds=inputs,
        attention_mask=to_additive_mask(can_attend[:, None], torch.float32),
        position_ids=(is_token.cumsum(dim=1) - 1).clamp(min=0),
        use_cache=False,
    )
    return network.lower(output.last_hidden_state[:, -1])
