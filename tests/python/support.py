"""What the Python package's tests share. MESHFUSE_DEVICE=cuda runs them on a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import torch

ROOT = Path(__file__).parents[2]
DEVICE = "cuda" if os.environ.get("MESHFUSE_DEVICE") == "cuda" else "cpu"


def drawn(*shape, dtype=torch.float32, seed=0):
    """Seeded, and the same on every rank."""
    generator = torch.Generator().manual_seed(seed)
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(shape, generator=generator, dtype=dtype).to(DEVICE)
    return torch.randint(0, 2 if dtype == torch.bool else 5, shape, generator=generator).to(
        DEVICE, dtype
    )


def started(launcher, ranks, script, *words):
    """Runs a script of this folder on several processes."""
    start = {
        "mpirun": [ROOT / "launch/mpirun", str(ranks), sys.executable],
        "torchrun": [
            sys.executable,
            "-m",
            "torch.distributed.run",
            "--standalone",
            "--local-addr=127.0.0.1",
            f"--nproc-per-node={ranks}",
        ],
    }[launcher]
    words = [*start, Path(__file__).with_name(script), *words]
    return subprocess.run(words, capture_output=True, text=True, timeout=600, check=False)
