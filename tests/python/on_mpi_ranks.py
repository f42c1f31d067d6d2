"""NumPy arrays on three processes, with mpi4py's communicators or without."""

import sys

import meshfuse as mf
import numpy as np


def transposes(world):
    whole = np.arange(35.0).reshape(5, 7)
    rows = mf.Mesh({"x": None})["x:balanced, _"]
    own = np.array_split(whole, world.size)[world.rank].copy()
    result = mf.fuse(lambda a, row: (a + row).T.pin(rows))(
        mf.borrow(own, whole.shape, rows, world), np.ones(7)
    )
    np.testing.assert_array_equal(
        np.from_dlpack(result), np.array_split(whole.T + 1, world.size)[world.rank]
    )


if sys.argv[1] == "mpi4py":
    from mpi4py import MPI

    half = MPI.COMM_WORLD.Split(MPI.COMM_WORLD.rank % 2, -MPI.COMM_WORLD.rank)
    world = mf.join(half, device="host")
    assert (world.rank, world.size) == (half.rank, half.size)
    transposes(world)
    del world
    assert half.allreduce(1) == half.size
    half.Free()
world = mf.join(device="host", timeout=500)
if sys.argv[1] == "raises" and world.rank == 1:
    raise ValueError("a mistake of rank 1")
transposes(world)
# With no world, each process has its own arrays.
assert mf.fuse(mf.neg)(np.array([world.rank]))[0] == -world.rank
print("passed", flush=True)
