"""Torch's C++ interface changes with every release, so the extension runs with just one."""

from pathlib import Path

import torch


def check() -> None:
    record = Path(__file__).with_name("torch_version.txt")
    if not record.exists():
        raise ImportError(f"{record.parent} holds allfold's sources; install them with pip first")
    built = record.read_text().strip()
    if built != str(torch.__version__):
        raise ImportError(
            f"allfold was built against torch {built}, but this is torch {torch.__version__}. "
            "Build it again: pip install --no-build-isolation --no-cache-dir --force-reinstall "
            "--no-deps SOURCE"
        )
