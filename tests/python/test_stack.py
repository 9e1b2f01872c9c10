"""The libraries and tools that sit on a process group."""

import json
import math
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from processes import free_port, run_ranks
from reference import same_bits, sample
from same_weights import Transformer, train
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parameters_to_vector

import allfold

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(tmp_path):
    port = free_port()

    def run(scenario, *arguments, size=2):
        def as_torchrun(rank):
            place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size}
            variables = {**place, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
            return {name: str(value) for name, value in variables.items()}

        assert run_ranks(scenario, size, tmp_path, as_torchrun, *arguments) == [0] * size

    return run


def assert_same_everywhere(model):
    weights = parameters_to_vector(model.parameters()).detach()
    assert same_bits(torch.ops.allfold.all_reduce(weights, "max"), weights)


def under_the_name_gloo(job):
    allfold.replace_gloo()
    allfold.replace_gloo()
    job.connect(backend="gloo")
    for group in dist.group.WORLD, dist.new_group(), dist.new_group(backend="cpu:gloo"):
        assert allfold.describe(group).startswith("2 ranks")
        assert dist.get_backend(group).endswith("gloo")
    assert dist.get_backend() is dist.Backend.GLOO
    dist.monitored_barrier()
    model = DistributedDataParallel(Transformer())
    train(model, 2)
    assert_same_everywhere(model)
    dist.destroy_process_group()


def test_it_can_take_the_name_gloo(run):
    run(under_the_name_gloo)


def after_a_new_start(job):
    for name, backend in ("first", "allfold"), ("second", "gloo"), ("third", "allfold"):
        job.connect(name=name, backend=backend)
        world = dist.group.WORLD  # A program may keep it.
        assert torch.ops.allfold.all_reduce_(torch.ones(1)).item() == world.size()
        dist.destroy_process_group()
    with pytest.raises(allfold.Error, match="no default process group"):
        torch.ops.allfold.all_reduce_(torch.ones(1))


def test_the_operators_follow_the_default_group(run):
    run(after_a_new_start)


def beside_another_backend(job, other):
    job.connect(backend=f"cuda:{other},cpu:allfold")
    assert allfold.describe().startswith("2 ranks")
    names = [None] * job.size
    dist.all_gather_object(names, f"rank {job.rank}")
    assert names == ["rank 0", "rank 1"]
    for device in ["cpu", job.rank] if other == "nccl" else ["cpu"]:
        tensor = torch.ones(4, device=device)
        dist.all_reduce(tensor)
        assert torch.ops.allfold.all_reduce(tensor).tolist() == [4] * 4
    dist.destroy_process_group()


@pytest.mark.parametrize("other", ["gloo", "nccl"])
def test_it_takes_the_cpu_beside_another_backend(run, other):
    if other == "nccl" and torch.cuda.device_count() < 2:
        pytest.skip("torch makes an NCCL group only where each rank has a GPU")
    run(beside_another_backend, other)


def sharded_model(mesh):
    model = Transformer()
    for module in *model.layers, model:
        fully_shard(module, mesh=mesh)
    return model, torch.optim.Adam(model.parameters())


def whole_weights(model):
    return parameters_to_vector(parameter.full_tensor() for parameter in model.parameters())


def checkpoints(job):
    job.connect()
    mesh = init_device_mesh("cpu", (job.size,))
    model, optimizer = sharded_model(mesh)
    train(model, 2)
    optimizer.step()
    state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))
    checkpoint.save(state, checkpoint_id=job.folder / "now")
    checkpoint.async_save(state, checkpoint_id=job.folder / "later").result()
    for name in "now", "later":
        restored, its_optimizer = sharded_model(mesh)
        state = dict(zip(state, get_state_dict(restored, its_optimizer), strict=True))
        checkpoint.load(state, checkpoint_id=job.folder / name)
        set_state_dict(
            restored,
            its_optimizer,
            model_state_dict=state["model"],
            optim_state_dict=state["optimizer"],
        )
        assert same_bits(whole_weights(restored).detach(), whole_weights(model).detach())


