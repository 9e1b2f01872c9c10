"""The layers of a model that tensor_parallel() has split.

A kernel's rounding can depend on the shapes and strides that it is given. So each shard goes
through each such kernel on its own, as a dense tensor, whichever shards share its rank. A rank
with one shard does the same in fewer steps, since Python takes much of a small model's time.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn import functional

_shard_sum = torch.ops.allfold.shard_sum.default


@dataclass(frozen=True)
class Split:
    """How a dimension is cut into shards, and which of those each rank has."""

    widths: tuple[int, ...]
    rank: int
    ranks: int
    group_name: str

    def shards_of(self, rank: int) -> slice:
        """A rank's shards, divided as in ShardSum: evenly, with any extra on the first ranks."""
        each, longer = divmod(len(self.widths), self.ranks)
        return slice(rank * each + min(rank, longer), (rank + 1) * each + min(rank + 1, longer))

    def own_widths(self) -> list[int]:
        return list(self.widths[self.shards_of(self.rank)])

    def own_elements(self) -> slice:
        shards = self.shards_of(self.rank)
        return slice(sum(self.widths[: shards.start]), sum(self.widths[: shards.stop]))


def _copy_of(tensor: torch.Tensor) -> nn.Parameter:
    dense = tensor.detach().clone(memory_format=torch.contiguous_format)
    return nn.Parameter(dense, requires_grad=False)


def _cut(tensor: torch.Tensor, widths: list[int], dim: int) -> Sequence[torch.Tensor]:
    return [shard.contiguous() for shard in tensor.split_with_sizes(widths, dim)]


class ColumnShards(nn.Module):
    """A linear layer split by output features. With `gathers`, it returns all ranks' outputs."""

    def __init__(self, linear: nn.Linear, split: Split, gathers: bool):
        super().__init__()
        self.weight = _copy_of(linear.weight[split.own_elements()])
        self.bias = None if linear.bias is None else _copy_of(linear.bias[split.own_elements()])
        self.widths = split.own_widths()
        self.gathers = gathers
        self.ranks_widths = [sum(split.widths[split.shards_of(r)]) for r in range(split.ranks)]
        self.group_name = split.group_name

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        if len(self.widths) == 1:
            own = functional.linear(features, self.weight, self.bias)
        else:
            weights = self.weight.split_with_sizes(self.widths)
            biases = [None] * len(weights) if self.bias is None else _cut(self.bias, self.widths, 0)
            pairs = zip(weights, biases, strict=True)
            own = torch.cat([functional.linear(features, *pair) for pair in pairs], -1)
        return self._gather(own) if self.gathers else own

    def _gather(self, own: torch.Tensor) -> torch.Tensor:
        widths = self.ranks_widths
        padded = functional.pad(own, (0, max(widths) - own.shape[-1]))
        blocks = torch.ops.allfold.all_gather(padded[None], len(widths), self.group_name)
        return torch.cat([blocks[rank, ..., :width] for rank, width in enumerate(widths)], -1)


class RowShards(nn.Module):
    """A linear layer split by input features, whose shards' products are summed over all ranks.

    The input has only this rank's features. With `selects` it has all, and the layer picks its own.
    """

    weight_0: nn.Parameter  # Each of this rank's shards has a parameter weight_<index>.

    def __init__(self, linear: nn.Linear, split: Split, selects: bool):
        super().__init__()
        self.widths = split.own_widths()
        shards = linear.weight[:, split.own_elements()].split_with_sizes(self.widths, 1)
        for index, shard in enumerate(shards):
            self.register_parameter(f"weight_{index}", _copy_of(shard))
        self.names = [f"weight_{index}" for index in range(len(shards))]
        self.bias = None if linear.bias is None else _copy_of(linear.bias)
        self.selection = split.own_elements() if selects else None
        self.shards = len(split.widths)
        self.group_name = split.group_name

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        if self.selection is not None:
            features = features[..., self.selection]
        if len(self.widths) == 1:
            parts = functional.linear(features.contiguous(), self.weight_0).unsqueeze(0)
        else:
            pairs = zip(_cut(features, self.widths, -1), self.names, strict=True)
            parts = torch.stack([functional.linear(x, getattr(self, name)) for x, name in pairs])
        total: torch.Tensor = _shard_sum(parts, self.shards, self.group_name)
        return total if self.bias is None else total + self.bias


class EmbeddingShards(nn.Module):
    """An embedding split by token. It wraps the model's own module, which may scale the rows."""

    def __init__(self, embedding: nn.Embedding, split: Split):
        super().__init__()
        own = split.own_elements()
        self.first, self.end, self.num_embeddings = own.start, own.stop, embedding.num_embeddings
        embedding.weight = _copy_of(embedding.weight[own])
        embedding.padding_idx = None  # It only matters to gradients.
        self.own = embedding
        self.ranks = split.ranks
        self.group_name = split.group_name

    @property
    def weight(self) -> torch.Tensor:
        return self.own.weight

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        # A token that no rank has stays out of range, and is an error on all of them.
        is_valid = (tokens >= 0) & (tokens < self.num_embeddings)
        is_anothers = is_valid & ((tokens < self.first) | (tokens >= self.end))
        rows = self.own((tokens - self.first).masked_fill(is_anothers, 0))
        # Fill other ranks' rows with -0, since adding -0 changes no value, not even a zero's sign.
        # shard_sum is used because it is never compressed lossily.
        rows = rows.masked_fill(is_anothers[..., None], -0.0)
        total: torch.Tensor = _shard_sum(rows[None], self.ranks, self.group_name)
        return total


class ActivationShards(nn.Module):
    """Applies an activation to each shard separately.

    Torch computes the end of a tensor with scalar code, which rounds differently from its vector
    code. So the result would otherwise depend on which shards share a rank.
    """

    def __init__(self, activation: nn.Module, split: Split):
        super().__init__()
        self.activation = activation
        self.widths = split.own_widths()

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        activate = self.activation.forward
        return torch.cat([activate(shard) for shard in _cut(features, self.widths, -1)], -1)


@dataclass(frozen=True)
class AttentionShards:
    """What attend_by_shards() needs to know, stored on each attention module that calls it."""

    config: Any  # The model's original configuration, which names the real attention function.
    key_heads: list[int]  # The number of key heads in each of this rank's shards.


def attend_by_shards(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    **keywords: Any,
) -> tuple[torch.Tensor, None]:
    """An attention function for transformers. Its inputs have the heads in dimension 1."""
    if attention_mask is not None and attention_mask.dim() == 4 and attention_mask.shape[1] > 1:
        raise ValueError("allfold: a split model cannot take an attention mask for each head")
    shards: AttentionShards = module.allfold_shards
    definitions = sys.modules[type(module).__module__]
    attend = definitions.ALL_ATTENTION_FUNCTIONS.get_interface(
        shards.config._attn_implementation, definitions.eager_attention_forward
    )
    heads = shards.key_heads
    if len(heads) == 1:
        dense = query.contiguous(), key.contiguous(), value.contiguous()
        return attend(module, *dense, attention_mask, **keywords)[0], None
    query_heads = [count * (query.shape[1] // key.shape[1]) for count in heads]
    inputs = zip(
        _cut(query, query_heads, 1), _cut(key, heads, 1), _cut(value, heads, 1), strict=True
    )
    return torch.cat(
        [attend(module, *shard, attention_mask, **keywords)[0] for shard in inputs], 2
    ), None
