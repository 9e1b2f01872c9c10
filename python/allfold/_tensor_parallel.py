"""Splits a transformers model by its tp_plan. The layers that result are in _sharded_layers."""

import copy
import importlib
import itertools
import operator
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from . import _sharded_layers as layers
from ._groups import backend_of

_ATTENTION = "allfold_shards"
_UNSPLIT_STYLES = {"replicate", "replicated_with_grad_allreduce"}

# Shards' widths are multiples of this many features where possible. Each shard then begins on a
# cache line, so its alignment does not depend on the number of ranks.
_GRANULE = 32


def tensor_parallel(model: nn.Module, shards: int, group: dist.ProcessGroup | None = None) -> None:
    """Splits a transformers model in place, for inference, and keeps only this rank's weights.

    Its results have the same bits on any number of ranks up to `shards`. Every rank must start from
    the same model. If this raises ValueError, the model is unchanged.

    Unless OMP_NUM_THREADS is set, it leaves torch with one thread.
    """
    backend_of(group)  # It raises unless the group is allfold's.
    group = dist.group.WORLD if group is None else group
    assert group is not None
    shards = operator.index(shards)
    if shards < group.size():
        raise ValueError(f"allfold: {shards} shards are too few for {group.size()} ranks")
    plan = _Plan(model, shards, group)
    transformers = importlib.import_module("transformers")
    transformers.AttentionInterface.register(_ATTENTION, layers.attend_by_shards)
    plan.apply()
    # Torch's matrix products round differently with another number of threads. torchrun gives each
    # rank one thread if there are several ranks, but leaves all cores to a lone rank.
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)


