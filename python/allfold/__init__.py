"""A fast, reproducible backend for torch.distributed.

Importing this package registers it: ``torch.distributed.init_process_group("allfold")``.
"""

from . import _torch_version  # First: the extension may not even load beside another torch.

_torch_version.check()

from . import _operators  # noqa: E402, F401
from ._compression import CompressionState, compression_hook  # noqa: E402
from ._gloo_alias import replace_gloo  # noqa: E402
from ._gradient_sum import GradientSum  # noqa: E402
from ._groups import describe, shared_zeros  # noqa: E402
from ._native import Error, load_reducers, op  # noqa: E402
from ._registration import ProcessGroupAllfold  # noqa: E402
from ._registration import register as _register  # noqa: E402
from ._reproducible import ShardSum, exact_sum  # noqa: E402

__all__ = [
    "CompressionState",
    "Error",
    "GradientSum",
    "ProcessGroupAllfold",
    "ShardSum",
    "compression_hook",
    "describe",
    "exact_sum",
    "load_reducers",
    "op",
    "replace_gloo",
    "shared_zeros",
]

_register()
