"""Several processes under `torchrun`. They talk through gloo, and through NCCL where each has a GPU of its own."""

import importlib
import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal, TypeAlias, cast

import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, distributed, nn

from recsmith.core.cores import count_cores
from recsmith.core.errors import RecsmithError
from recsmith.parallel.process_group import ProcessGroup, Value, current_group, using_group

_LONGEST_WAIT = timedelta(days=1)
"""The main process may be encoding text or fitting codebooks. If it dies, torchrun stops the others."""
_GROUP_NUMBERS = itertools.count()


class ProcessLostError(RecsmithError):
    """Another process of the group has ended, and has given the cause if it could."""


class _TorchGroup(ProcessGroup):
    """The processes that torchrun started."""

    def __init__(self) -> None:
        # torch's optimisers import this module, whose default arguments hold the default process group. If the group
        # existed by then, it would outlive `close`, and a gloo thread that asks for the GIL as Python exits aborts it.
        importlib.import_module("torch.distributed.nn.functional")
        self._started_here = not distributed.is_initialized()
        if self._started_here:
            _start_default_group()
            self._gloo = None  # which stands for the default group
        else:
            self._gloo = distributed.new_group(backend="gloo", timeout=_LONGEST_WAIT)
        self.rank = distributed.get_rank()
        self.size = distributed.get_world_size()
        self._own_threads = torch.get_num_threads()
        self._threads_when_alone = _count_threads_when_alone(self._own_threads)
        self._nccl_by_gpu: dict[torch.device, Any] = {}

    def all_gather(self, value: Value) -> list[Value]:
        values: list[Any] = [None] * self.size
        with _noticing_lost_processes():
            distributed.all_gather_object(values, value, self._gloo)
        return values

    def broadcast(self, value: Value) -> Value:
        values = [value]
        with _noticing_lost_processes():
            distributed.broadcast_object_list(values, 0, self._gloo)
        return values[0]

    @contextmanager
    def using_cores(self, *, alone: bool) -> Iterator[None]:
        before = torch.get_num_threads()
        threads = self._threads_when_alone if alone else self._own_threads
        torch.set_num_threads(threads)
        try:
            with threadpool_limits(threads, user_api="blas"):
                yield
        finally:
            torch.set_num_threads(before)

    @contextmanager
    def exchanging(self, tensor: Tensor) -> Iterator[tuple[Tensor, Any]]:
        """Yield the tensor, or a copy of it, with the torch group that can carry that."""
        nccl = self._find_nccl(tensor.device) if tensor.device.type == "cuda" else None
        with _noticing_lost_processes():
            yield (tensor.cpu().contiguous(), self._gloo) if nccl is None else (tensor.contiguous(), nccl)

    def _find_nccl(self, gpu: torch.device) -> Any:
        """Return an NCCL group, or None if two processes share a GPU, which NCCL refuses."""
        if gpu not in self._nccl_by_gpu:
            gpus = self.all_gather(str(torch.cuda.get_device_properties(gpu).uuid))
            is_usable = distributed.is_nccl_available() and len(set(gpus)) == self.size
            self._nccl_by_gpu[gpu] = distributed.new_group(backend="nccl", timeout=_LONGEST_WAIT) if is_usable else None
        return self._nccl_by_gpu[gpu]

    def close(self) -> None:
        """Wait for the other processes, and stop the backends' threads."""
        self.barrier()
        for group in filter(None, [*self._nccl_by_gpu.values(), self._gloo]):
            distributed.destroy_process_group(group)
        if self._started_here:
            distributed.destroy_process_group()


def _start_default_group() -> None:
    """torchrun's store outlives a group, so each takes its own keys, and never reads the addresses of an older one."""
    store, rank, size = next(distributed.rendezvous("env://", timeout=_LONGEST_WAIT))  # type: ignore[attr-defined]
    prefix = f"recsmith {os.environ.get('TORCHELASTIC_RESTART_COUNT')} {next(_GROUP_NUMBERS)}"
    own_store = distributed.PrefixStore(prefix, store)  # type: ignore[attr-defined]
    distributed.init_process_group("gloo", store=own_store, rank=rank, world_size=size, timeout=_LONGEST_WAIT)


def _count_threads_when_alone(own_threads: int) -> int:
    """torchrun gives each process one thread. Any other number is the user's, whose total is respected."""
    cores = count_cores()
    if own_threads == 1:
        return cores
    return min(cores, own_threads * int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


@contextmanager
def _noticing_lost_processes() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "connection" not in str(error).lower():  # gloo has no class of error for it
            raise
        raise ProcessLostError("Another process has stopped. Run the same command again to resume.") from error


@contextmanager
def together(device: str = "auto") -> Iterator[bool]:
    """Share each `fit` and `evaluate` in the block among the processes that `torchrun` started.

    Every process must run the same block. Each trains on its share of the batches and ranks its share of the
    queries, and all of them end with the same model and the same result. Without `torchrun` nothing changes.

    Args:
        device: With `auto` or `cuda`, the processes of a machine take its GPUs in turn. With `cpu`, no GPU is touched.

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
    if device in ("auto", "cuda") and torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())
    group = _TorchGroup()
    with using_group(group):
        yield group.is_main_process
    group.close()  # not after an error: the others may never come, and torchrun stops them


def all_reduce(values: Tensor, group: ProcessGroup) -> Tensor:
    """Return the sum of a tensor over the processes."""
    if group.size == 1:
        return values
    with cast(_TorchGroup, group).exchanging(values.clone()) as (total, backend):
        distributed.all_reduce(total, group=backend)
    return total.to(values.device)


def broadcast_tensors(tensors: Iterable[Tensor], group: ProcessGroup) -> None:
    """Overwrite each tensor with that of the main process."""
    if group.size == 1:
        return
    for tensor in tensors:
        with cast(_TorchGroup, group).exchanging(tensor.data) as (received, backend):
            distributed.broadcast(received, 0, backend)
        tensor.data.copy_(received)


def _concatenate_over_processes(rows: Tensor, counts: list[int], group: ProcessGroup) -> Tensor:
    """Join the processes' rows, given how many each has. The backends take only tensors of one shape."""
    padded = rows.new_zeros((max(counts), *rows.shape[1:]))
    padded[: len(rows)] = rows
    with cast(_TorchGroup, group).exchanging(padded) as (own, backend):
        parts = [torch.empty_like(own) for _ in counts]
        distributed.all_gather(parts, own, backend)
    return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)]).to(rows.device)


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
            weight.grad = _gather_sparse_gradient(weight, group)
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


def _gather_sparse_gradient(weight: Tensor, group: ProcessGroup) -> Tensor:
    """Join the processes' sparse gradients, so that only the rows that their batches used are sent."""
    own = weight[:0].to_sparse(1) if weight.grad is None else weight.grad.coalesce()
    counts = group.all_gather(len(own.values()))
    rows = _concatenate_over_processes(own.indices()[0], counts, group)
    values = _concatenate_over_processes(own.values(), counts, group)
    return torch.sparse_coo_tensor(rows[None], values, weight.shape, check_invariants=False)
