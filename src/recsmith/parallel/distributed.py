"""Several processes under `torchrun`, through accelerate: gloo between CPUs, and NCCL between GPUs."""

import importlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, TypeAlias

import torch
from torch import Tensor, nn

from recsmith.parallel.process_group import ProcessGroup, Value, current_group, using_group

_LONGEST_WAIT = timedelta(days=1)
"""The main process may be encoding text or fitting codebooks. If it dies, torchrun stops the others."""
_PADDING = -1


class _TorchGroup(ProcessGroup):
    """The processes that torchrun started."""

    def __init__(self) -> None:
        from accelerate import PartialState

        # torch's optimisers import this module, whose default arguments hold the default process group. If the group
        # existed by then, it would outlive `close`, and a gloo thread that asks for the GIL as Python exits aborts it.
        importlib.import_module("torch.distributed.nn.functional")
        self._state = PartialState(cpu=not torch.cuda.is_available(), timeout=_LONGEST_WAIT)
        self.rank = self._state.process_index
        self.size = self._state.num_processes

    def all_gather(self, value: Value) -> list[Value]:
        from accelerate.utils import gather_object

        return gather_object([value])

    def broadcast(self, value: Value) -> Value:
        from accelerate.utils import broadcast_object_list

        return broadcast_object_list([value])[0]

    def close(self) -> None:
        """Wait for the other processes, and stop the backend's threads."""
        self.barrier()
        self._state.destroy_process_group()


@contextmanager
def together() -> Iterator[bool]:
    """Share each `fit` and `evaluate` in the block among the processes that `torchrun` started.

    Every process must run the same block. Each trains on its share of the batches and ranks its share of the
    queries, and all of them end with the same model and the same result. Without `torchrun` nothing changes.

    Returns:
        A context manager. Its value tells whether this is the main process, which alone should print and save.

    Example:
        >>> with recsmith.together() as is_main_process:
        ...     model = recsmith.Popularity().fit(split)
        ...     evaluation = recsmith.evaluate(model, split, "full")
        >>> is_main_process
        True
    """
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or current_group().size > 1:
        yield current_group().is_main_process
        return
    group = _TorchGroup()
    with using_group(group):
        yield group.is_main_process
    group.close()  # not after an error: the others may never come, and torchrun stops them


def all_reduce(values: Tensor, group: ProcessGroup) -> Tensor:
    """Return the sum of a tensor over the processes."""
    if group.size == 1:
        return values
    from accelerate.utils import reduce

    return reduce(values, "sum")


def broadcast_tensors(tensors: Iterable[Tensor], group: ProcessGroup) -> None:
    """Overwrite each tensor with that of the main process."""
    if group.size == 1:
        return
    from accelerate.utils import broadcast

    for tensor in tensors:
        broadcast(tensor.data)


_GradientKind: TypeAlias = Literal["none", "dense", "sparse"]


@dataclass(frozen=True)
class _Backward:
    """What one process's backward pass gave."""

    loss: float
    gradients: list[_GradientKind]


def all_reduce_gradients(network: nn.Module, loss: float, group: ProcessGroup) -> float:
    """Sum the gradients over the processes, and return the sum of their losses.

    A weight that no process used still has no gradient afterwards, so that the optimiser leaves it alone.
    """
    if group.size == 1:
        return loss
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    passes = group.all_gather(_Backward(loss, [_classify_gradient(weight) for weight in weights]))
    dense = []
    for index, weight in enumerate(weights):
        kinds = {each.gradients[index] for each in passes}
        if "sparse" in kinds:
            weight.grad = _gather_sparse_gradient(weight)
        elif "dense" in kinds:
            dense.append(weight)
    _all_reduce_dense_gradients(dense, group)
    return sum(each.loss for each in passes)


def _classify_gradient(weight: Tensor) -> _GradientKind:
    if weight.grad is None:
        return "none"
    return "sparse" if weight.grad.is_sparse else "dense"


def _all_reduce_dense_gradients(weights: list[nn.Parameter], group: ProcessGroup) -> None:
    """Send all the gradients as one tensor."""
    gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
    summed = all_reduce(torch.cat([gradient.flatten().float() for gradient in gradients]), group)
    for weight, total in zip(weights, summed.split([weight.numel() for weight in weights]), strict=True):
        weight.grad = total.view_as(weight).to(weight.dtype)


def _gather_sparse_gradient(weight: Tensor) -> Tensor:
    """Join the processes' sparse gradients, so that only the rows that their batches used are sent."""
    from accelerate.utils import gather, pad_across_processes

    own = weight[:0].to_sparse(1) if weight.grad is None else weight.grad.coalesce()
    rows = gather(pad_across_processes(own.indices()[0], pad_index=_PADDING))
    values = gather(pad_across_processes(own.values()))
    is_real = rows != _PADDING
    return torch.sparse_coo_tensor(rows[is_real][None], values[is_real], weight.shape, check_invariants=False)
