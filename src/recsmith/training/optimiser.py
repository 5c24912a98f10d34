"""AdamW with warm-up and gradient clipping, a moving average of the weights, and sparse updates of large tables."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from recsmith.nn.parameters import collect_roles
from recsmith.training.settings import LoopSettings

_BETA_1 = 0.9
_BETA_2 = 0.98
_EPSILON = 1e-8
_WARM_UP_STEPS = 30
_MAX_GRADIENT_NORM = 5.0
_MIN_AVERAGE_DECAY = 1e-12
"""A step's decay can be 0, which has no logarithm."""


class Optimiser:
    """Updates a network's trainable weights, and keeps their exponential moving average and the best average so far.

    The average is what is validated and kept. Averaging does what a decaying learning rate does, without needing to
    know when training will stop.

    A table that its module declares as `ParameterRoles.sparse` must get sparse gradients, and is updated by a
    `SparseTableOptimiser`. Every other weight is updated by torch's AdamW.
    """

    def __init__(self, network: nn.Module, settings: LoopSettings, steps_per_epoch: float) -> None:
        self._weights = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        self._average = {name: weight.detach().clone() for name, weight in self._weights.items()}
        self._best = {name: weight.detach().clone() for name, weight in self._weights.items()}
        self._learning_rate = settings.learning_rate
        self._weight_decay = settings.weight_decay
        self._averaging_steps = max(1.0, settings.averaging_epochs * steps_per_epoch)

        sparse_names = collect_roles(network).sparse
        self._sparse: dict[str, SparseTableOptimiser] = {}
        self._dense: dict[str, Tensor] = {}
        for name, weight in self._weights.items():
            if name in sparse_names:
                self._sparse[name] = SparseTableOptimiser(weight, settings.weight_decay)
            else:
                self._dense[name] = weight

        self._adam_states = {
            name: {
                "step": torch.zeros((), device=weight.device),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }
            for name, weight in self._dense.items()
        }

    def state_dict(self) -> dict[str, Tensor]:
        """Return every tensor that training changes, under its name in a checkpoint. They are not copies."""
        tensors: dict[str, Tensor] = {}
        for name, weight in self._weights.items():
            versions = {"weight": weight, "average": self._average[name], "best": self._best[name]}
            state = self._sparse[name].state if name in self._sparse else self._adam_states[name]
            for kind, value in (versions | state).items():
                tensors[f"{kind}/{name}"] = value
        return tensors

    @torch.no_grad()
    def update(self, step: int) -> None:
        """Apply the accumulated gradients, and clear them. `step` counts the updates, from 1."""
        learning_rate = self._learning_rate * min(1.0, step / _WARM_UP_STEPS)
        sparse_gradients = self._take_sparse_gradients()
        self._clip_dense_gradients(sparse_gradients)
        self._update_dense(learning_rate)
        for name, gradient in sparse_gradients.items():
            self._sparse[name].update(gradient, self._average[name], learning_rate, step)

        averaging_rate = max(1 / self._averaging_steps, 4 / (step + 3))  # early on, the average forgets fast
        for name, weight in self._dense.items():
            self._average[name].lerp_(weight, averaging_rate)
        for table in self._sparse.values():
            table.defer_averaging(averaging_rate)

    @contextmanager
    def use_average(self) -> Iterator[None]:
        """Put the averaged weights into the network for the block."""
        self._catch_up()
        self._swap_with_average()
        try:
            yield
        finally:
            self._swap_with_average()

    def keep_as_best(self) -> None:
        """Remember the present average."""
        self._catch_up()
        for name, average in self._average.items():
            self._best[name].copy_(average)

    def load_best(self) -> None:
        """Put the weights that `keep_as_best` remembered into the network."""
        for name, weight in self._weights.items():
            weight.data.copy_(self._best[name])

    def _update_dense(self, learning_rate: float) -> None:
        """Call AdamW as a function. Its class imports torch's compiler, which takes seconds."""
        gradients = {name: weight.grad for name, weight in self._dense.items() if weight.grad is not None}
        states = [self._adam_states[name] for name in gradients]
        adamw(
            params=[self._dense[name] for name in gradients],
            grads=list(gradients.values()),
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=True,
            amsgrad=False,
            beta1=_BETA_1,
            beta2=_BETA_2,
            lr=learning_rate,
            weight_decay=self._weight_decay,
            eps=_EPSILON,
            maximize=False,
        )
        for weight in self._dense.values():
            weight.grad = None

    def _take_sparse_gradients(self) -> dict[str, Tensor]:
        """Remove the gradient from each sparse table that has one, and return it with each row once."""
        gradients = {}
        for name in self._sparse:
            table = self._weights[name]
            if table.grad is not None:
                gradients[name] = table.grad.coalesce()
                table.grad = None
        return gradients

    def _clip_dense_gradients(self, sparse_gradients: dict[str, Tensor]) -> None:
        """Clip by the norm of all gradients.

        The sparse ones count towards it but are left alone: a row's update is scaled by that row's own few past
        gradients, which would all but cancel the clipping.
        """
        gradients = [weight.grad for weight in self._dense.values() if weight.grad is not None]
        gradients += [gradient.values() for gradient in sparse_gradients.values()]
        norm = nn.utils.get_total_norm(gradients, foreach=True)
        nn.utils.clip_grads_with_norm_(self._dense.values(), _MAX_GRADIENT_NORM, norm, foreach=True)

    def _catch_up(self) -> None:
        for name, table in self._sparse.items():
            table.catch_up(self._average[name])

    def _swap_with_average(self) -> None:
        for name, weight in self._weights.items():
            weight.data, self._average[name] = self._average[name], weight.data


