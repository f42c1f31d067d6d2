"""The kinds of array that a fused function takes and returns."""

import functools
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

from . import worlds
from ._core import Call, Framework, Fusion, Layout, Mesh, Program, Tensor, UsageError, World


@dataclass(frozen=True)
class Held:
    """What tracing knows of an array. Only a sharded one has a layout."""

    dtype: str
    shape: tuple[int, ...]
    world: World
    layout: Layout | None = None


@dataclass
class Trace:
    fusion: Fusion
    world: World
    # For each leaf of the arguments, its input's or scalar's name; None for a constant.
    arguments: list[str | None]
    # Each output's number of dimensions.
    results: dict[str, int]
    # The outputs that go into arguments, with those arguments' positions.
    written: dict[str, int]
    # What makes the results of their shares, where that takes more than DLPack.
    wrappers: list[Any] = field(default_factory=list)


Run = Callable[..., Sequence[Any]]


def replicated(mesh: Mesh, dimensions: int) -> Layout:
    return mesh[", ".join("_" * dimensions)]


@functools.lru_cache(1024)
def order_of(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...]:
    """The dimensions in memory, outermost first. Empty if they are in their own order."""
    stepping = [dim for dim, stride in enumerate(strides) if stride and shape[dim] > 1]
    order = sorted(stepping, key=lambda dim: -abs(strides[dim]))
    return () if order == stepping else (*sorted(set(range(len(shape))) - set(order)), *order)


class Arrays:
    """Those of a library with DLPack. Every rank holds the whole of one."""

    # Beside plain arrays, a call returns the sharded kind.
    is_sharded = False

    def __init__(self, framework: Framework) -> None:
        self.framework = framework

    def check_plain(self, array: Any) -> None:
        """Refuses one whose memory does not hold its elements as they are."""

    def shortcut(
        self, call: Call, arguments: tuple[Any, ...], is_single: bool
    ) -> Callable[..., Any]:
        """A call on arguments like these, which returns None for any others."""
        call.expect(arguments, is_single, ())
        return call.attempt

    def key(self, array: Any) -> Hashable:
        """Arrays with one key share a plan."""
        return self.framework.describe(array)

    def order(self, array: Any) -> tuple[int, ...]:
        return order_of(array.shape, getattr(array, "strides", ()))

    def held(self, array: Any) -> Held:
        dtype, shape, gpu = self.framework.describe(array)
        return Held(dtype, shape, worlds.alone(gpu))

    def place_results(self, trace: Trace, leaves: Sequence[Any]) -> None:
        size = trace.world.size
        if size == 1:
            return
        everyone = Mesh({"rank": size}, name="everyone")
        mesh = next((m for m in trace.fusion.meshes if m.bind(size).size == size), everyone)
        trace.fusion.add_mesh(mesh)
        for name, dimensions in trace.results.items():
            trace.fusion.deliver(name, replicated(mesh, dimensions))

    def compile(self, trace: Trace, leaves: Sequence[Any]) -> tuple[Run, Call | None]:
        """What runs the trace on such leaves, and its plain call if it needs no more than that."""
        plan = Program(trace.fusion, trace.world).prepare()
        call = Call(plan, trace.arguments, list(trace.results), self.framework)
        return call, call


class Tensors(Arrays):
    is_sharded = True

    def key(self, array: Tensor) -> Hashable:
        return self.held(array)

    def held(self, array: Tensor) -> Held:
        return Held(array.dtype, array.shape, array.world, array.layout)

    def place_results(self, trace: Trace, leaves: Sequence[Any]) -> None:
        pass

    def compile(self, trace: Trace, leaves: Sequence[Any]) -> tuple[Run, Call | None]:
        plan = Program(trace.fusion, trace.world).prepare()
        return Call(plan, trace.arguments, list(trace.results), None), None


def _cupy_stream(gpu: int) -> tuple[int, object]:
    stream = sys.modules["cupy"].cuda.get_current_stream(gpu)
    return stream.ptr, stream


@functools.cache
def _library(name: str) -> Arrays:
    module = sys.modules[name]
    return Arrays(
        Framework(module.ndarray, module.from_dlpack, _cupy_stream if name == "cupy" else None)
    )


@functools.cache
def kind_of(array_type: type) -> Arrays | None:
    """None for what is no array."""
    if issubclass(array_type, Tensor):
        return Tensors(Framework(Tensor, lambda tensor: tensor, None))
    if not hasattr(array_type, "__dlpack__"):
        return None
    roots = {base.__module__.partition(".")[0] for base in array_type.__mro__}
    if "torch" in roots:
        from . import dtensors, pytorch

        return dtensors.KIND if issubclass(array_type, dtensors.DTensor) else pytorch.KIND
    if any(base.__name__ == "MaskedArray" for base in array_type.__mro__):
        raise UsageError("a masked array would lose its mask; pass its filled()")
    for root, name in (("numpy", "numpy"), ("cupy", "cupy"), ("jaxlib", "jax.numpy")):
        if root in roots:
            return _library(name)
    raise UsageError(f"{array_type.__name__} is no array of NumPy, PyTorch, CuPy or JAX")


def borrow(share: Any, shape: Sequence[int], layout: Layout, world: World) -> Tensor:
    """An array as this rank's share of a tensor of that global shape, with no copy."""
    kind = kind_of(share.__class__)
    if kind is None or kind.is_sharded:
        raise UsageError(f"borrow: a {type(share).__name__} is no plain array")
    kind.check_plain(share)
    return kind.framework.borrow(share, shape, layout, world)