def test_distributed_checkpoints_of_an_fsdp_model(run):
    run(checkpoints, size=3)


def flight_recorder(job):
    job.connect()

    def states():
        dump = torch._C._distributed_c10d._dump_fr_trace_json(backend="allfold")
        return [(entry["profiling_name"], entry["state"]) for entry in json.loads(dump)["entries"]]

    dist.all_reduce(torch.ones(4))
    if job.rank == 1:
        job.await_note("looked")
    work = dist.broadcast(torch.ones(4), 1, async_op=True)
    if job.rank == 0:
        time.sleep(0.1)
        assert states() == [("allfold:all_reduce", "completed"), ("allfold:broadcast", "scheduled")]
        job.note("looked")
    work.wait()
    assert states()[-1] == ("allfold:broadcast", "completed")


@pytest.mark.skipif(torch.__version__ < "2.16", reason="older torch records only its own backends")
def test_the_flight_recorder_shows_the_call_that_a_rank_is_in(run):
    run(flight_recorder)


def tiny_llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 48, "intermediate_size": 50, "vocab_size": 30, "num_hidden_layers": 2}
    return LlamaForCausalLM(LlamaConfig(**sizes, num_attention_heads=6, num_key_value_heads=3))


def hugging_faces_trainer(job, start):
    from transformers import Trainer, TrainingArguments

    allfold.replace_gloo() if start == "replace_gloo" else dist.init_process_group("allfold")
    texts = [(torch.arange(8) + first) % 30 for first in range(32)]
    data = [{"input_ids": text, "labels": text} for text in texts]
    arguments = TrainingArguments(
        job.folder, use_cpu=True, max_steps=20, learning_rate=0.01, ddp_backend="gloo", report_to=[]
    )
    trainer = Trainer(tiny_llama(), arguments, train_dataset=data, eval_dataset=data)
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < math.log(30) / 2  # Half of a guess's.
    assert allfold.describe().startswith("2 ranks")
    assert isinstance(trainer.model_wrapped, DistributedDataParallel)
    assert_same_everywhere(trainer.model)


@pytest.mark.parametrize("start", ["replace_gloo", "init_process_group"])
def test_hugging_faces_trainer(run, start):
    run(hugging_faces_trainer, start)


def accelerate(job):
    from accelerate import Accelerator

    allfold.replace_gloo()
    accelerator = Accelerator(cpu=True)
    model = accelerator.prepare(Transformer())
    assert isinstance(model, DistributedDataParallel)
    train(model, 2)
    assert allfold.describe().startswith("2 ranks")
    assert_same_everywhere(model)
    gathered = accelerator.gather(sample(job.rank, 3))
    assert same_bits(gathered, torch.cat([sample(0, 3), sample(1, 3)]))


def test_accelerate(run):
    run(accelerate)


def pipelining(job):
    import pipeline as example

    job.connect()
    assert example.train()


def test_a_pipeline_trains_as_the_whole_model_does(run):
    run(pipelining, size=3)


@pytest.mark.full
def test_torchft_goes_on_after_a_lost_replica():
    isolate = ["unshare", "--net", "--map-root-user", "sh", "-c"]  # It listens on all addresses.
    if subprocess.run([*isolate, "ip link set lo up"]).returncode != 0:
        pytest.skip("this machine does not allow network namespaces")
    example = [sys.executable, ROOT / "python/examples/lost_replica.py"]
    command = [*isolate, 'ip link set lo up && exec "$@"', "sh", *example]
    lines = subprocess.check_output(command, text=True, timeout=300).splitlines()
    assert lines[0] == "step 0 on 3 replicas is done"
    assert "step 3 on 3 replicas has failed" in lines
    assert lines[-1] == "step 5 on 2 replicas is done"