class SparseTableOptimiser:
    """Lazy AdamW and averaging for one large table. An update's cost follows the batch's rows, not the table's.

    The decay and averaging that a row misses while it is idle are made up for when it is next used. There is no first
    moment: under Adam a gradient goes on moving its row for many steps, and here it moves it that whole way at once.
    """

    def __init__(self, table: Tensor, weight_decay: float) -> None:
        self._table = table
        self._weight_decay = weight_decay
        self._second_moments = torch.zeros_like(table)
        self._last_updated = torch.zeros(len(table), dtype=torch.int64, device=table.device)
        # Each step multiplies the average by a decay. These are sums of its logarithm: over all steps so far, and
        # over those that each row's average has been through.
        self._log_decay = torch.zeros((), dtype=torch.float64, device=table.device)
        self._applied_log_decay = torch.zeros(len(table), dtype=torch.float64, device=table.device)

    @property
    def state(self) -> dict[str, Tensor]:
        """The tensors that a checkpoint holds, under their stored names."""
        return {
            "squares": self._second_moments,
            "updated": self._last_updated,
            "kept": self._log_decay,
            "kept_then": self._applied_log_decay,
        }

    def update(self, gradient: Tensor, average: Tensor, learning_rate: float, step: int) -> None:
        """Update the rows of a coalesced sparse gradient, after bringing their `average` up to date."""
        rows = gradient.indices()[0]
        gradients = gradient.values()  # (rows, width)
        weights = self._table.index_select(0, rows)

        averages = average.index_select(0, rows).lerp_(weights, self._compute_deferred_rate(rows))
        average.index_copy_(0, rows, averages)
        self._applied_log_decay[rows] = self._log_decay

        elapsed_steps = (step - self._last_updated[rows])[:, None]
        self._last_updated[rows] = step
        second_moments = self._second_moments.index_select(0, rows)
        second_moments.mul_(_BETA_2**elapsed_steps).addcmul_(gradients, gradients, value=1 - _BETA_2)
        self._second_moments.index_copy_(0, rows, second_moments)

        bias_correction = 1 - _BETA_2**step
        denominators = second_moments.div_(bias_correction).sqrt_().add_(_EPSILON)
        weights.mul_((1 - learning_rate * self._weight_decay) ** elapsed_steps)
        weights.addcdiv_(gradients, denominators, value=-learning_rate)
        self._table.index_copy_(0, rows, weights)

    def defer_averaging(self, rate: float) -> None:
        """Record that the average is due to move towards the weights at this rate, without touching any row."""
        self._log_decay += math.log(max(1 - rate, _MIN_AVERAGE_DECAY))

    @torch.no_grad()
    def catch_up(self, average: Tensor) -> None:
        """Bring every row's average up to date."""
        average.lerp_(self._table, self._compute_deferred_rate(slice(None)))
        self._applied_log_decay.fill_(self._log_decay)

    def _compute_deferred_rate(self, rows: Tensor | slice) -> Tensor:
        """Compute the one averaging rate, as (rows, 1), that does what all the steps that a row missed would have."""
        missed_log_decay = self._log_decay - self._applied_log_decay[rows]
        return -torch.expm1(missed_log_decay).float()[:, None]
