"""Tensor-parallel layers as a PyTorch module."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from . import _core
from ._core import Call, Fusion, Layers, Parallelism, Program, TensorSpec, World
from .arrays import replicated
from .pytorch import FRAMEWORK
from .tracing import Function


class _Layered(Function):
    """Its first argument is the seed."""

    def __init__(self, module: "Module", has_dropout: bool) -> None:
        super().__init__(lambda seed, *x: None, module.world, scalars=["seed"])
        self.build, self.parallelism, self.dtype = module.build, module.parallelism, module.dtype
        self.has_dropout = has_dropout
        self.parameters: dict[str, _core.Value] = {}

    def _body(self, fusion: Fusion, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        layers = Layers(fusion, self.parallelism, self.dtype, args[0] if self.has_dropout else None)
        result = self.build(layers, *args[1:])
        self.parameters = layers.parameters
        return result


class Module(torch.nn.Module):
    """`build(layers, *values)` as a module, whose parameters are this rank's shares of the layers'.

    It takes whole tensors, the same on every rank, or DTensors, and returns the same kind.
    `examples` are arguments of the types and widths that it will get. Collective, as its calls are.
    """

    def __init__(
        self,
        build: Callable[..., Any],
        *examples: Any,
        world: World,
        parallelism: Parallelism,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__()
        self.build, self.world, self.parallelism, self.dtype = build, world, parallelism, dtype
        seed = self._drawn_seed() >> 20
        self._functions = [_Layered(self, has_dropout) for has_dropout in (False, True)]
        plain, dropping = (str(own.trace(seed, *examples).fusion) for own in self._functions)
        self._has_dropout = plain != dropping
        self._norms: dict[tuple[str, ...], Call] = {}
        self.specs = {
            name: TensorSpec(dtype, value.shape, value.layout)
            for name, value in self._functions[0].parameters.items()
        }
        for number, (name, spec) in enumerate(self.specs.items()):
            fusion = Fusion()
            if len(spec.shape) > 1:
                value = 0.02 * _core.normal(fusion, spec.shape, (seed << 20) + number, "f32")
            else:
                value = _core.full(fusion, spec.shape, int(name.endswith("_weight")), "f32")
            fusion.output("share", value.cast(dtype), spec.layout)
            self.register_parameter(name, torch.nn.Parameter(self._run(fusion)))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Module":
        shared = self.world, self.parallelism, self.specs, self._norms
        memo.update({id(part): part for part in shared})
        clone = memo[id(self)] = object.__new__(type(self))
        clone.__dict__.update(copy.deepcopy(vars(self), memo))
        return clone

    def _drawn_seed(self) -> int:
        """From the first rank's generator, which `manual_seed` sets and a checkpoint restores."""
        own = int(torch.randint(1 << 62, (), device="cpu"))
        return int(self.world.all_gather(b"%d" % own)[0])

    def _run(self, fusion: Fusion, *inputs: torch.Tensor) -> torch.Tensor:
        plan = Program(fusion, self.world).prepare()
        return Call(plan, list(plan.inputs), list(plan.outputs), FRAMEWORK)(*inputs)[0]

    def _moved(self, name: str, tensor: torch.Tensor, gathers: bool) -> torch.Tensor:
        spec = self.specs[name]
        assert spec.layout.mesh
        whole = replicated(spec.layout.mesh, len(spec.shape))
        source, target = (spec.layout, whole) if gathers else (whole, spec.layout)
        fusion = Fusion()
        fusion.output("moved", fusion.input(name, self.dtype, spec.shape, source), target)
        return self._run(fusion, tensor.detach())

    def whole(self, name: str, share: torch.Tensor | None = None) -> torch.Tensor:
        """A parameter gathered on every rank; or a share like its own, such as its gradient."""
        return self._moved(name, self.get_parameter(name) if share is None else share, gathers=True)

    @torch.no_grad()
    def load_whole(self, wholes: Mapping[str, torch.Tensor]) -> None:
        """Sets each named parameter to its share of a whole tensor."""
        for name, whole in wholes.items():
            own = self.get_parameter(name)
            own.copy_(self._moved(name, whole.to(own), gathers=False))

    def _norm_of(self, names: Sequence[str]) -> Call:
        fusion, squares = Fusion(), []
        for name in names:
            spec = self.specs[name]
            wide = fusion.input(name, self.dtype, spec.shape, spec.layout).cast("f32")
            squares.append((wide * wide).sum(list(range(wide.ndim))))
        fusion.output("norm", _core.sqrt(sum(squares[1:], squares[0])))
        return Call(Program(fusion, self.world).prepare(), list(names), ["norm"], FRAMEWORK)

    @torch.no_grad()
    def clip_grad_norm_(self, most: float) -> float:
        """As PyTorch's, which would see only this rank's shares. Returns the norm before."""
        gradients = {
            name: own.grad for name, own in self.named_parameters() if own.grad is not None
        }
        names = tuple(sorted(gradients))
        if names and names not in self._norms:
            self._norms[names] = self._norm_of(names)
        norm = float(self._norms[names](*map(gradients.get, names))[0]) if names else 0.0
        for gradient in gradients.values():
            gradient.mul_(min(1.0, most / (norm + 1e-6)))
        return norm

    def forward(self, *arguments: Any) -> Any:
        shares = {name: getattr(self, name) for name in self.specs}
        seed = self._drawn_seed() if self.training and self._has_dropout else 0
        return self._functions[self.training].call((seed, *arguments), {}, shares)
