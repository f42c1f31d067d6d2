"""PyTorch's DTensors."""

import functools
import itertools
import re
from collections.abc import Hashable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor as DTensor
from torch.distributed.tensor import Partial, Placement, Replicate, Shard

from . import worlds
from ._core import Layout, Mesh, UsageError, Value, World, WorldOptions, explain, on
from .arrays import Held, Trace
from .pytorch import FRAMEWORK, Boundary, TorchTensors
from .tracing import Function

# For the worlds of device meshes. Set it before the first call.
options: dict[str, Any] = {}
_joins = itertools.count()


@functools.cache
def _torchrun_store() -> tuple[dist.Store, int, int]:
    return next(dist.rendezvous("env://"))


def join_torchrun(settings: WorldOptions) -> World:
    store, rank, size = _torchrun_store()
    return World.join_by_store(
        dist.PrefixStore(f"meshfuse/{next(_joins)}", store), rank, size, settings
    )


@functools.cache
def _world_of_ranks(ranks: tuple[int, ...], device_type: str, group: Any) -> World:
    if device_type not in ("cpu", "cuda"):
        raise UsageError(f"meshfuse has no device {device_type}")
    if dist.get_rank() not in ranks:
        raise UsageError(f"rank {dist.get_rank()} is not in the device mesh of ranks {list(ranks)}")
    place: dict[str, Any] = (
        {"device": "cuda", "gpu": torch.cuda.current_device()}
        if device_type == "cuda"
        else {"device": "host"}
    )
    store = dist.PrefixStore(f"meshfuse/{device_type}/{hash(ranks)}", group.get_group_store())
    return worlds.noted(
        World.join_by_store(
            store, ranks.index(dist.get_rank()), len(ranks), WorldOptions(**place | options)
        )
    )


def _ranks(device_mesh: DeviceMesh) -> list[int]:
    return device_mesh.mesh.flatten().tolist()


def world_of(device_mesh: DeviceMesh) -> World:
    """The mesh's processes, in the order of their ranks. Collective among them the first time."""
    return _world_of_ranks(
        tuple(sorted(_ranks(device_mesh))), device_mesh.device_type, dist.group.WORLD
    )


def _axes(device_mesh: DeviceMesh) -> list[str]:
    names = device_mesh.mesh_dim_names or ()
    is_usable = bool(names) and all(re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) for name in names)
    return list(names) if is_usable else [f"axis{k}" for k in range(device_mesh.ndim)]


def mesh_of(device_mesh: DeviceMesh) -> Mesh:
    ranks = _ranks(device_mesh)
    numbers = {rank: k for k, rank in enumerate(sorted(ranks))}
    order = tuple(numbers[rank] for rank in ranks) if ranks != sorted(ranks) else ()
    sizes: dict[str, Any] = dict(zip(_axes(device_mesh), device_mesh.shape, strict=True))
    name = "_".join(f"{axis}{size}" for axis, size in sizes.items()) + (
        f"_{abs(hash(order))}" if order else ""
    )
    return Mesh(sizes, order, name)


def layout_of(device_mesh: DeviceMesh, placements: Sequence[Placement], dimensions: int) -> Layout:
    if len(placements) != device_mesh.ndim:
        raise UsageError(
            f"{len(placements)} placements do not suit a mesh of {device_mesh.ndim} dimensions"
        )
    splits: list[list[str]] = [[] for _ in range(dimensions)]
    pending = []
    for axis, placement in zip(_axes(device_mesh), placements, strict=True):
        if type(placement) is Shard and -dimensions <= placement.dim < dimensions:
            splits[placement.dim].append(axis)
        elif type(placement) is Partial and placement.reduce_op == "sum":
            pending.append(axis)
        elif type(placement) is not Replicate:
            raise UsageError(
                f"meshfuse has no layout for {placement!r} on {dimensions} dimensions; "
                "it takes Shard, Replicate and Partial sums"
            )
    dims = ", ".join("*".join(axes) or "_" for axes in splits)
    return on(
        mesh_of(device_mesh), f"[{dims}]" + (f" partial({', '.join(pending)})" if pending else "")
    )


def _nearest_placements(device_mesh: DeviceMesh, layout: Layout) -> tuple[Placement, ...]:
    if layout.mesh != mesh_of(device_mesh):
        return (Replicate(),) * device_mesh.ndim
    dims = {axis: dim for dim, axes in enumerate(layout.axes) for axis in axes}
    return tuple(
        Shard(dims[axis]) if axis in dims else Partial() if axis in layout.partial else Replicate()
        for axis in _axes(device_mesh)
    )


