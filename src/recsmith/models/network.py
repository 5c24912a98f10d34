"""The two things that a neural model is made of: a network, and an objective to train it by."""

from collections.abc import Callable
from copy import deepcopy
from typing import ClassVar, Generic, Self, TypeVar

import torch
from torch import Tensor, nn

from recsmith.core.arrays import Ragged
from recsmith.core.settings import Settings
from recsmith.models.base import Model, TrainingData
from recsmith.models.records import Details
from recsmith.models.settings import ModelSettings
from recsmith.nn.packing import Packed, pack
from recsmith.training.batches import Batch, Batches


class Network(nn.Module):
    """The weights of a model, which turn packed histories into a hidden state for each event."""

    counts: Tensor
    """Each item's number of training events."""
    new_item_bias: float | None = None
    """What is added to the guessed score of an item with no training event. With None, nothing is guessed."""
    events_at_once: ClassVar[int] = 4096
    """How many events to encode together at inference."""

    def __init__(self, items: int) -> None:
        super().__init__()
        self.register_buffer("counts", torch.zeros(items))
        self._cache: dict[str, Tensor] = {}

    def train(self, mode: bool = True) -> Self:
        self._cache = {}
        return super().train(mode)

    def cached(self, name: str, compute: Callable[[], Tensor]) -> Tensor:
        """Compute a tensor that depends on the weights alone, and keep it until `train` or `eval` is next called."""
        if name not in self._cache:
            with torch.no_grad():
                self._cache[name] = compute()
        return self._cache[name]

    def cast_once(self, name: str, frozen: Tensor) -> Tensor:
        """Return a frozen table as autocast would multiply it. That spares each step a cast of the rows it reads."""
        device_type = frozen.device.type
        dtype = torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else frozen.dtype
        return self.cached(f"{name} in {dtype}", lambda: frozen.to(dtype).contiguous())

    def on_device(self, device: torch.device) -> Self:
        """Return this trained network if it is on the device, and otherwise a copy: its own model still uses it."""
        if torch.empty(0, device=device).device == self.counts.device:  # `cuda` stands for one of several
            return self
        return deepcopy(self).to(device).eval()

    def hidden_states(self, packed: Packed) -> Tensor:
        """Return the state after each event, of shape (events, width), in the order of the histories."""
        raise NotImplementedError

    def last_hidden_states(self, histories: Ragged) -> Tensor:
        """Return the state after each history, none of which is empty."""
        packed = pack(histories, self.counts.device)
        return self.hidden_states(packed)[packed.ends]

    def loss(self, batch: Batch) -> Tensor:
        """Return the cross-entropy of the batch's targets, which is what the plain `Objective` minimises."""
        raise NotImplementedError

    def set_tuned_weights(self, details: Details) -> None:
        """Take over the weights that validation chose for another network, from the `details` of its record."""

    def measure_similarity(self, item: int) -> Tensor | None:
        """Return the cosine of every item's vector with this one's, if the network has item vectors."""
        return None

    def place_new_items(self) -> None:
        """After training, replace whatever was learned about the items that have no training event."""

    def operations_per_event(self) -> tuple[float, float]:
        """Estimate the floating-point operations to train on one event, and to read one."""
        size = sum(weight.numel() for weight in self.parameters() if len(self.counts) not in weight.shape)
        return 6.0 * size, 2.0 * size


NetworkT = TypeVar("NetworkT", bound=Network)


class Objective(Generic[NetworkT]):
    """What training minimises. This one is the network's own loss, and a subclass replaces `loss`.

    An objective is made when training starts, and is not saved.

    Attributes:
        settings_type: The settings that it adds to the model's.
        target_shift: How far an event's first target lies ahead of it. With 0, every event is its own target.
        trained: The module whose weights are updated. It must contain the network.
        extra_operations: The floating-point operations for each event that it adds to the network's own.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    target_shift: ClassVar[int] = 1

    def __init__(self, network: NetworkT, settings: ModelSettings, data: TrainingData, batches: Batches) -> None:
        self.network = network
        self.trained: nn.Module = network
        self.extra_operations = 0.0

    @classmethod
    def base_types(cls, settings: ModelSettings) -> tuple[type[Model], ...]:
        """List the kinds of trained model that the objective can learn from, which it finds in `data.base`.

        Args:
            settings: The model's settings.

        Returns:
            The classes, with the default first. It is empty if the objective needs none.
        """
        return ()

    def loss(self, batch: Batch) -> Tensor:
        """Compute the loss of one batch.

        Args:
            batch: Packed histories, and the targets of each event.

        Returns:
            The mean loss over the batch's events.
        """
        return self.network.loss(batch)