class _Plan:
    """How to split a model. The constructor checks everything, and only apply() changes it."""

    def __init__(self, model: nn.Module, shards: int, group: dist.ProcessGroup):
        self._model, self._shards, self._group = model, shards, group
        self._replacements: dict[str, Callable[[Any], nn.Module]] = {}
        self._attention: list[tuple[nn.Module, list[int]]] = []
        blocks: dict[str, dict[str, str]] = defaultdict(dict)
        for name, style in self._styles().items():
            if style in ("colwise", "rowwise"):
                blocks[name.rpartition(".")[0]][name] = style
            elif style == "colwise_gather_output":
                split = self._split(name, self._linear(name).out_features)
                self._replacements[name] = partial(layers.ColumnShards, split=split, gathers=True)
            elif style == "rowwise_split_input":
                split = self._split(name, self._linear(name).in_features)
                self._replacements[name] = partial(layers.RowShards, split=split, selects=True)
            elif style == "embedding_rowwise":
                self._add_embedding(name)
            elif style not in _UNSPLIT_STYLES:
                raise self._refusal(f"its tp_plan has the style '{style}', for {name}")
        for name, members in blocks.items():
            self._add_block(name, members)

    def apply(self) -> None:
        tied: dict[int, Any] = {}  # The first copy of each whole weight, by its id.
        originals = {name: self._model.get_submodule(name) for name in self._replacements}
        weights = {
            name: id(getattr(module, "weight", module)) for name, module in originals.items()
        }
        for name, replace in self._replacements.items():
            layer = replace(originals.pop(name))  # Each whole weight is freed before the next copy.
            self._model.set_submodule(name, layer)
            holder = layer.own if isinstance(layer, layers.EmbeddingShards) else layer
            if isinstance(layer, layers.EmbeddingShards | layers.ColumnShards):
                holder.weight = tied.setdefault(weights[name], holder.weight)
        for module, key_heads in self._attention:
            vars(module)["allfold_shards"] = layers.AttentionShards(module.config, key_heads)
            config: Any = copy.copy(module.config)
            config._attn_implementation = _ATTENTION
            module.config = config

    def _styles(self) -> dict[str, str]:
        """Returns the tp_plan's style for each module or parameter that has one, by name."""
        model = self._model
        plan = getattr(model, "tp_plan", None)
        if any(isinstance(module, layers.RowShards) for module in model.modules()):
            raise self._refusal("it has been split already")
        if not plan:
            raise self._refusal("it has no tp_plan")
        names = (
            name for name, _ in itertools.chain(model.named_modules(), model.named_parameters())
        )
        patterns = {name: re.sub(r"(?<![^.])\d+(?![^.])", "*", name) for name in names}
        styles = {
            name: plan.get(name) or plan[pattern]
            for name, pattern in patterns.items()
            if name in plan or pattern in plan
        }
        # An embedding whose weight is tied to a split layer is split too. Otherwise it would keep
        # the whole weight in memory.
        modules = dict(model.named_modules())
        gathered = [modules.get(n) for n, s in styles.items() if s == "colwise_gather_output"]
        for name, module in modules.items():
            if isinstance(module, nn.Embedding) and any(
                module.weight is getattr(other, "weight", None) for other in gathered
            ):
                styles[name] = "embedding_rowwise"
        if not any(style.startswith("rowwise") for style in styles.values()):
            raise self._refusal("its tp_plan leaves its layers whole")
        return styles

    def _add_embedding(self, name: str) -> None:
        embedding = self._model.get_submodule(name)
        if not isinstance(embedding, nn.Embedding):
            raise self._refusal(f"{name} is a {type(embedding).__name__}, not an Embedding")
        split = self._split(name, embedding.num_embeddings)
        self._replacements[name] = partial(layers.EmbeddingShards, split=split)

    def _add_block(self, name: str, members: dict[str, str]) -> None:
        """A block's column layers feed its row layers, so they are all cut in the same places."""
        if set(members.values()) != {"colwise", "rowwise"}:
            raise self._refusal(f"the shards of {name} are not summed within it")
        block = self._model.get_submodule(name)
        sizes = {
            member: getattr(
                self._linear(member), "out_features" if style == "colwise" else "in_features"
            )
            for member, style in members.items()
        }
        if "Attention" in type(block).__name__:
            units = self._add_attention(name, block)
        else:
            units = self._add_activations(name, block, set(sizes.values()))
        count = sum(units.widths)
        for member, size in sizes.items():
            if size % count != 0:
                raise self._refusal(f"the {size} features of {member} are not {count} equal heads")
            split = self._split_of([width * size // count for width in units.widths])
            self._replacements[member] = (
                partial(layers.ColumnShards, split=split, gathers=False)
                if members[member] == "colwise"
                else partial(layers.RowShards, split=split, selects=False)
            )

    def _add_attention(self, name: str, block: nn.Module) -> layers.Split:
        """Query heads stay with the key and value heads that they read."""
        definitions = vars(sys.modules[type(block).__module__])
        config: Any = getattr(block, "config", None)
        if (
            not {"ALL_ATTENTION_FUNCTIONS", "eager_attention_forward"} <= set(definitions)
            or not config
        ):
            raise self._refusal(f"{name} does not use transformers' AttentionInterface")
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        if heads < self._shards:
            raise self._refusal(f"{name} has {heads} key and value heads, and each shard needs one")
        split = self._split_of(_even_widths(heads, self._shards))
        self._attention.append((block, split.own_widths()))
        return split

    def _add_activations(self, name: str, block: nn.Module, sizes: set[int]) -> layers.Split:
        if len(sizes) > 1:
            raise self._refusal(f"the layers of {name} have different widths, {sorted(sizes)}")
        activations = [
            child
            for child, module in block.named_children()
            if not list(module.parameters()) and not isinstance(module, nn.Dropout | nn.Identity)
        ]
        if not activations:
            raise self._refusal(f"the activation of {name} is not a module")
        split = self._split(name, sizes.pop())
        for child in activations if len(split.own_widths()) > 1 else ():
            self._replacements[f"{name}.{child}"] = partial(layers.ActivationShards, split=split)
        return split

    def _linear(self, name: str) -> nn.Linear:
        module = dict(self._model.named_modules()).get(name)
        if type(module) is not nn.Linear:
            raise self._refusal(f"{name} is not a plain Linear")
        return module

    def _split(self, name: str, size: int) -> layers.Split:
        if size < self._shards:
            raise self._refusal(f"{name} has only {size} features")
        granule = _GRANULE if size >= 4 * _GRANULE * self._shards else 1
        widths = [count * granule for count in _even_widths(size // granule, self._shards)]
        widths[-1] += size % granule
        return self._split_of(widths)

    def _split_of(self, widths: list[int]) -> layers.Split:
        group = self._group
        return layers.Split(tuple(widths), group.rank(), group.size(), group.group_name)

    def _refusal(self, reason: str) -> ValueError:
        model = type(self._model).__name__
        return ValueError(
            f"allfold: cannot split this {model} into {self._shards} shards: {reason}"
        )


def _even_widths(count: int, shards: int) -> list[int]:
    return [count * (shard + 1) // shards - count * shard // shards for shard in range(shards)]
