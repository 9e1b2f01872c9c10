"""Runs the manual's Python."""

import re
import subprocess
from pathlib import Path

import pytest
from processes import torchrun

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(f"docs/{n}.md" for n in ("pytorch", "serving", "reproducibility", "compression")),
    ],
)
def test_its_python_runs(page, tmp_path):
    text = (ROOT / page).read_text()
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    script = tmp_path / "page.py"
    script.write_text(
        "".join(["import torch\n", *blocks])
        + "assert torch.distributed.get_backend() == 'allfold'\n"
    )
    subprocess.run([*torchrun(2), script], check=True, timeout=200)
