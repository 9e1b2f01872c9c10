"""A fast, reproducible backend for torch.distributed.

Importing this package registers it: ``torch.distributed.init_process_group("allfold")``.
"""

from . import _torch_version  # Checked first: the extension may not load with another torch.

_torch_version.check()

from _allfold_switch import follow_variable as _follow_variable  # noqa: E402
from _allfold_switch import replace_gloo  # noqa: E402

from . import _operators  # noqa: E402, F401
from ._compression import CompressionState, compression_hook  # noqa: E402
from ._gradient_sum import GradientSum  # noqa: E402
from ._groups import describe, shared_zeros  # noqa: E402
from ._native import Error, load_reducers, op  # noqa: E402
from ._registration import ProcessGroupAllfold  # noqa: E402
from ._registration import register as _register  # noqa: E402
from ._reproducible import ShardSum, exact_sum  # noqa: E402
from ._tensor_parallel import tensor_parallel  # noqa: E402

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
    "tensor_parallel",
]

_register()
_follow_variable()  # In case torch was told not to load its extensions.
