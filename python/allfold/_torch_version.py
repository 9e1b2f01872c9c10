"""Checks torch's version against the build's, since each release changes the C++ interface."""

import importlib
from pathlib import Path

import torch
import torch.distributed


def check() -> None:
    record = Path(__file__).with_name("torch_version.txt")
    if not record.exists():
        raise ImportError(f"{record.parent} holds allfold's sources; install them with pip first")
    # The part of a version after "+" names the build, such as "cpu". The record has that part only
    # if the extension depends on it.
    built = record.read_text().strip()
    if built not in (str(torch.__version__), torch.__version__.partition("+")[0]):
        raise ImportError(
            f"allfold was built against torch {built}, but this is torch {torch.__version__}. "
            "Install the wheel for this torch, or build it again: pip install --no-build-isolation "
            "--no-cache-dir --force-reinstall --no-deps SOURCE"
        )
    try:
        importlib.import_module("._native", __package__)
    except ImportError as error:
        if "unknown base type" not in str(error):
            raise
        raise ImportError(
            "allfold and this torch were built with different versions of pybind11. A wheel serves "
            "PyTorch's own builds only. For conda-forge's torch, build allfold from its source, "
            "with the pybind11 that this torch was built with"
        ) from error
