"""Models made of three parts: an item table, an encoder of histories, and an objective."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from recsmith.core.arrays import Ragged
from recsmith.core.catalogue import Catalogue
from recsmith.core.recommender import Signal
from recsmith.core.settings import Settings
from recsmith.core.split import Queries
from recsmith.models.base import TrainingData
from recsmith.models.content_signals import TEXT_WIDTH, infer_content
from recsmith.models.dense import DenseNetwork, DenseSettings, tune_match_weight
from recsmith.models.neural import NeuralModel
from recsmith.models.records import Details, ModelState, Structure
from recsmith.models.settings import ModelSettings, adapt_defaults
from recsmith.nn.layers import Dropout, Transformer, make_small_weights
from recsmith.nn.packing import Packed, pack
from recsmith.nn.parameters import ParameterRoles
from recsmith.training.batches import Targets
from recsmith.training.losses import Candidates, item_binary_cross_entropy
from recsmith.training.settings import MaxLength

_LARGEST_DENSE_TABLE = 1 << 15
_NEGATIVES_PER_TARGET = {"bce": 1, "gbce": 256}
_PARTS = ("table_type", "encoder_type", "objective_type", "network_type")

Layers = Annotated[int, Field(ge=1, le=64, description="The encoder's depth. Long histories raise the default by 1.")]


class EncoderSettings(Settings):
    """The settings of every encoder: `dim`, `dropout` and `max_length`. Subclass it to add your own.

    Example:
        >>> from pydantic import Field
        >>> class MixerSettings(recsmith.EncoderSettings):
        ...     hidden_dim: int = Field(default=256, ge=1, description="The width of the hidden layer.")
        >>> MixerSettings(dim=64)
        MixerSettings(dim=64, dropout=0.5, max_length=50, hidden_dim=256)
    """

    dim: int = Field(default=128, ge=1, le=8192, description="The width of item vectors and hidden states.")
    dropout: float = Field(
        default=0.5, ge=0, lt=1, description="Dropout inside the encoder. Long histories lower every default dropout."
    )
    max_length: MaxLength = 50


class LossSettings(Settings):
    """How a sequential model's scores are set against the true next items."""

    loss: Literal["sampled-softmax", "softmax", "bce", "gbce"] = Field(
        default="sampled-softmax",
        description="`sampled-softmax` with the log-Q correction, `softmax` over every item, `bce` or `gbce`.",
    )
    negatives_per_target: int | None = Field(
        default=None, ge=1, description="For `bce` and `gbce`. None stands for their papers' 1 and 256."
    )
    calibration: float = Field(default=0.75, ge=0, le=1, description="The t of `gbce`. At 0, it is `bce`.")


class Encoder(nn.Module):
    """The part of a `SequentialModel` that turns item vectors into a hidden state for each event.

    A subclass is an ordinary torch module, whose constructor takes one argument: an instance of its `settings_type`.

    Attributes:
        settings_type: `EncoderSettings` or a subclass. Its fields become settings of the model.
        bidirectional: Whether a state may depend on later events. That needs an objective that hides its targets.

    Example:
        >>> import torch
        >>> class LastItem(recsmith.Encoder):
        ...     def __init__(self, settings):
        ...         super().__init__()
        ...         self.linear = torch.nn.Linear(settings.dim, settings.dim)
        ...     def forward(self, inputs, packed):
        ...         return self.linear(packed.gather_events(inputs))
        >>> class Markov(recsmith.SequentialModel):
        ...     kind = "markov"
        ...     encoder_type = LastItem
        >>> model = Markov(dim=8, max_epochs=1).fit(split)
        >>> len(model.suggest(["item-1"], k=3).items)
        3
    """

    settings_type: ClassVar[type[EncoderSettings]] = EncoderSettings
    bidirectional: ClassVar[bool] = False

    def forward(self, inputs: Tensor, packed: Packed) -> Tensor:
        """Encode a batch of histories. A state must depend only on its own event and the earlier ones of its history.

        Args:
            inputs: Item vectors of shape (rows, length, dim). A row holds several histories, end to end.
            packed: Where the histories lie. `packed.can_attend()` says which positions each one may read, and
                `packed.gather_events(values)` drops the padding.

        Returns:
            The hidden state after each event, of shape (events, dim).
        """
        raise NotImplementedError


