"""How a Python process comes to be a rank."""

import functools
import itertools
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

from . import _core
from ._core import World, WorldOptions

_in_use: "weakref.WeakSet[World]" = weakref.WeakSet()
# What holds plans, and can `forget` a world's.
holders: "weakref.WeakSet[Any]" = weakref.WeakSet()


@functools.cache
def _abort_on_uncaught_exceptions() -> None:
    earlier = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        earlier(kind, error, traceback)
        # The other ranks would otherwise wait for this one until their deadline.
        for world in list(_in_use):
            if world.size > 1:
                world.abort(f"{kind.__name__}: {error}")

    sys.excepthook = hook


def noted(world: World) -> World:
    _in_use.add(world)
    if world.size > 1:
        _abort_on_uncaught_exceptions()
    return world


def join(communicator: Any = None, **options: Any) -> World:
    """The processes of an mpi4py communicator, or those of mpirun, srun or torchrun, or this one.

    The options are those of `WorldOptions`. Collective.
    """
    settings = WorldOptions(**options)
    if communicator is not None:
        return noted(World.join_mpi(communicator.py2f(), settings))
    if "TORCHELASTIC_RUN_ID" in os.environ:
        from .dtensors import join_torchrun

        return noted(join_torchrun(settings))
    return noted(World.join(settings))


def launch(body: Callable[[World], object], **options: Any) -> None:
    """Runs `body` on every rank: in each process under mpirun or srun, or on `ranks` threads."""

    launched = []

    def run(world: World) -> None:
        launched.append(world)
        body(world)

    try:
        _core.launch(WorldOptions(**options), run)
    finally:
        for holder, world in itertools.product(holders, launched):
            holder.forget(world)


@functools.cache
def alone(gpu: int | None) -> World:
    """Where functions of plain arrays run."""
    return noted(World.alone(WorldOptions(device="host" if gpu is None else "cuda", gpu=gpu)))


def synchronize() -> None:
    """Waits for this process's work in every world, and raises what went wrong in it."""
    for world in list(_in_use):
        world.synchronize()
