"""The package on several processes."""

import pytest
from support import started


@pytest.mark.parametrize(
    ("launcher", "ranks", "words"),
    [
        ("mpirun", 3, ["on_mpi_ranks.py", "plain"]),
        ("mpirun", 3, ["on_mpi_ranks.py", "mpi4py"]),
        ("torchrun", 4, ["on_torch_ranks.py"]),
    ],
)
def test_every_rank_passes(launcher, ranks, words):
    result = started(launcher, ranks, *words)
    assert (result.returncode, result.stdout.count("passed")) == (0, ranks), result.stderr


def test_an_exception_on_one_rank_reaches_the_others():
    result = started("mpirun", 3, "on_mpi_ranks.py", "raises")
    assert result.returncode != 0
    assert "rank 1: ValueError: a mistake of rank 1" in result.stderr
