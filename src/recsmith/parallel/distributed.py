"""Several processes under `torchrun`, through accelerate: gloo between CPUs, and NCCL between GPUs."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
from torch import Tensor, nn

from recsmith.parallel.process_group import ProcessGroup, Value, current_group, using_group

_LONGEST_WAIT = timedelta(days=1)
"""The leader may be encoding text or fitting codebooks. If it dies, torchrun stops the others."""


class _Processes(ProcessGroup):
    def __init__(self) -> None:
        from accelerate import PartialState

        self.state = PartialState(cpu=not torch.cuda.is_available(), timeout=_LONGEST_WAIT)
        self.rank = self.state.process_index
        self.size = self.state.num_processes

    def all_gather(self, value: Value) -> list[Value]:
        from accelerate.utils import gather_object

        return gather_object([value])

    def broadcast(self, value: Value) -> Value:
        from accelerate.utils import broadcast_object_list

        return broadcast_object_list([value])[0]


@contextmanager
def together() -> Iterator[bool]:
    """Under `torchrun`, the processes share each `fit` and `evaluate` in the block. Yields whether this one leads."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or current_group().size > 1:
        yield current_group().is_main_process
        return
    members = _Processes()
    with using_group(members):
        yield members.is_main_process
        members.barrier()
    members.state.destroy_process_group()


def all_reduce(values: Tensor, group: ProcessGroup) -> Tensor:
    """Over the processes."""
    if group.size == 1:
        return values
    from accelerate.utils import reduce

    return reduce(values, "sum")


def broadcast_tensors(tensors: Iterable[Tensor], group: ProcessGroup) -> None:
    if group.size > 1:
        from accelerate.utils import broadcast

        for each in tensors:
            broadcast(each.data)


def all_reduce_gradients(network: nn.Module, loss: float, group: ProcessGroup) -> float:
    """Returns the sum of the losses. A weight that no process used keeps having no gradient."""
    if group.size == 1:
        return loss
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    reports = group.all_gather((loss, [None if each.grad is None else each.grad.is_sparse for each in weights]))
    dense = []
    for weight, *kinds in zip(weights, *(kinds for _, kinds in reports), strict=True):
        if True in kinds:
            weight.grad = _all_rows(weight)
        elif False in kinds:
            dense.append(weight)
    slopes = [torch.zeros_like(each) if each.grad is None else each.grad for each in dense]
    totals = all_reduce(torch.cat([each.flatten().float() for each in slopes]), group).split(
        [each.numel() for each in slopes]
    )
    for weight, total in zip(dense, totals, strict=True):
        weight.grad = total.view_as(weight).to(weight.dtype)
    return sum(each for each, _ in reports)


def _all_rows(weight: Tensor) -> Tensor:
    """Every process's sparse gradient, so that only the rows of the batches travel."""
    from accelerate.utils import gather, pad_across_processes

    own = weight[:0].to_sparse(1) if weight.grad is None else weight.grad.coalesce()
    rows = gather(pad_across_processes(own.indices()[0], pad_index=-1))
    values = gather(pad_across_processes(own.values()))
    return torch.sparse_coo_tensor(rows[rows >= 0][None], values[rows >= 0], weight.shape, check_invariants=False)
