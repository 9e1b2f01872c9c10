"""The released commit's examples, taken from git, must run on today's package."""

import subprocess
from pathlib import Path

import pytest
from processes import torchrun

ROOT = Path(__file__).parents[2]
RELEASE = "465b5f6"


def git(*arguments: str) -> str:
    return subprocess.check_output(["git", "-C", ROOT, *arguments], text=True)


def test_its_examples_run(tmp_path: Path) -> None:
    try:
        paths = git("ls-tree", "--name-only", RELEASE, "python/examples/").split()
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip(f"there is no git history with the released commit {RELEASE}")
    examples = {tmp_path / Path(path).name: path for path in paths if path.endswith(".py")}
    assert examples
    for copy, path in examples.items():
        copy.write_text(git("show", f"{RELEASE}:{path}"))
    for copy in examples:
        subprocess.run([*torchrun(2), copy], check=True, timeout=300)