class ItemTable(nn.Module):
    """The part of a `SequentialModel` that gives each item its vector. This one learns an embedding for each id.

    Attributes:
        settings_type: The settings that it adds to the model's.
        reads_content: Whether it needs item text or vectors.
        content: Each item's frozen content vector, if the table has any.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    reads_content: ClassVar[bool] = False
    content: Tensor | None

    def __init__(self, items: int, dim: int, content: Tensor | None = None) -> None:
        super().__init__()
        self.ids = make_small_weights(items, dim)
        self.content = content
        self._is_sparse = items > _LARGEST_DENSE_TABLE
        self.parameter_roles = ParameterRoles(
            per_item=("ids",),
            content=() if content is None else ("content",),
            sparse=("ids",) if self._is_sparse else (),
        )

    @classmethod
    def prepare_features(
        cls, catalogue: Catalogue, settings: ModelSettings, device: torch.device, workspace: Path | None
    ) -> Catalogue:
        """Download or encode what the table needs. This is not counted as training time.

        Args:
            catalogue: The items.
            settings: The model's settings.
            device: Where to encode.
            workspace: A folder in which to cache the result, if there is one.

        Returns:
            The catalogue that `build` will be given.
        """
        return catalogue

    @classmethod
    def build(cls, catalogue: Catalogue, settings: ModelSettings, earlier: Self | None) -> Self:
        """Make an untrained table.

        Args:
            catalogue: What `prepare_features` returned.
            settings: The model's settings.
            earlier: In a warm start, the trained table whose weights will be copied into this one.

        Returns:
            The table.
        """
        return cls(len(catalogue), settings.dim)

    @classmethod
    def rebuild(cls, tensors: dict[str, Tensor], settings: ModelSettings) -> Self:
        """Make a table of the shape of a saved one. The caller fills in its weights.

        Args:
            tensors: The saved table's `state_dict`.
            settings: The model's settings.

        Returns:
            The table.
        """
        return cls(len(tensors["ids"]), settings.dim)

    def forward(self, items: Tensor) -> Tensor:
        """Look up item vectors.

        Args:
            items: Item indices, of any shape.

        Returns:
            Their vectors, in one more dimension.
        """
        return functional.embedding(items, self.ids, sparse=self._is_sparse)

    def move(self, items: Tensor, offsets: Tensor) -> None:
        """After training, move the vectors of the items that had no event. A table that cannot may do nothing.

        Args:
            items: Their indices.
            offsets: What to add to the vector of each.
        """


class SequentialNetwork(DenseNetwork):
    """An encoder over an item table. The same item vectors are read as inputs and scored as outputs."""

    def __init__(self, table: ItemTable, encoder: Encoder, settings: ModelSettings) -> None:
        super().__init__(len(table.ids), settings)
        self.table = table
        self.encoder = encoder
        self.input_norm = nn.LayerNorm(settings.dim)
        self.input_dropout = Dropout(settings.input_dropout)
        self.loss_settings = settings.select(LossSettings)
        if self.loss_settings.loss == "softmax":
            self.negatives = len(table.ids)  # with so many, every item is a candidate

    @property
    def content(self) -> Tensor | None:
        return self.table.content

    def item_vectors(self, items: Tensor) -> Tensor:
        return self.table(items)

    def measure_loss(self, states: Tensor, candidates: Candidates, targets: Targets) -> Tensor:
        settings = self.loss_settings
        if settings.loss not in _NEGATIVES_PER_TARGET:
            return super().measure_loss(states, candidates, targets)
        negatives = settings.negatives_per_target or _NEGATIVES_PER_TARGET[settings.loss]
        calibration = settings.calibration if settings.loss == "gbce" else 0.0
        logits = self.logits(states, candidates)
        return item_binary_cross_entropy(logits, candidates, targets, negatives, len(self.counts), calibration)

    def move_items(self, items: Tensor, offsets: Tensor) -> None:
        self.table.move(items, offsets)

    def hidden_states(self, packed: Packed) -> Tensor:
        return self.encoder(self.embed(packed), packed)

    def last_hidden_states(self, histories: Ragged) -> Tensor:
        if not isinstance(self.encoder, Transformer):
            return super().last_hidden_states(histories)
        packed = pack(histories, self.counts.device)
        return self.encoder.encode_last(self.embed(packed), packed)

    def embed(self, packed: Packed) -> Tensor:
        """Return the encoder's inputs, of shape (rows, length, dim)."""
        items = packed.items
        vectors = self.table(items) if self.training else functional.embedding(items, self.catalogue_vectors())
        return self.input_dropout(self.input_norm(vectors))


