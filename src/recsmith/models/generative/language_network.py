"""The networks of `generator-lm`, `tiger` and `p5`: a decoder or a T5 whose tokens are the codes of SIDs.

An item is one token for each level of its SID. The *prompt* is a history's tokens, and the *answer* is the next item's.
Input and output embeddings are tied: the same vector reads a code and predicts it.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from recsmith.models.generative.query_encoder import QueryEncoder
from recsmith.models.generative.sid_network import PREFIXES_AT_ONCE, QUERIES_AT_ONCE, SidNetwork
from recsmith.nn.decoding import DecoderRows, decode
from recsmith.nn.layers import Dropout
from recsmith.nn.parameters import ParameterRoles
from recsmith.training.batches import Batch
from recsmith.training.settings import TrainingSettings

_INITIAL_STD = 0.05
"""New embeddings are stored at this scale, which suits the learning rate whatever the backbone's own scale is."""
_CALIBRATION_ITEMS = 16
_SEARCH_COST = 8
"""A validation also searches, which makes it about this many times as costly as reading the histories."""


@dataclass(frozen=True, eq=False)
class Prompt:
    """Embedded histories, padded on the right."""

    tokens: Tensor
    """(histories, length, width)"""
    mask: Tensor
    """(histories, length): false for padding."""


