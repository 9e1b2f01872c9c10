"""One small call for each way into the backend."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

import allfold

SIZE = 2

# Starts a call whose inputs are all `value`. Returns its handle, its output, and the right value.
Started = tuple[Any, torch.Tensor, float]
Call = Callable[..., Started]
CALLS: dict[str, Call] = {}


def call(function: Call) -> Call:
    CALLS[function.__name__] = function
    return function


@call
def all_reduce(value: float, **how: Any) -> Started:
    tensor = torch.full((4,), value)
    return dist.all_reduce(tensor, **how), tensor, SIZE * value


@call
def with_a_callback(value: float, **how: Any) -> Started:
    work, tensor, right = all_reduce(value, **how)
    return work and work.get_future().then(lambda future: future.value()), tensor, right


@call
def all_reduce_coalesced(value: float, **how: Any) -> Started:
    tensor = torch.full((2, 4), value)
    parts = [tensor[0], tensor[1, ::2], tensor[1, 1::2]]
    return dist.all_reduce_coalesced(parts, **how), tensor, SIZE * value


@call
def reduce(value: float, **how: Any) -> Started:
    tensor = torch.full((4,), value)
    return dist.reduce(tensor, 0, **how), tensor, value * (SIZE if dist.get_rank() == 0 else 1)


@call
def broadcast(value: float, **how: Any) -> Started:
    tensor = torch.full((4,), value * dist.get_rank())
    return dist.broadcast(tensor, 1, **how), tensor, value


@call
def all_gather(value: float, **how: Any) -> Started:
    output = torch.zeros(SIZE, 4)
    return dist.all_gather(list(output), torch.full((4,), value), **how), output, value


@call
def all_gather_coalesced(value: float, group: dist.ProcessGroup, async_op: bool) -> Started:
    output = torch.zeros(2, SIZE)
    options = dist.distributed_c10d.AllgatherOptions()
    options.asyncOp = async_op
    inputs = list(torch.full((2, 1), value))
    return group.allgather_into_tensor_coalesced(list(output), inputs, options), output, value


@call
def reduce_scatter_tensor(value: float, **how: Any) -> Started:
    output = torch.zeros(4)
    work = dist.reduce_scatter_tensor(output, torch.full((4 * SIZE,), value), **how)
    return work, output, SIZE * value


@call
def uneven_reduce_scatter(value: float, **how: Any) -> Started:
    output = torch.zeros(1 + dist.get_rank())
    inputs = [torch.full((1 + rank,), value) for rank in range(SIZE)]
    return dist.reduce_scatter(output, inputs, **how), output, SIZE * value


@call
def all_to_all(value: float, **how: Any) -> Started:
    output = torch.zeros(SIZE)
    return dist.all_to_all_single(output, torch.full((SIZE,), value), **how), output, value


@call
def uneven_all_to_all(value: float, **how: Any) -> Started:
    output = torch.zeros(SIZE, 1 + dist.get_rank())
    inputs = [torch.full((1 + rank,), value) for rank in range(SIZE)]
    return dist.all_to_all(list(output), inputs, **how), output, value


@call
def scatter(value: float, **how: Any) -> Started:
    output = torch.zeros(4)
    inputs = list(torch.full((SIZE, 4), value)) if dist.get_rank() == 1 else None
    return dist.scatter(output, inputs, 1, **how), output, value


@call
def barrier(value: float, **how: Any) -> Started:
    return dist.barrier(**how), torch.tensor(value), value


@call
def shared_zeros(value: float, group: dist.ProcessGroup, async_op: bool) -> Started:
    return None, allfold.shared_zeros(4, group=group), 0


@call
def refused(value: float, **how: Any) -> Started:
    tensor = torch.full((4,), value)
    return dist.all_reduce(tensor, dist.ReduceOp.BAND, **how), tensor, float("nan")
