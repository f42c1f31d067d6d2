"""PyTorch's tensors, and fusions as its differentiable functions."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch

from ._core import Call, Framework, Plan, Program, UsageError, differentiate
from .arrays import Arrays, Run, Trace

FRAMEWORK = Framework(
    torch.Tensor, torch.from_dlpack, lambda gpu: (torch.cuda.current_stream(gpu).cuda_stream, None)
)


def resolved(tensor: torch.Tensor) -> torch.Tensor:
    """DLPack cannot say that a tensor is conjugated or negated lazily."""
    return tensor.resolve_conj().resolve_neg() if tensor.is_conj() or tensor.is_neg() else tensor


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


class Passes:
    """A trace's forward and backward calls, for the gradients of the leaves at some positions."""

    def __init__(self, trace: Trace, wanted: Sequence[int], boundary: Boundary) -> None:
        self.wanted, self.boundary, self.count = wanted, boundary, len(trace.results)
        names = [str(trace.arguments[k]) for k in wanted]
        forward, backward = differentiate(trace.fusion, names, trace.world)
        outputs = [*trace.results, *(name for name in forward.outputs if name not in trace.results)]
        self.forward = Call(forward, trace.arguments, outputs, FRAMEWORK)
        # Positions among the leaves and then the outputs.
        known = [*trace.arguments, *outputs]
        self.saved = [k for k, name in enumerate(known) if name in backward.inputs]
        self.scalars = [
            k for k, name in enumerate(trace.arguments) if name and name not in forward.inputs
        ]
        self.adjoints = [k for k in range(self.count) if f"{outputs[k]}_adjoint" in backward.inputs]
        arguments = [known[k] for k in self.saved + self.scalars] + [
            f"{outputs[k]}_adjoint" for k in self.adjoints
        ]
        self.backward = Call(backward, arguments, [f"{name}_gradient" for name in names], FRAMEWORK)


class Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, passes: Passes, *leaves: Any) -> tuple[torch.Tensor, ...]:
        shares = passes.forward(*map(passes.boundary.share, leaves))
        results = [passes.boundary.result(k, shares[k]) for k in range(passes.count)]
        known = [*leaves, *results, *shares[passes.count :]]
        ctx.save_for_backward(*(known[k] for k in passes.saved))
        ctx.set_materialize_grads(False)
        ctx.passes, ctx.scalars = passes, [leaves[k] for k in passes.scalars]
        ctx.zeros = [(shares[k].shape, shares[k].dtype, shares[k].device) for k in passes.adjoints]
        return tuple(results)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *given: Any) -> tuple[torch.Tensor | None, ...]:
        passes: Passes = ctx.passes
        adjoints = [
            torch.zeros(shape, dtype=dtype, device=device)
            if given[k] is None
            else passes.boundary.adjoint(k, given[k])
            for k, (shape, dtype, device) in zip(passes.adjoints, ctx.zeros, strict=True)
        ]
        shares = passes.backward(
            *map(passes.boundary.share, ctx.saved_tensors), *ctx.scalars, *adjoints
        )
        gradients: list[torch.Tensor | None] = [None] * len(ctx.needs_input_grad)
        for k, share in zip(passes.wanted, shares, strict=True):
            gradients[1 + k] = passes.boundary.gradient(k, share)
        return tuple(gradients)


def needs_gradient(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and leaf.requires_grad and torch.is_grad_enabled()


class TorchTensors(Arrays):
    precedence = 1
    flags = ("requires_grad", "is_neg", "is_conj")

    def key(self, array: torch.Tensor) -> Hashable:
        return array.dtype, array.shape, array.device, needs_gradient(array)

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
            passes = Passes(trace, wanted, boundary)
            return lambda *given: Fused.apply(passes, *given), None
        plan: Plan = Program(trace.fusion, trace.world).prepare()
        call = Call(plan, trace.arguments, list(trace.results), FRAMEWORK)
        sources = [trace.written.get(name) for name in trace.results]

        def run(*given: Any) -> list[torch.Tensor]:
            for k in trace.written.values():
                if given[k].is_conj() or given[k].is_neg():
                    raise UsageError(
                        f"{trace.arguments[k]} is conjugated or negated lazily, "
                        "so it cannot be written"
                    )
                torch.autograd.graph.increment_version(given[k])
            shares = call(*map(boundary.share, given))
            return [
                boundary.result(k, share) if source is None else given[source]
                for k, (share, source) in enumerate(zip(shares, sources, strict=True))
            ]

        return run, call if type(boundary) is Boundary and not trace.written else None


KIND = TorchTensors(FRAMEWORK)
