"""Sends and receives."""

import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from reference import same_bits, sample

import allfold

LONG = 1 << 21  # Its sender waits for the receiver.


@pytest.fixture
def following(rank, size):
    return (rank + 1) % size


@pytest.fixture
def previous(rank, size):
    return (rank - 1) % size


@pytest.mark.parametrize("count", [0, 1, 5000, LONG])
def test_blocking_sends_around_a_ring(group, rank, following, previous, count):
    received = torch.empty(count)
    dist.send(sample(rank, count), following, group)
    assert dist.recv(received, previous, group) == previous
    assert same_bits(received, sample(previous, count))


def test_tags_are_matched_in_order(group, following, previous):
    counts = [1, LONG, 3, LONG]
    sent = [torch.full((count,), number) for number, count in enumerate(counts)]
    sends = [dist.isend(t, following, group, tag=number // 2) for number, t in enumerate(sent)]
    dist.barrier(group)
    for number in 2, 3, 0, 1:
        received = torch.full_like(sent[number], -1)
        dist.recv(received, previous, group, tag=number // 2)
        assert received.equal(sent[number])
    assert all(send.wait() and send.wait() for send in sends)


def test_any_source(group, rank, size):
    if rank == 0:
        received = torch.empty(LONG)
        sources = []
        for _ in range(size - 1):
            sources.append(dist.recv(received, group=group, tag=9))
            assert same_bits(received, sample(sources[-1], LONG))
        assert sorted(sources) == list(range(1, size))
    else:
        dist.send(sample(rank, LONG), 0, group, tag=9)


def test_a_batch_of_strided_tensors(group, rank, following, previous):
    sent = sample(rank, 60).view(6, 10)
    received = torch.zeros(10, 12)
    backwards = torch.zeros(3, dtype=torch.complex64)
    batch = [
        dist.P2POp(dist.isend, sent.t(), following, group),
        dist.P2POp(dist.irecv, received[:, ::2], previous, group),
        dist.P2POp(dist.isend, torch.full((3,), rank + 1j), previous, group, 1),
        dist.P2POp(dist.irecv, backwards, following, group, 1),
    ]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    assert same_bits(received[:, ::2], sample(previous, 60).view(6, 10).t())
    assert not received[:, 1::2].any()
    assert backwards.tolist() == [following + 1j] * 3


def test_polling_and_futures(group, rank, following, previous):
    first, second = torch.zeros(2, 2 * LONG)[:, ::2]
    polled = dist.irecv(first, previous, group)
    future = dist.irecv(second, previous, group).get_future().then(lambda f: f.value()[0].sum())
    assert not polled.is_completed()
    assert not future.done()
    with pytest.raises(allfold.Error, match="timed out"):
        polled.wait(timedelta(milliseconds=5))
    dist.barrier(group)
    for _ in range(2):
        dist.isend(torch.full((LONG,), rank + 1.0), following, group)  # Nobody keeps it.
    while not polled.is_completed():
        time.sleep(0.001)
    assert first.eq(previous + 1).all()
    assert future.wait() == (previous + 1) * LONG
    dist.barrier(group)


def test_a_message_that_does_not_suit(group, rank, following, previous):
    sends = [dist.isend(sample(rank, 8), following, group) for _ in range(4)]
    for unsuited in torch.zeros(7), torch.zeros(8, dtype=torch.int32):
        with pytest.raises(allfold.Error, match="sent 8 of float32") as raised:
            dist.recv(unsuited, previous, group)
        assert (raised.value.code, raised.value.rank) == ("mismatch", previous)
        assert not unsuited.any()
    storage, longer = torch.zeros(32, dtype=torch.uint8), torch.zeros(9)
    dist.recv(storage, previous, group)
    dist.recv(longer, previous, group)
    assert same_bits(storage.view(torch.float32), sample(previous, 8))
    assert same_bits(longer, torch.cat([sample(previous, 8), torch.zeros(1)]))
    assert all(send.wait() for send in sends)


def test_bad_arguments(group, rank, following):
    for words, call in {
        "itself": lambda: group.send([torch.ones(1)], rank, 0),
        "negative": lambda: group.send([torch.ones(1)], following, -1),
        "one tensor": lambda: group.recv([torch.ones(1)] * 2, following, 0),
        "overlap": lambda: group.recv([torch.ones(1).expand(2)], following, 0),
    }.items():
        with pytest.raises(allfold.Error, match=words):
            call()


def test_objects_and_a_monitored_barrier(group, rank, following, previous):
    objects = [None]
    dist.send_object_list([{"from": rank}], following, group)
    dist.recv_object_list(objects, previous, group)
    assert objects == [{"from": previous}]
    group.monitored_barrier(timedelta(seconds=30))
