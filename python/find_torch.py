"""Prints, as a CMake list: torch's version, whether it has CUDA, its libraries, its headers."""

import sys
from pathlib import Path

try:
    import torch
except ImportError as error:
    sys.exit(
        f"allfold is built against the torch that will run it, but: {error}. Install torch and "
        "scikit-build-core, and give pip --no-build-isolation."
    )

if torch.__version__ < "2.10":
    sys.exit(f"allfold needs torch 2.10 or later; this is {torch.__version__}.")
if not (torch.distributed.is_available() and torch.distributed.is_gloo_available()):
    sys.exit("allfold needs a torch that has torch.distributed and its gloo backend.")

package = Path(torch.__file__).parent
headers = package / "include"
if not (headers / "torch").is_dir():  # conda keeps them with the environment's.
    headers = Path(sys.base_prefix) / "include"
print(torch.__version__, torch.version.cuda is not None, package / "lib", headers, sep=";")
