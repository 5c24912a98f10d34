"""Models made of a learned item table and an encoder of histories. They differ in the encoder alone."""

from abc import abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

from torch import Tensor, nn
from torch.nn import functional

from recsmith.models.base import TrainingData
from recsmith.models.dense import DenseModel, DenseNetwork, DenseSettings
from recsmith.nn.layers import Dropout, frozen, small_weights
from recsmith.nn.packing import Packed
from recsmith.training.settings import EncoderShape

_LARGEST_DENSE_TABLE = 1 << 15


class SequentialSettings(EncoderShape, DenseSettings):
    pass


class ItemTable(nn.Module):
    """An item's vector is its own embedding plus, if there is content, a linear map of that."""

    def __init__(self, items: int, dim: int, content: Tensor | None = None, id_scale: float = 1.0) -> None:
        super().__init__()
        self.ids = small_weights(items, dim)
        self.content = None if content is None else frozen(content)
        if content is not None:
            self.content_map = small_weights(dim, content.shape[1])
        self.id_scale = id_scale
        self.by_rows = ("ids",) if items > _LARGEST_DENSE_TABLE else ()
        """Tells the optimiser that an update touches only the batch's rows."""

    def forward(self, items: Tensor) -> Tensor:
        vectors = functional.embedding(items, self.ids, sparse=bool(self.by_rows))
        if self.content is None:
            return vectors
        return vectors * self.id_scale + functional.linear(functional.embedding(items, self.content), self.content_map)


class SequentialNetwork(DenseNetwork):
    def __init__(self, table: ItemTable, encoder: nn.Module, settings: SequentialSettings) -> None:
        super().__init__(len(table.ids), settings)
        self.table = table
        self.encoder = encoder
        self.input_norm = nn.LayerNorm(settings.dim)
        self.input_dropout = Dropout(settings.input_dropout)

    @property
    def content(self) -> Tensor | None:
        return self.table.content

    def item_vectors(self, items: Tensor) -> Tensor:
        return self.table(items)

    def states(self, packed: Packed) -> Tensor:
        return self.encoder(self.inputs(packed), packed)

    def inputs(self, packed: Packed) -> Tensor:
        vectors = self.table(packed.items) if self.training else self.catalogue_vectors()[packed.items]
        return self.input_dropout(self.input_norm(vectors))


SettingsT = TypeVar("SettingsT", bound=SequentialSettings, covariant=True)


class SequentialModel(DenseModel[SettingsT, SequentialNetwork], Generic[SettingsT]):
    network_type: ClassVar[type[SequentialNetwork]] = SequentialNetwork

    def _prepare(self, data: TrainingData) -> tuple[dict[str, Any], SequentialNetwork]:
        return {}, self._blank({}, {})

    def _blank(self, structure: dict[str, Any], tensors: dict[str, Tensor]) -> SequentialNetwork:
        return self.network_type(self._table(tensors.get("table.content")), self._encoder(), self.settings)

    def _table(self, content: Tensor | None) -> ItemTable:
        return ItemTable(len(self.catalogue), self.settings.dim)

    @abstractmethod
    def _encoder(self) -> nn.Module:
        """A module from inputs of shape (rows, length, dim), and their `Packed`, to states of shape (events, dim)."""
