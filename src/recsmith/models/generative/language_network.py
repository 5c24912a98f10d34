"""A pretrained decoder or T5 whose tokens are the codes of SIDs. The same vectors read a code and predict it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from recsmith.models.generative.query_encoder import QueryEncoder
from recsmith.models.generative.sid_network import SidNetwork
from recsmith.nn.layers import Dropout
from recsmith.nn.packing import to_additive_mask
from recsmith.training.batches import Batch

_SPREAD = 0.05
"""Of new token vectors as they are stored. It suits the learning rate, whatever the scale of the backbone's own."""


class TokenNetwork(SidNetwork):
    scales: Tensor
    """What a stored token vector is multiplied by as an input, and as an output."""

    def __init__(self, backbone: Any, codes: Tensor, levels: Sequence[int], dropout: float, search: bool) -> None:
        super().__init__(codes)
        self.backbone = backbone
        self.dropout = Dropout(dropout)
        width = backbone.config.hidden_size
        self.code_embeddings = nn.ParameterList(torch.randn(size, width) * _SPREAD for size in levels)
        self.start = nn.Parameter(torch.randn(width) * _SPREAD)
        self.register_buffer("scales", torch.ones(2))
        self.query = QueryEncoder(width) if search else None

    @torch.no_grad()
    def match_scales(self, vocabulary: Tensor) -> None:
        """New tokens enter at the size of the pretrained ones, and their first logits have a spread of about 1."""
        self.scales[0] = vocabulary.std() / _SPREAD
        sample = self.tokens(torch.arange(min(len(self.codes), 16)))[:, None].flatten(1, 2)
        self.scales[1] = 1 / (_SPREAD * self.eval()._alone(sample).norm(dim=-1).mean())

    def _alone(self, tokens: Tensor) -> Tensor:
        raise NotImplementedError

    @cached_property
    def forks(self) -> list[Tensor]:
        """For the parents of each level: whether more than one SID lies under them. Only those need a state."""
        leaves = torch.ones(len(self.tree[-1]), device=self.codes.device)
        forks = []
        for level in reversed(self.tree):
            leaves = torch.zeros(level.parents, device=leaves.device).index_add_(0, level.parent, leaves)
            forks.append(leaves > 1)
        return forks[::-1]

    def token(self, depth: int, codes: Tensor) -> Tensor:
        return functional.embedding(codes, self.code_embeddings[depth]) * self.scales[0]

    def tokens(self, items: Tensor) -> Tensor:
        """(..., levels, width)"""
        return torch.stack([self.token(depth, codes) for depth, codes in enumerate(self.codes[items].unbind(-1))], -2)

    def prompt(self, items: Tensor, present: Tensor, texts: Sequence[str | None] | None) -> tuple[Tensor, Tensor]:
        """The tokens of padded histories, and which are not padding. In the search task, a query's comes first."""
        tokens = self.tokens(items).flatten(1, 2)
        present = present.repeat_interleave(len(self.tree), dim=1)
        if self.query is None or texts is None:
            return self.dropout(tokens), present
        typed = (self.start + self.query(texts) * _SPREAD) * self.scales[0]
        return torch.cat([typed[:, None], self.dropout(tokens)], dim=1), functional.pad(present, (1, 0), value=True)

    def _sampled_loss(self, batch: Batch) -> Tensor:
        """Each history gives one target an epoch, at a random place. A search needs no event before it."""
        packed = batch.inputs
        shortest = int(batch.texts is None)
        events = packed.items.flatten()[packed.slots]
        longest = packed.event_positions[packed.ends]
        ends = packed.ends[longest >= shortest]
        longest = longest[longest >= shortest]
        if not len(ends):
            return 0 * self.start.sum()
        draws = torch.rand(len(ends), device=ends.device) * (longest + 1 - shortest)
        lengths = (shortest + draws.long()).clamp(max=longest)
        first = ends - longest
        order = lengths.argsort(stable=True)
        # In a few groups of like length: padding every history to the longest would triple the work.
        bands = lengths[order].clamp(min=1).float().log2().floor() // 2
        states = []
        for rows in order.split(torch.unique_consecutive(bands, return_counts=True)[1].tolist()):
            places = torch.arange(int(lengths[rows].max()), device=ends.device)
            targets = (first + lengths)[rows]
            histories = events[(first[rows, None] + places).clamp(max=len(events) - 1)]
            texts = batch.texts and [batch.texts[event] for event in targets.tolist()]
            prompt = self.prompt(histories, places < lengths[rows, None], texts)
            states.append(self._answering(*prompt, self.tokens(events[targets])[:, :-1]))
        return self._cross_entropy(torch.cat(states), events[(first + lengths)[order]])

    def _answering(self, prompt: Tensor, present: Tensor, answer: Tensor) -> Tensor:
        """The state before each code of the answer, which comes without its last token."""
        raise NotImplementedError

    def choices(self, depth: int, states: Tensor, parents: Tensor) -> Tensor:
        """(states, codes): log-probabilities, shared out among each parent's children alone."""
        level = self.tree[depth]
        with torch.autocast(states.device.type, enabled=False):
            logits = states.float() @ self.code_embeddings[depth].T * self.scales[1]
        owner, nodes, _ = level.children(parents)
        valid = torch.zeros_like(logits, dtype=torch.bool).index_put_((owner, level.code[nodes]), torch.tensor(True))
        return logits.masked_fill(~valid, -torch.inf).log_softmax(dim=1)

    def _cross_entropy(self, states: Tensor, items: Tensor) -> Tensor:
        """`states` are (items, levels, width): each comes just before that code of that item."""
        total = 0 * states.float().sum()
        for depth, level in enumerate(self.tree):
            nodes = level.of_item[items]
            total = (
                total
                - self.choices(depth, states[:, depth], level.parent[nodes]).gather(1, level.code[nodes, None]).sum()
            )
        return total / max(len(items), 1)

    def operations_per_event(self) -> tuple[float, float]:
        size = sum(weight.numel() for weight in self.backbone.parameters()) * len(self.tree)
        return 6.0 * size, 2.0 * size * 8  # a validation also searches, which costs several times the history