class Wrapper:
    """Makes DTensors of shares, in one placement."""

    def __init__(
        self, device_mesh: DeviceMesh, placements: Sequence[Placement], shape: Sequence[int]
    ) -> None:
        self.device_mesh, self.placements, self.shape = (
            device_mesh,
            tuple(placements),
            torch.Size(shape),
        )
        self.spec: Any = None

    def __call__(self, share: torch.Tensor) -> DTensor:
        if self.spec is None:
            stride = torch.empty(self.shape, device="meta").stride()
            self.spec = DTensor.from_local(
                share, self.device_mesh, self.placements, shape=self.shape, stride=stride
            )._spec
        return DTensor(share, self.spec, requires_grad=False)

    def summed(self) -> "Wrapper":
        return Wrapper(
            self.device_mesh,
            [Replicate() if p.is_partial() else p for p in self.placements],
            self.shape,
        )


class ShardedBoundary(Boundary):
    def __init__(self, results: Sequence[Wrapper], leaves: Sequence[Any]) -> None:
        self.results = results
        self.adjoints = [wrapper.summed() for wrapper in results]
        self.gradients = {
            k: Wrapper(leaf.device_mesh, leaf.placements, leaf.shape).summed()
            for k, leaf in enumerate(leaves)
            if isinstance(leaf, DTensor)
        }

    def share(self, leaf: Any) -> Any:
        return super().share(leaf._local_tensor if isinstance(leaf, DTensor) else leaf)

    def result(self, position: int, share: torch.Tensor) -> torch.Tensor:
        return self.results[position](share)

    def adjoint(self, position: int, given: Any) -> torch.Tensor:
        wanted = self.adjoints[position]
        return self.share(redistribute(given, wanted.device_mesh, wanted.placements))

    def gradient(self, position: int, share: torch.Tensor) -> torch.Tensor:
        return self.gradients[position](share) if position in self.gradients else share


class DTensors(TorchTensors):
    is_sharded = True

    def form(self, array: Any) -> Hashable:
        return array._spec

    def held(self, array: Any) -> Held:
        order = [list(entry.mesh_dims) for entry in array._spec.shard_order or ()]
        if any(dims != sorted(dims) for dims in order):
            raise UsageError(f"meshfuse takes a DTensor's splits in the mesh's order, not {order}")
        layout = layout_of(array.device_mesh, array.placements, array.ndim)
        return Held(str(array.dtype), tuple(array.shape), world_of(array.device_mesh), layout)

    def place_results(self, trace: Trace, leaves: Sequence[Any]) -> None:
        """A DTensor has only plain blocks, so a result gets those along the axes that split it."""
        meshes = [leaf.device_mesh for leaf in leaves if isinstance(leaf, DTensor)]
        meshes += [leaf for leaf in leaves if isinstance(leaf, DeviceMesh)]
        plan = explain(trace.fusion, trace.world.size)
        for name, dimensions in trace.results.items():
            layout = plan.layout_of(name)
            device_mesh = next(
                (own for own in reversed(meshes) if mesh_of(own) == layout.mesh), meshes[0]
            )
            placements = _nearest_placements(device_mesh, layout)
            trace.fusion.deliver(name, layout_of(device_mesh, placements, dimensions))
            trace.wrappers.append(Wrapper(device_mesh, placements, plan.shape_of(name)))

    def boundary(self, trace: Trace, leaves: Sequence[Any]) -> Boundary:
        return ShardedBoundary(trace.wrappers, leaves)


KIND = DTensors(FRAMEWORK)


@functools.cache
def _mover(device_mesh: DeviceMesh, placements: tuple[Placement, ...]) -> Function:
    def moved(tensor: Value, mesh: DeviceMesh) -> Value:
        return tensor.pin(layout_of(mesh, placements, tensor.ndim))

    return Function(moved)


def redistribute(
    tensor: Any, device_mesh: DeviceMesh | None, placements: Sequence[Placement] | None
) -> Any:
    if not isinstance(tensor, DTensor) or placements is None:
        raise UsageError("redistribute: it needs a DTensor and placements")
    if device_mesh is None or device_mesh == tensor.device_mesh:
        device_mesh = tensor.device_mesh
        if tuple(placements) == tensor.placements:
            return tensor
    elif sorted(_ranks(device_mesh)) != sorted(_ranks(tensor.device_mesh)):
        raise UsageError("redistribute: the two meshes must have the same ranks")
    return _mover(device_mesh, tuple(placements))(tensor, device_mesh)
