"""The package's source against its stubs, which only a build has."""

import subprocess
import sys
from pathlib import Path

import meshfuse as mf
from support import ROOT


def test_mypy_finds_nothing():
    package = Path(mf.__file__).parent
    words = [
        sys.executable,
        "-m",
        "mypy",
        "--config-file",
        ROOT / "pyproject.toml",
        "-p",
        "meshfuse",
    ]
    result = subprocess.run(words, cwd=package.parent, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
