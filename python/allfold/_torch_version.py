"""Checks torch's version against the build's, since each release changes the C++ interface."""

from pathlib import Path

import torch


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