class DecoderNetwork(TokenNetwork):
    """Histories are packed end to end, and every item but a history's first is a target."""

    def _alone(self, tokens: Tensor) -> Tensor:
        return self.backbone(inputs_embeds=tokens, use_cache=False).last_hidden_state

    def _answering(self, prompt: Tensor, present: Tensor, answer: Tensor) -> Tensor:
        rows = torch.arange(len(prompt), device=prompt.device)[:, None]
        last = present.sum(dim=1, keepdim=True) - 1
        places = last + torch.arange(len(self.tree), device=prompt.device)
        # Padding comes after the answer, which a causal model therefore never sees.
        tokens = functional.pad(prompt, (0, 0, 0, answer.shape[1])).index_put((rows, places[:, 1:]), answer)
        return self._alone(tokens)[rows, places]

    def loss(self, batch: Batch) -> Tensor:
        if batch.texts is not None:  # each target has its own query before the history
            return self._sampled_loss(batch)
        packed = batch.inputs
        depth = len(self.tree)
        segments = packed.segments.repeat_interleave(depth, dim=1)
        states = self.backbone(
            inputs_embeds=self.dropout(self.tokens(packed.items).flatten(1, 2)),
            attention_mask=to_additive_mask(
                (segments[:, None, :, None] == segments[:, None, None]).tril(), torch.float32
            ),
            position_ids=(packed.positions[..., None] * depth + torch.arange(depth, device=segments.device)).flatten(1),
            use_cache=False,
        ).last_hidden_state.flatten(0, 1)
        slots = packed.slots[packed.event_positions > 0]
        before = (slots[:, None] * depth + torch.arange(-1, depth - 1, device=slots.device)).flatten()
        return self._cross_entropy(
            states.index_select(0, before).unflatten(0, (-1, depth)), packed.items.flatten()[slots]
        )


class T5Network(TokenNetwork):
    """The encoder sees a whole history at once, so targets are sampled."""

    def _alone(self, tokens: Tensor) -> Tensor:
        return self.backbone(inputs_embeds=tokens, decoder_inputs_embeds=tokens, use_cache=False).last_hidden_state

    def loss(self, batch: Batch) -> Tensor:
        return self._sampled_loss(batch)

    def _answering(self, prompt: Tensor, present: Tensor, answer: Tensor) -> Tensor:
        answer = torch.cat([(self.start * self.scales[0]).expand(len(prompt), 1, -1), answer], dim=1)
        inputs = {"inputs_embeds": prompt, "attention_mask": present, "decoder_inputs_embeds": answer}
        return self.backbone(**inputs, use_cache=False).last_hidden_state