class TokenNetwork(SidNetwork, ABC):
    """A language model whose vocabulary is replaced by code embeddings.

    Args:
        backbone: A Hugging Face model with no token embeddings.
        codes: (items, levels): each item's SID.
        levels: How many codes each level has.
        settings: Where the rates of dropout come from: on a history's tokens, and on the states that predict codes.
        search: Whether a prompt may begin with a search query.
    """

    scales: Tensor
    """Two factors: the one for a stored embedding as an input, and the one for the logits."""

    def __init__(
        self, backbone: Any, codes: Tensor, levels: Sequence[int], settings: TrainingSettings, search: bool
    ) -> None:
        super().__init__(codes)
        self.backbone = backbone
        self.dropout = Dropout(settings.input_dropout)
        self.output_dropout = Dropout(settings.output_dropout)
        width = backbone.config.hidden_size
        self.code_embeddings = nn.ParameterList(torch.randn(size, width) * _INITIAL_STD for size in levels)
        self.start = nn.Parameter(torch.randn(width) * _INITIAL_STD)
        self.register_buffer("scales", torch.ones(2))
        self.query = QueryEncoder(width) if search else None
        self.parameter_roles = ParameterRoles(growing=("code_embeddings",))

    @property
    def input_scale(self) -> Tensor:
        return self.scales[0]

    @property
    def logit_scale(self) -> Tensor:
        return self.scales[1]

    @cached_property
    def has_several_sids(self) -> list[Tensor]:
        """For each level, whether more than one SID lies under each of its parents.

        Under any other parent the rest of the SID is certain, so the backbone need not run.
        """
        sid_counts = torch.ones(len(self.tree[-1]), device=self.codes.device)
        from_the_leaves_up = []
        for level in reversed(self.tree):
            sid_counts = sid_counts.new_zeros(level.parent_count).index_add_(0, level.parent, sid_counts)
            from_the_leaves_up.append(sid_counts > 1)
        return from_the_leaves_up[::-1]

    @torch.no_grad()
    def match_scales(self, vocabulary: Tensor, earlier: "TokenNetwork | None") -> None:
        """Scale new tokens to the size of the pretrained `vocabulary`, and the first logits to a spread of about 1.

        In a warm start, the scales are those that the `earlier` network was trained with.
        """
        if earlier is not None:
            self.scales.copy_(earlier.scales)
            return
        self.input_scale.copy_(vocabulary.std() / _INITIAL_STD)
        self.eval()
        sample = self.embed_items(torch.arange(min(len(self.codes), _CALIBRATION_ITEMS)))
        state_norm = self._run_unmasked(sample).norm(dim=-1).mean()
        self.logit_scale.copy_(1 / (_INITIAL_STD * state_norm))

    def embed_codes(self, depth: int, codes: Tensor) -> Tensor:
        """Embed codes of one level, which adds a last dimension of the backbone's width."""
        return functional.embedding(codes, self.code_embeddings[depth]) * self.input_scale

    def embed_items(self, items: Tensor) -> Tensor:
        """Embed the SIDs of items, which adds the dimensions (levels, width)."""
        codes_by_level = self.codes[items].unbind(-1)
        return torch.stack([self.embed_codes(depth, codes) for depth, codes in enumerate(codes_by_level)], dim=-2)

    def embed_history(self, items: Tensor, is_item: Tensor) -> Tensor:
        """Embed padded histories, as (histories, length, levels, width)."""
        return self.embed_items(items)

    def embed_start(self, count: int) -> Tensor:
        """Return the start token as (count, 1, width)."""
        return (self.start * self.input_scale).expand(count, 1, -1)

    def build_prompt(self, items: Tensor, is_item: Tensor, texts: Sequence[str | None] | None) -> Prompt:
        """Embed padded histories of shape (histories, length). In the search task, the query's token comes first."""
        tokens = self.embed_history(items, is_item).flatten(1, 2)
        mask = is_item.repeat_interleave(len(self.tree), dim=1)
        if self.query is None or texts is None:
            return Prompt(self.dropout(tokens), mask)
        query_tokens = (self.start + self.query(texts) * _INITIAL_STD) * self.input_scale
        tokens = torch.cat([query_tokens[:, None], self.dropout(tokens)], dim=1)
        return Prompt(tokens, functional.pad(mask, (1, 0), value=True))

    def predict_codes(self, depth: int, states: Tensor, parents: Tensor) -> Tensor:
        """Compute the log-probability of each code of a level, as (states, codes).

        The softmax of each state runs only over the children of the parent beside it.
        """
        level = self.tree[depth]
        with torch.autocast(states.device.type, enabled=False):
            logits = states.float() @ self.code_embeddings[depth].T * self.logit_scale
        children = level.children(parents)
        is_child = torch.zeros_like(logits, dtype=torch.bool)
        is_child[children.parent_indices, level.code[children.nodes]] = True
        return logits.masked_fill(~is_child, -torch.inf).log_softmax(dim=1)

    def count_queries_at_once(self, beam_width: int) -> int:
        return min(QUERIES_AT_ONCE, PREFIXES_AT_ONCE // self._count_decoded_prefixes(beam_width))

    def _count_decoded_prefixes(self, beam_width: int) -> int:
        """Return the most prefixes that one query decodes at a level. Whole SIDs are never decoded."""
        return min(beam_width, self.tree[-1].parent_count)

    def operations_per_event(self) -> tuple[float, float]:
        weights_per_event = sum(weight.numel() for weight in self.backbone.parameters()) * len(self.tree)
        return 6.0 * weights_per_event, 2.0 * weights_per_event * _SEARCH_COST

    @abstractmethod
    def _run_unmasked(self, tokens: Tensor) -> Tensor:
        """Run the backbone on tokens of shape (rows, length, width) with no mask of ours, and return its states."""

    @abstractmethod
    def _run_teacher_forced(self, prompt: Prompt, answers: Tensor) -> Tensor:
        """Compute the state that predicts each code of an answer, as (histories, levels, width).

        `answers` holds each answer's tokens except the last, which nothing reads.
        """

    def _compute_sampled_loss(self, batch: Batch) -> Tensor:
        """Compute the loss on one random target from each history, with the events before it as the prompt."""
        packed = batch.inputs
        event_items = packed.event_items
        min_length = 1 if batch.texts is None else 0  # a search needs no event before it
        max_lengths = packed.event_positions[packed.ends]
        is_long_enough = max_lengths >= min_length
        if not is_long_enough.any():
            return 0 * self.start.sum()  # a loss must be attached to the weights
        max_lengths = max_lengths[is_long_enough]
        first_events = packed.ends[is_long_enough] - max_lengths
        draws = torch.rand(len(max_lengths), device=max_lengths.device) * (max_lengths + 1 - min_length)
        lengths = (min_length + draws.long()).clamp(max=max_lengths)
        target_events = first_events + lengths

        buckets = _bucket_by_length(lengths)
        states = []
        for rows in buckets:
            positions = torch.arange(int(lengths[rows].max()), device=lengths.device)
            # Padding holds whatever follows the prompt in the batch, and is masked.
            prompt_events = (first_events[rows, None] + positions).clamp(max=len(event_items) - 1)
            texts = None
            if batch.texts is not None:
                texts = [batch.texts[event] for event in target_events[rows].tolist()]
            prompt = self.build_prompt(event_items[prompt_events], positions < lengths[rows, None], texts)
            answers = self.embed_items(event_items[target_events[rows]])
            states.append(self._run_teacher_forced(prompt, answers[:, :-1]))
        targets = event_items[target_events[torch.cat(buckets)]]
        return self._compute_cross_entropy(torch.cat(states), targets)

    def _compute_cross_entropy(self, states: Tensor, items: Tensor) -> Tensor:
        """Compute the mean negative log-likelihood of the items' SIDs, from states of shape (items, levels, width)."""
        states = self.output_dropout(states)
        total = 0 * states.float().sum()  # attached to the weights even if there is no item
        for depth, level in enumerate(self.tree):
            nodes = level.of_item[items]
            log_probabilities = self.predict_codes(depth, states[:, depth], level.parent[nodes])
            total = total - log_probabilities.gather(1, level.code[nodes, None]).sum()
        return total / max(len(items), 1)


def _bucket_by_length(lengths: Tensor) -> tuple[Tensor, ...]:
    """Group indices by length: under 4, under 16, under 64 and so on. Padding all to the longest triples the work."""
    order = lengths.argsort(stable=True)
    buckets = lengths[order].clamp(min=1).float().log2().floor() // 2
    _, bucket_sizes = torch.unique_consecutive(buckets, return_counts=True)
    return order.split(bucket_sizes.tolist())


class DecoderNetwork(TokenNetwork):
    """A decoder-only backbone. It trains on packed histories, in which every item but a history's first is a target."""

    def loss(self, batch: Batch) -> Tensor:
        if batch.texts is not None:  # each target has its own query before the history, so they cannot share a prompt
            return self._compute_sampled_loss(batch)
        packed = batch.inputs
        levels = len(self.tree)
        depths = torch.arange(levels, device=packed.items.device)

        # Each slot of the packed rows becomes `levels` tokens.
        tokens = self.dropout(self.embed_items(packed.items).flatten(1, 2))
        segments = packed.segments.repeat_interleave(levels, dim=1)
        can_attend = (segments[:, None, :, None] == segments[:, None, None, :]).tril()
        positions = (packed.positions[..., None] * levels + depths).flatten(1)

        is_target = packed.event_positions > 0
        target_tokens = (packed.slots[is_target, None] * levels + depths).flatten()
        rows = DecoderRows(tokens, can_attend, positions, answer_slots=target_tokens - 1)
        states_before = decode(self.backbone, rows)[:, 0].unflatten(0, (-1, levels))
        return self._compute_cross_entropy(states_before, packed.event_items[is_target])

    def _run_unmasked(self, tokens: Tensor) -> Tensor:
        return self.backbone(inputs_embeds=tokens, use_cache=False).last_hidden_state

    def _run_teacher_forced(self, prompt: Prompt, answers: Tensor) -> Tensor:
        device = answers.device
        rows = torch.arange(len(answers), device=device)[:, None]
        last_in_prompt = prompt.mask.sum(dim=1, keepdim=True) - 1
        predicting = last_in_prompt + torch.arange(len(self.tree), device=device)  # (histories, levels)
        # Each answer goes straight after its prompt. The padding then comes last, where a causal model never sees it.
        with_room = functional.pad(prompt.tokens, (0, 0, 0, answers.shape[1]))
        tokens = with_room.index_put((rows, predicting[:, 1:]), answers)
        return self._run_unmasked(tokens)[rows, predicting]


class T5Network(TokenNetwork):
    """An encoder-decoder backbone. Its encoder sees a whole prompt at once, so each history gives one target."""

    def loss(self, batch: Batch) -> Tensor:
        return self._compute_sampled_loss(batch)

    def _run_unmasked(self, tokens: Tensor) -> Tensor:
        return self.backbone(inputs_embeds=tokens, decoder_inputs_embeds=tokens, use_cache=False).last_hidden_state

    def _run_teacher_forced(self, prompt: Prompt, answers: Tensor) -> Tensor:
        output = self.backbone(
            inputs_embeds=prompt.tokens,
            attention_mask=prompt.mask,
            decoder_inputs_embeds=torch.cat([self.embed_start(len(answers)), answers], dim=1),
            use_cache=False,
        )
        return output.last_hidden_state
