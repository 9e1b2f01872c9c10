"""Calls from a future's callbacks keep the order in which the callbacks were added.

Rank 0 comes late and waits for a future before it adds a callback, so that runs at once. The other
ranks' callbacks run later, on allfold's threads, and slowly.
"""

import time
from collections.abc import Callable
from typing import Any

import pytest
import torch
import torch.distributed as dist
from torch.futures import Future


class Sums:
    """Calls that differ only in their values, so nothing but their order keeps them apart."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        self.group = group
        self.tensors: dict[int, torch.Tensor] = {}

    def start(self, value: int) -> Future[Any]:
        self.tensors[value] = tensor = torch.full((4,), value)
        return dist.all_reduce(tensor, group=self.group, async_op=True).get_future()

    def start_first(self) -> Future[Any]:
        time.sleep(0.03 if self.group.rank() == 0 else 0)
        return self.start(1)

    def completed_on_rank_0(self, future: Future[Any]) -> Future[Any]:
        if self.group.rank() == 0:
            future.wait()
        return future

    def callback(self, value: int) -> Callable[[Future[Any]], None]:
        def run(_: Future[Any]) -> None:
            time.sleep(0 if self.group.rank() == 0 else 0.02)
            self.start(value).wait()

        return run

    def check(self, *values: int) -> None:
        dist.barrier(self.group)
        results = {value: tensor.tolist() for value, tensor in self.tensors.items()}
        assert results == {value: [value * self.group.size()] * 4 for value in values}


@pytest.fixture
def sums(group: dist.ProcessGroup) -> Sums:
    dist.barrier(group)
    return Sums(group)


@pytest.mark.parametrize("add", ["then", "add_done_callback"])
def test_a_callback_comes_before_later_calls(sums: Sums, add: str) -> None:
    getattr(sums.completed_on_rank_0(sums.start_first()), add)(sums.callback(10))
    sums.start(100)
    sums.check(1, 10, 100)


def test_callbacks_come_after_earlier_calls_and_callbacks(sums: Sums) -> None:
    first, second = sums.start_first(), sums.start(10)
    sums.completed_on_rank_0(second).then(sums.callback(100))
    first.then(sums.callback(1000))
    sums.check(1, 10, 100, 1000)


def test_a_tree_of_callbacks(sums: Sums) -> None:
    root = sums.completed_on_rank_0(sums.start_first())
    child = root.then(sums.callback(10))
    root.then(sums.callback(100))
    sums.start(1000)
    child.then(sums.callback(10_000))
    sums.check(1, 10, 100, 1000, 10_000)


def test_a_callback_may_wait_for_one_on_another_group(sums: Sums) -> None:
    def through_the_world(_: Future[Any]) -> None:
        world = Sums(dist.group.WORLD)
        world.completed_on_rank_0(world.start_first()).then(sums.callback(10)).wait()

    sums.start_first().then(through_the_world)
    sums.start(100)
    sums.check(1, 10, 100)


def test_the_gloo_backends_calls_keep_the_order_too(sums: Sums, size: int) -> None:
    tensors = [torch.tensor([value]) for value in (1.0, 2.0)]

    def reduce_on_gloo(index: int, delay: float = 0) -> None:
        time.sleep(delay)
        sums.group.allreduce([tensors[index], torch.zeros(1)]).wait()

    sums.completed_on_rank_0(sums.start_first()).then(lambda _: reduce_on_gloo(0, 0.02))
    reduce_on_gloo(1)
    sums.check(1)
    assert [tensor.item() for tensor in tensors] == [size, 2 * size]


def test_a_callback_without_a_place_does_not_wait_for_one_that_follows_it(sums: Sums) -> None:
    root = sums.start_first()
    collected = torch.futures.collect_all([root]).then(sums.callback(10))
    torch.futures.wait_all([collected, root.then(lambda _: None)])
    sums.check(1, 10)


def test_a_callback_gets_its_own_future_and_may_raise(sums: Sums, size: int) -> None:
    root = sums.start_first()
    failed = root.then(lambda _: 1 / 0)
    sibling = root.then(lambda future: future.value()[0].sum().item())
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        failed.then(lambda future: future.value()).wait()
    assert torch.futures.wait_all([sibling]) == [4 * size]
    sums.check(1)


@pytest.mark.parametrize("async_op", [False, True], ids=["blocking", "async"])
@pytest.mark.parametrize("collected", [False, True], ids=["then", "collect_all"])
def test_a_barrier_ends_after_earlier_callbacks(
    group: dist.ProcessGroup, rank: int, async_op: bool, collected: bool
) -> None:
    time.sleep(0.03 if rank == 0 else 0)
    work = dist.all_reduce(torch.ones(4), group=group, async_op=True)
    future = torch.futures.collect_all([work.get_future()]) if collected else work.get_future()
    slow = future.then(lambda _: time.sleep(0.03 if rank == 0 else 0.1))
    if barrier := dist.barrier(group, async_op):
        barrier.wait()
    assert (slow.done(), work.is_completed()) == (True, True)


def test_a_callback_may_make_a_barrier(sums: Sums) -> None:
    sums.start_first().then(lambda _: dist.barrier(sums.group)).wait()
    sums.check(1)
