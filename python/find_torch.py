"""Prints, as a CMake list: torch's version, whether it has CUDA and a GPU, its libraries, its
headers, and any definitions that an extension needs."""

import sys
from pathlib import Path

try:
    import torch
except ImportError as error:
    sys.exit(
        f"allfold is built against the torch that will run it, but: {error}. Install torch and "
        "scikit-build-core, and give pip --no-build-isolation."
    )

if torch.__version__ < "2.7":
    sys.exit(f"allfold needs torch 2.7 or later; this is {torch.__version__}.")
if not (torch.distributed.is_available() and torch.distributed.is_gloo_available()):
    sys.exit("allfold needs a torch that has torch.distributed and its gloo backend.")

package = Path(torch.__file__).parent
headers = package / "include"
if not (headers / "torch").is_dir():  # conda keeps them with the environment's.
    headers = Path(sys.base_prefix) / "include"
cuda = torch.version.cuda is not None, torch.cuda.device_count() > 0
# An older pybind11 shares classes only between modules that name the same compiler.
tags = [f"PYBIND11_{tag}" for tag in ("COMPILER_TYPE", "STDLIB", "BUILD_ABI")]
definitions = [f'{tag}="{value}"' for tag in tags if (value := getattr(torch._C, f"_{tag}", None))]
print(torch.__version__, *cuda, package / "lib", headers, *definitions, sep=";")
