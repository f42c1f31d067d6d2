"""A fusion compiler and runtime for many GPUs."""

from typing import Any

from ._core import *  # noqa: F403
from ._core import version
from .arrays import borrow as borrow
from .tracing import Function as Function
from .tracing import fuse as fuse
from .tracing import into as into
from .worlds import join as join
from .worlds import launch as launch  # type: ignore[assignment]
from .worlds import synchronize as synchronize

__version__ = version()


def redistribute(tensor: Any, device_mesh: Any = None, placements: Any = None) -> Any:
    """As `DTensor.redistribute`, in one exchange of only the bytes that each rank lacks."""
    from . import dtensors

    return dtensors.redistribute(tensor, device_mesh, placements)
