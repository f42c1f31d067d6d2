"""What a benchmark times: one function, which meshfuse and each peer run with their own ops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import meshfuse as mf
import torch
from libraries import TYPES, Meshfuse, Torch


@dataclass(frozen=True)
class Input:
    element: str
    shape: Sequence[int]
    # For ids, which are distinct as far as they can be: what they count.
    ids_of: int = 0
    # What the function gets of the buffer, given a library's ops.
    view: Callable[[Any, Any], Any] = lambda _, buffer: buffer
    layout: str = ""

    def buffer(self, device: str = "cuda") -> Any:
        shape, dtype = tuple(self.shape), TYPES[self.element]
        if self.ids_of:
            return torch.randperm(shape[0], device=device) * self.ids_of // shape[0]
        if dtype.is_floating_point:
            return torch.randn(shape, device=device, dtype=dtype)
        return torch.randint(-100, 100, shape, device=device, dtype=dtype)


@dataclass(frozen=True)
class Workload:
    name: str
    inputs: Sequence[Input]
    # Of a library's ops and the inputs. It returns a tuple.
    function: Callable[..., Any]
    # Thread ranks, on a mesh with the one axis x, and the results' layout there.
    ranks: int = 1
    layout: str = ""

    def fusion(self) -> Any:
        fusion, mesh = mf.Fusion(), mf.Mesh({"x": self.ranks})
        values = []
        for k, own in enumerate(self.inputs):
            seen = own.view(Torch, torch.empty(tuple(own.shape), device="meta"))
            layout = f"[{own.layout or ', '.join('_' * seen.ndim)}]"
            if not seen.is_contiguous() or seen.storage_offset():
                strides = ", ".join(map(str, seen.stride()))
                layout += f" strides({strides}) offset({seen.storage_offset()})"
            values.append(fusion.input(f"in{k}", own.element, seen.shape, mf.on(mesh, layout)))
        for k, result in enumerate(self.function(Meshfuse, *values)):
            fusion.output(f"out{k}", result, mesh[self.layout] if self.layout else None)
        return fusion
