"""Trains a small transformer to the same weights on any number of ranks, even if one is killed.

    python python/examples/any_ranks.py --ranks 3
    python python/examples/any_ranks.py --ranks 4 --kill 2

It starts its own ranks, because torchrun ends them all when one dies.
"""

import argparse
import os
import signal
import sys
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from same_weights import LENGTH, VOCABULARY, Transformer, digest_of
from torch import nn

import allfold

SHARDS = 6
STEPS = 12


def loss_of(model: nn.Module, step: int, shard: int) -> torch.Tensor:
    """All that is random follows from the step and the shard, and never from the rank."""
    torch.manual_seed(step * SHARDS + shard)
    text = torch.randint(VOCABULARY, (4, LENGTH))
    logits = model(text).transpose(1, 2)
    return nn.functional.cross_entropy(logits, (text + 1) % VOCABULARY) / SHARDS


def recover(model: nn.Module, optimizer: torch.optim.Optimizer, step: int, lost: int) -> int:
    """Some survivors may have finished the step that the others failed in. All go on from them."""
    dist.shrink_group([lost], shrink_flags=dist.distributed_c10d.SHRINK_ABORT)
    steps = [0] * dist.get_world_size()
    dist.all_gather_object(steps, step)
    if min(steps) < max(steps):
        state = [model.state_dict(), optimizer.state_dict()]
        dist.broadcast_object_list(state, src=steps.index(max(steps)))
        model.load_state_dict(state[0])
        optimizer.load_state_dict(state[1])
    return max(steps)


def train(rank: int, ranks: int, folder: Path, victim: int | None) -> None:
    torch.set_num_threads(1)  # The order of torch's own sums depends on it.
    # The store must outlive any rank, so none of them serves it.
    dist.init_process_group("allfold", f"file://{folder}/store", rank=rank, world_size=ranks)
    model = Transformer()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    gradients = allfold.GradientSum(model.parameters(), SHARDS)
    step = 0
    while step < STEPS:
        try:
            for shard in gradients:
                torch.autograd.backward(loss_of(model, step, shard))
            if rank == victim and step == STEPS // 2:
                os.kill(os.getpid(), signal.SIGKILL)
            gradients.all_reduce()
        except allfold.Error as error:
            if error.code != "remote" or error.rank is None:
                raise
            step = recover(model, optimizer, step, error.rank)
            continue
        optimizer.step()
        step += 1
    if dist.get_rank() == 0:
        loss = loss_of(model, STEPS, 0).item() * SHARDS
        print(f"{dist.get_world_size()} ranks: loss {loss:.3f}, weights {digest_of(model)}")
    dist.destroy_process_group()


def launch(ranks: int, victim: int | None) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        processes = [
            torch.multiprocessing.get_context("spawn").Process(
                target=train, args=(rank, ranks, Path(folder), victim)
            )
            for rank in range(ranks)
        ]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
    return all(process.exitcode == 0 for rank, process in enumerate(processes) if rank != victim)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--kill", type=int, metavar="RANK", help="kills this rank halfway")
    options = parser.parse_args()
    if options.ranks < (1 if options.kill is None else 2):
        parser.error("there are too few ranks")
    if options.kill is not None and options.kill not in range(options.ranks):
        parser.error(f"there is no rank {options.kill}")
    if options.kill is not None and not hasattr(dist, "shrink_group"):
        parser.error(f"torch {torch.__version__} has no shrink_group")
    sys.exit(0 if launch(options.ranks, options.kill) else "a rank failed")
