"""PyTorch's tensors, and fusions as its differentiable functions."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from ._core import Call, Framework, Passes, Plan, Program, UsageError, differentiate
from .arrays import Arrays, Held, Run, Trace, order_of

FRAMEWORK = Framework(
    torch.Tensor, torch.from_dlpack, lambda gpu: (torch.cuda.current_stream(gpu).cuda_stream, None)
)


def is_lazy(tensor: torch.Tensor) -> bool:
    """Whether its memory does not hold its elements yet, which DLPack cannot say."""
    is_pending = isinstance(tensor, AsyncCollectiveTensor)
    return is_pending or tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor()


def resolved(tensor: torch.Tensor) -> torch.Tensor:
    if not is_lazy(tensor):
        return tensor
    if isinstance(tensor, AsyncCollectiveTensor):
        return resolved(tensor.wait())
    return torch.empty_like(tensor).copy_(tensor)


def is_transformed() -> bool:
    """Whether PyTorch is tracing or in forward mode, and would take a result for a constant."""
    return bool(
        forward_ad._current_level >= 0
        or torch._C._get_tracing_state()
        or (torch._C._len_torch_dispatch_stack() and get_proxy_mode())
        or torch._C._are_functorch_transforms_active()
    )


class Boundary:
    """How one plan's tensors meet PyTorch's. Here they are the same."""

    def share(self, leaf: Any) -> Any:
        return resolved(leaf) if isinstance(leaf, torch.Tensor) else leaf

    def result(self, position: int, share: torch.Tensor) -> torch.Tensor:
        return share

    def adjoint(self, position: int, given: torch.Tensor) -> torch.Tensor:
        return resolved(given)

    def gradient(self, position: int, share: torch.Tensor) -> torch.Tensor:
        return share


class Backward:
    """A backward plan, on what is known: the leaves, the forward pass's outputs, then adjoints."""

    def __init__(self, passes: Passes, known: Sequence[str | None], wanted: Sequence[int]) -> None:
        plan = passes.backward
        self.read = [k for k, name in enumerate(known) if name in plan.inputs]
        self.reached = [k for k in wanted if known[k] in passes.reached]
        leaves = known[: known.index("result_0")]
        scalars = set(leaves) - set(passes.forward.inputs)
        taken = [name if name in plan.inputs or name in scalars else None for name in known]
        self.call = Call(plan, taken, [f"{known[k]}_gradient" for k in self.reached], FRAMEWORK)


class Differentiated:
    """A trace's forward and backward calls, for the gradients of the leaves at some positions."""

    def __init__(self, trace: Trace, wanted: Sequence[int], boundary: Boundary) -> None:
        self.trace, self.wanted, self.boundary = trace, wanted, boundary
        self.results = list(trace.results)
        passes = self._passes(())
        outputs = [
            *self.results,
            *(name for name in passes.forward.outputs if name not in trace.results),
        ]
        self.forward = Call(passes.forward, trace.arguments, outputs, FRAMEWORK)
        self.known = [*trace.arguments, *outputs, *(f"{name}_adjoint" for name in self.results)]
        self.first_adjoint = len(self.known) - len(self.results)
        self.whole = Backward(passes, self.known, wanted)
        self.saved = [k for k in self.whole.read if k < self.first_adjoint]
        self.adjoints = [k - self.first_adjoint for k in self.whole.read if k >= self.first_adjoint]
        self._backwards: dict[tuple[str, ...], Backward] = {(): self.whole}

    def _passes(self, unused: Sequence[str]) -> Passes:
        names = [str(self.trace.arguments[k]) for k in self.wanted]
        return differentiate(self.trace.fusion, names, self.trace.world, unused)

    def backward(self, adjoints: Sequence[Any]) -> Backward:
        unused = tuple(self.results[k] for k in self.adjoints if adjoints[k] is None)
        if unused not in self._backwards:
            self._backwards[unused] = Backward(self._passes(unused), self.known, self.wanted)
        return self._backwards[unused]


class Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, own: Differentiated, *leaves: Any) -> tuple[torch.Tensor, ...]:
        shares = own.forward(*map(own.boundary.share, leaves))
        results = [own.boundary.result(k, shares[k]) for k in range(len(own.results))]
        known = [*leaves, *results, *shares[len(results) :]]
        ctx.save_for_backward(*(known[k] for k in own.saved))
        ctx.mark_non_differentiable(*(y for k, y in enumerate(results) if k not in own.adjoints))
        ctx.set_materialize_grads(False)
        ctx.own = own
        ctx.numbers = [None if isinstance(x, torch.Tensor) else x for x in known]
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *given: Any) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise UsageError("a fused function has no second derivative; nest mf.grad within it")
        own: Differentiated = ctx.own
        backward, known = own.backward(given), list(ctx.numbers)
        for k, tensor in zip(own.saved, ctx.saved_tensors, strict=True):
            known[k] = own.boundary.share(tensor)
        known += [x if x is None else own.boundary.adjoint(k, x) for k, x in enumerate(given)]
        gradients: list[torch.Tensor | None] = [None] * len(ctx.needs_input_grad)
        for k, share in zip(backward.reached, backward.call(*known), strict=True):
            gradients[1 + k] = own.boundary.gradient(k, share)
        return tuple(gradients)


def needs_gradient(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and leaf.requires_grad and torch.is_grad_enabled()


class TorchTensors(Arrays):
    def check_plain(self, array: torch.Tensor) -> None:
        if is_lazy(array):
            raise UsageError("the tensor is conjugated, negated or pending; resolve that first")

    def shortcut(
        self, call: Call, arguments: tuple[Any, ...], is_single: bool
    ) -> Callable[..., Any]:
        if AsyncCollectiveTensor in map(type, arguments):
            return lambda *_: None
        is_complex = any(torch.is_tensor(x) and x.is_complex() for x in arguments)
        call.expect(arguments, is_single, ["requires_grad", "is_neg"] + ["is_conj"] * is_complex)
        attempt = call.attempt
        return lambda *given: None if is_transformed() else attempt(*given)

    def key(self, array: torch.Tensor) -> Hashable:
        if is_transformed():
            raise UsageError(
                "a fused function cannot run under PyTorch's tracers, transforms or forward mode"
            )
        return self.form(array), needs_gradient(array)

    def form(self, array: Any) -> Hashable:
        if array.layout != torch.strided or array.is_meta:
            raise UsageError(f"a tensor of {array.layout} on {array.device} has no plain elements")
        return array.dtype, array.shape, array.device

    def order(self, array: torch.Tensor) -> tuple[int, ...]:
        return order_of(array.shape, array.stride())

    def held(self, array: torch.Tensor) -> Held:
        return super().held(resolved(array))

    def boundary(self, trace: Trace, leaves: Sequence[Any]) -> Boundary:
        return Boundary()

    def compile(self, trace: Trace, leaves: Sequence[Any]) -> tuple[Run, Call | None]:
        boundary = self.boundary(trace, leaves)
        if wanted := [k for k, leaf in enumerate(leaves) if needs_gradient(leaf)]:
            if trace.written:
                raise UsageError(
                    "a function that overwrites an argument has no gradient; "
                    "call it under torch.no_grad()"
                )
            return functools.partial(Fused.apply, Differentiated(trace, wanted, boundary)), None
        plan: Plan = Program(trace.fusion, trace.world).prepare()
        call = Call(plan, trace.arguments, list(trace.results), FRAMEWORK)
        sources = [trace.written.get(name) for name in trace.results]

        def run(*given: Any) -> list[torch.Tensor]:
            for k in trace.written.values():
                self.check_plain(given[k])
                torch.autograd.graph.increment_version(given[k])
            shares = call(*map(boundary.share, given))
            return [
                boundary.result(k, share) if source is None else given[source]
                for k, (share, source) in enumerate(zip(shares, sources, strict=True))
            ]

        return run, call if type(boundary) is Boundary and not trace.written else None


KIND = TorchTensors(FRAMEWORK)
