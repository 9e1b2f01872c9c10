"""The DDP hook, on a model whose gradients are its inputs."""

import copy

import pytest
import torch
import torch.distributed as dist
from reference import same_bits
from torch.nn.parallel import DistributedDataParallel

import allfold

# Odd lengths move the blocks when the buckets are rebuilt. The second is too small to compress.
SIZES = [40_001, 77, 50_003, 33_333]
STEPS = 12


class Linear(torch.nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.weights = torch.nn.ParameterList(torch.zeros(size, dtype=dtype) for size in SIZES)

    def forward(self, values):
        parts = zip(self.weights, values.split(SIZES), strict=True)
        return sum((weight * part).sum() for weight, part in parts)


class Job:
    def __init__(self, group, compression="int8", dtype=torch.float32):
        self.model = DistributedDataParallel(Linear(dtype), process_group=group, bucket_cap_mb=0.1)
        self.state = allfold.CompressionState(compression, group)
        self.layouts = set()
        self.model.register_comm_hook(self.state, self.hook)
        everyones = torch.randn(group.size(), sum(SIZES), generator=torch.manual_seed(1)).to(dtype)
        self.own = everyones[group.rank()]
        self.exact = everyones.double().mean(0)
        self.bound = float(everyones.abs().max()) / 120

    def hook(self, state, bucket):
        self.layouts.add(bucket.buffer().numel())
        return allfold.compression_hook(state, bucket)

    def step(self, values=None):
        self.model.zero_grad()
        self.model(self.own if values is None else values).backward()
        return torch.cat([weight.grad for weight in self.model.parameters()])


@pytest.fixture
def apart(group):
    if " on 1 host" in allfold.describe(group):
        pytest.skip("nothing is compressed on one host")
    return group


def rms(tensor):
    return float(tensor.square().mean().sqrt())


@pytest.mark.parametrize("compression", ["int8", " BF16"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_errors_do_not_add_up_even_when_buckets_are_rebuilt(apart, compression, dtype):
    job = Job(apart, compression, dtype)
    errors = torch.stack([job.step() - job.exact for _ in range(STEPS)])
    assert len(job.layouts) > 1
    assert 0 < errors[0].abs().max() <= job.bound
    # Without feedback the sum would be STEPS errors, and 1.4 if the rebuilding lost one.
    assert rms(errors.sum(0)) < 1.15 * rms(errors[0])


def test_all_ranks_and_all_runs_get_the_same_bits(apart, monkeypatch):
    def run(group):
        job = Job(group)
        return torch.stack([job.step() for _ in range(4)])

    first = run(apart)
    everyones = [torch.empty_like(first) for _ in range(apart.size())]
    dist.all_gather(everyones, first)
    assert all(same_bits(other, first) for other in everyones)
    monkeypatch.setenv("ALLFOLD_SHM", "off" if " on 1 host" in allfold.describe() else "on")
    monkeypatch.setenv("ALLFOLD_BANDWIDTH", "10 Mbit/s")
    assert same_bits(run(dist.new_group()), first)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_gradients(apart, dtype):
    job = Job(apart, dtype=dtype)
    errors = torch.stack([job.step() - job.exact for _ in range(STEPS)])
    assert errors[0].abs().max() <= 2 * job.bound
    assert rms(errors.mean(0)) < rms(errors[0]) / 2


@pytest.mark.parametrize("fault", [torch.inf, torch.nan])
def test_a_skipped_step_leaves_no_trace_in_any_bucket(apart, fault):
    job, fresh = Job(apart), Job(apart)
    for _ in range(3):
        job.step()
        fresh.step()
    overflowing = job.own * 1e30
    if apart.rank() == 1:
        overflowing[5] = fault
    assert job.step(overflowing).isfinite().logical_not().nonzero().tolist() == [[5]]
    fresh.state.reset()
    for _ in range(2):
        assert same_bits(job.step(), fresh.step())


def test_a_loss_scaler_skips_the_step_and_training_goes_on(apart):
    job = Job(apart)
    optimizer = torch.optim.SGD(job.model.parameters(), lr=1)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127, backoff_factor=2.0**-100)
    for _ in range(4):
        optimizer.zero_grad()
        scaler.scale(job.model(job.own)).backward()
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() == 2.0**27
    assert (torch.cat(list(job.model.parameters())) + 3 * job.exact).abs().max() <= job.bound


def test_one_host_is_not_compressed(group):
    if " on 1 host" not in allfold.describe(group):
        pytest.skip("the group spans hosts")
    job = Job(group)
    expected = job.own.clone()
    dist.all_reduce(expected, dist.ReduceOp.AVG, group)
    assert same_bits(job.step(), expected)


def test_other_calls_on_the_group_stay_exact(apart):
    Job(apart).step()
    values = torch.arange(100_000.0)
    dist.all_reduce(values, group=apart)
    assert values.equal(torch.arange(100_000.0) * apart.size())


def test_sparse_gradients_are_averaged_as_they_are(group):
    embedding = torch.nn.Embedding(8, 4, sparse=True)
    model = DistributedDataParallel(embedding, process_group=group)
    model.register_comm_hook(allfold.CompressionState(group=group), allfold.compression_hook)
    model(torch.tensor([group.rank()])).sum().backward()
    assert embedding.weight.grad.to_dense()[: group.size()].eq(1 / group.size()).all()


def test_an_overflow_in_a_sparse_first_bucket_drops_the_errors_too(apart):
    class Mixed(Linear):
        def __init__(self):
            super().__init__(torch.float32)
            self.embedding = torch.nn.Embedding(8, 4, sparse=True)

        def forward(self, values, factor):
            return super().forward(values) + factor * self.embedding(torch.tensor([0])).sum()

    model = DistributedDataParallel(Mixed(), process_group=apart, find_unused_parameters=True)
    model.register_comm_hook(allfold.CompressionState(group=apart), allfold.compression_hook)
    values = torch.randn(sum(SIZES))
    gradients = []
    for scale, factor in (1, 1), (1e30, torch.inf), (1, 1):
        model.zero_grad()
        model(scale * values, factor).backward()
        gradients.append(torch.cat([weight.grad for weight in model.module.weights]))
    assert same_bits(gradients[2], gradients[0])


def test_the_errors_of_complex_parameters_follow_them_too(apart):
    model = DistributedDataParallel(Linear(torch.complex64), process_group=apart, bucket_cap_mb=0.1)
    model.register_comm_hook(allfold.CompressionState(group=apart), allfold.compression_hook)
    values = torch.randn(sum(SIZES), dtype=torch.complex64, generator=torch.manual_seed(1))
    errors = []
    for _ in range(4):
        model.zero_grad()
        model(values).real.backward()
        errors.append(torch.cat([weight.grad for weight in model.parameters()]) - values.conj())
    assert rms(sum(errors).abs()) < 1.15 * rms(errors[0].abs())


def test_a_model_with_the_hook_can_be_copied():
    model = DistributedDataParallel(Linear(torch.float32))
    state = allfold.CompressionState(group=dist.group.WORLD)
    model.register_comm_hook(state, allfold.compression_hook)
    model(torch.ones(sum(SIZES))).backward()
    assert copy.deepcopy(model)(torch.ones(sum(SIZES))) == 0


def test_ranks_that_disagree_get_an_error(group):
    job = Job(group, "bfloat16" if group.rank() == 1 else "int8")
    with pytest.raises(RuntimeError, match=r"disagree on the compression.*int8.*bfloat16"):
        job.step()


def test_a_bad_state_is_refused_when_it_is_made(gloo):
    with pytest.raises(allfold.Error, match="none, bfloat16, int8"):
        allfold.CompressionState("int4")
    with pytest.raises(ValueError, match="backend is gloo"):
        allfold.CompressionState(group=gloo)


def test_the_variable_compresses_a_group_but_not_its_shards(monkeypatch, size):
    monkeypatch.setenv("ALLFOLD_SHM", "off")
    monkeypatch.setenv("ALLFOLD_COMPRESS", "int8")
    group = dist.new_group()
    exact = torch.arange(100_000.0) * size
    values = torch.arange(100_000.0)
    shards = allfold.ShardSum(values, size, group)
    shards.add(values)
    assert shards.all_reduce().equal(exact)
    dist.all_reduce(values, group=group)
    assert not values.equal(exact)
    assert ((values - exact).abs() <= (exact + 32 * size) / 120).all()
    assert "int8 compression" in allfold.describe(group)