class SequentialModel(NeuralModel[SequentialNetwork]):
    """A model made of an item table, an encoder and an objective. A subclass only names its kind and its parts.

    The subclass takes the settings of all its parts as keywords. It is saved like any model, and opened by its own
    `load`.

    Attributes:
        kind: The model's name in tables and stored folders. Each combination of parts needs its own.
        encoder_type: An `Encoder` class, such as your own or `GRU4Rec.encoder_type`.
        table_type: `ContentTable` to use item text or vectors. By default, the model knows items by their ids alone.
        objective_type: `LogitDistillation` to learn from a `Teacher` too. By default, it learns the next items alone.
        network_type: The network that joins the table and the encoder. Only an objective that needs more replaces it.
        defaults: The defaults that differ from those that the parts declare, such as `{"dropout": 0.2}`.

    Example:
        >>> class ContentGRU(recsmith.SequentialModel):
        ...     kind = "gru4rec-content"
        ...     encoder_type = recsmith.GRU4Rec.encoder_type
        ...     table_type = recsmith.ContentTable
        >>> ContentGRU(dim=8, max_epochs=1).fit(split).save("content-gru")
        >>> ContentGRU.load("content-gru").settings.id_scale
        0.35
    """

    encoder_type: ClassVar[type[Encoder]]
    table_type: ClassVar[type[ItemTable]] = ItemTable
    network_type: ClassVar[type[SequentialNetwork]] = SequentialNetwork
    settings_groups: ClassVar[tuple[type[Settings], ...]] = (DenseSettings, LossSettings)

    @classmethod
    def _assemble(cls, *groups_of_parts: type[Settings]) -> None:
        if not hasattr(cls, "encoder_type"):
            raise TypeError(f"{cls.__name__} needs an encoder_type.")
        if "kind" not in vars(cls) and any(part in vars(cls) for part in _PARTS):
            raise TypeError(f"{cls.__name__} has other parts than {cls.kind}, so it needs a kind of its own.")
        if cls.encoder_type.bidirectional and cls.objective_type.target_shift > 0:
            raise TypeError(f"{cls.__name__} would be trained to predict events that its bidirectional encoder sees.")
        cls.reads_content = cls.table_type.reads_content
        super()._assemble(*groups_of_parts, cls.encoder_type.settings_type, cls.table_type.settings_type)

    def _choose_defaults(self, histories: Ragged) -> dict[str, float]:
        return adapt_defaults(self.settings_type, histories)

    def _prepare_features(self, catalogue: Catalogue, workspace: Path | None) -> Catalogue:
        return self.table_type.prepare_features(catalogue, self.settings, self.device, workspace)

    def _build_network(self, data: TrainingData) -> tuple[Structure, SequentialNetwork]:
        start = self._get_start(data)
        table = self.table_type.build(data.catalogue, self.settings, None if start is None else start.network.table)
        content: list[Signal] = []
        if self.reads_content:  # `data.catalogue` has vectors in either case, since its text has been encoded
            content.append("text" if self.catalogue.vectors is None else "vectors")
        return {"content": content}, self._add_encoder(table)

    def _rebuild_network(self, state: ModelState[Tensor]) -> SequentialNetwork:
        tensors = {
            name.removeprefix("table."): each for name, each in state.tensors.items() if name.startswith("table.")
        }
        return self._add_encoder(self.table_type.rebuild(tensors, self.settings))

    def _add_encoder(self, table: ItemTable) -> SequentialNetwork:
        encoder = self.encoder_type(self.settings.select(self.encoder_type.settings_type))
        return self.network_type(table, encoder, self.settings)

    def _score(self, queries: Queries, candidates: Tensor | None) -> Tensor:
        return self.network.score(self.hidden_states(queries), self._cut_histories(queries), candidates)

    def _list_own_signals(self) -> list[Signal]:
        return ["content match"] if self.network.has_content_match else []

    def _infer_content_signals(self) -> list[Signal]:
        content = self.network.content
        if content is None:
            return []
        return infer_content(self.catalogue, content.shape[1], getattr(self.settings, "content_dim", TEXT_WIDTH))

    def _can_rank_new_items(self, data: TrainingData) -> bool:
        return self.network.content is not None

    def _tune_network(self, data: TrainingData, score: float) -> float:
        return tune_match_weight(self, data, score)

    def _describe(self) -> Details:
        return self.network.describe()
