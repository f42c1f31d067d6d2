"""Seeded random workloads, from every scheduler and from mixes of them."""

import math
import random
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import table
from libraries import TYPES
from workload import Input, Workload

Step = Callable[[Any, Any, Any], Any]
FLOATS = ["bf16", "bf16", "f16", "f32", "f32", "f64"]
ANY_TYPE = ["i8", "i8", "bf16", "bf16", "f32", "f32", "f64"]
MOVES = ["slice", "pad", "cat", "flip", "roll", "reshape", "transpose", "lookup"]
ARITHMETIC = ["add", "bias", "unary", "cast"]


def next_prime(least: int) -> int:
    return next(
        n for n in range(least, 2 * least + 2) if all(n % k for k in range(2, math.isqrt(n) + 1))
    )


def elements_of(rng: random.Random, element: str) -> float:
    """Of the first input: 8 KB to 2 GB, and three times in five at least 100 MB."""
    least, most = rng.choice([(8e3, 4e5), (4e5, 1e8), *[(1e8, 2e9)] * 3])
    return math.exp(rng.uniform(math.log(least), math.log(most))) / int(TYPES[element].itemsize)


def shape_of(rng: random.Random, element: str, dimensions: int) -> list[int]:
    style = rng.choice(["round", "round", "any", "any", "prime", "thin"])
    sizes = [rng.randint(2, 7)] if style == "thin" and dimensions > 1 else []
    elements = elements_of(rng, element) / math.prod(sizes)
    weights = [rng.expovariate(1) + 0.4 for _ in range(dimensions - len(sizes))]
    for k, weight in enumerate(weights):
        size = max(2, round(elements ** (weight / sum(weights[k:]))))
        if style == "round" and size > 8:
            size -= size % (64 if size > 512 else 8)
        sizes.append(next_prime(size) if style == "prime" else size)
        elements /= sizes[-1]
    return rng.sample(sizes, dimensions)


class Chain:
    """Ops on one tensor, one after the other."""

    def __init__(self, rng: random.Random, element: str, dimensions: int) -> None:
        self.rng, self.element = rng, element
        self.shape = shape_of(rng, element, dimensions)
        self.title = table.titled("", element, self.shape).strip() + ":"
        self.inputs = [Input(element, tuple(self.shape))]
        self.steps: list[Step] = []

    def workload(self) -> Workload:
        def function(ops: Any, *inputs: Any) -> Any:
            x = inputs[0]
            for step in self.steps:
                x = step(ops, x, inputs)
            return (x,)

        return Workload(self.title, self.inputs, function)

    def extend(self, names: list[str], least: int, most: int) -> None:
        for name in self.rng.sample(names, self.rng.randint(least, most)):
            self.then(name)

    def then(self, name: str) -> None:
        dim = self.rng.randrange(len(self.shape))
        if step := getattr(self, name)(dim):
            self.steps.append(step)
            self.title += f" {name}({dim})" if name not in ARITHMETIC else f" {name}"

    def _other(self, shape: list[int], **more: Any) -> int:
        self.inputs.append(Input(more.pop("element", self.element), tuple(shape), **more))
        return len(self.inputs) - 1

    def _amount(self, dim: int) -> int:
        unit = 8 if self.shape[dim] % 8 == 0 and self.shape[dim] > 8 else 1
        return unit * self.rng.randint(1, max(1, self.shape[dim] // (4 * unit)))

    def view(self) -> None:
        """The first input is a slice of a buffer, or lies in another order."""
        dim = self.rng.randrange(len(self.shape))
        order, amount, sizes = list(range(len(self.shape))), 0, list(self.shape)
        if dim < len(sizes) - 1 and self.rng.random() < 0.5:
            order[dim], order[-1] = order[-1], order[dim]
            self.title += f" transposed({dim})"
        else:
            amount = self._amount(dim)
            self.title += f" sliced({dim})"
        sizes[dim] += amount
        key = (*[slice(None)] * dim, slice(amount, None))
        self.inputs[0] = Input(
            self.element,
            [sizes[k] for k in order],
            view=lambda ops, buffer: ops.permute(buffer, order)[key],
        )

    def add(self, _: int) -> Step:
        k = self._other(self.shape)
        return lambda ops, x, inputs: x + inputs[k]

    def bias(self, dim: int) -> Step:
        size = self.shape[dim] if len(self.shape) > 1 else 1
        k = self._other([size, *[1] * (len(self.shape) - 1 - dim)])
        return lambda ops, x, inputs: x * inputs[k]

    def unary(self, _: int) -> Step:
        if self.element in ("i8", "f64"):
            return lambda ops, x, _: ops.maximum(x, 0)
        name = self.rng.choice(["silu", "tanh", "gelu"])
        return lambda ops, x, _: getattr(ops, name)(x)

    def cast(self, _: int) -> Step:
        self.element = element = "bf16" if self.element in ("i8", "f32") else "f32"
        return lambda ops, x, _: ops.cast(x, element)

    def slice(self, dim: int) -> Step:
        amount = min(self._amount(dim), self.shape[dim] - 1)
        self.shape[dim] -= amount
        return lambda ops, x, _: x[(*[slice(None)] * dim, slice(amount, None))]

    def pad(self, dim: int) -> Step:
        before, after = self._amount(dim), self._amount(dim)
        self.shape[dim] += before + after
        return lambda ops, x, _: ops.pad(x, dim, before, after)

    def cat(self, dim: int) -> Step:
        amount = self._amount(dim)
        k = self._other([*self.shape[:dim], amount, *self.shape[dim + 1 :]])
        self.shape[dim] += amount
        return lambda ops, x, inputs: ops.cat([x, inputs[k]], dim)

    def flip(self, dim: int) -> Step:
        return lambda ops, x, _: ops.flip(x, dim)

    def roll(self, dim: int) -> Step:
        amount = self._amount(dim)
        return lambda ops, x, _: ops.roll(x, dim, amount)

    def reshape(self, dim: int) -> Step:
        self.shape[dim : dim + 2] = [math.prod(self.shape[dim : dim + 2])]
        shape = tuple(self.shape)
        return lambda ops, x, _: ops.reshape(x, shape)

    def transpose(self, dim: int) -> Step:
        order = list(range(len(self.shape)))
        order[dim], order[-1] = order[-1], order[dim]
        self.shape = [self.shape[k] for k in order]
        return lambda ops, x, _: ops.permute(x, order)

    def lookup(self, _: int) -> Step | None:
        # No kernel could read rows shorter than a cache line at the floor's rate.
        if math.prod(self.shape[1:]) * TYPES[self.element].itemsize < 128:
            return None
        k = self._other(self.shape[:1], element="i64", ids_of=self.shape[0])
        return lambda ops, x, inputs: ops.take(x, 0, inputs[k])

    def reduce(self) -> None:
        count, element = len(self.shape), self.element
        name = self.rng.choice(["sum", "sum", "max", "argmax" if len(self.steps) == 0 else "max"])
        dims = sorted(self.rng.sample(range(count), self.rng.randint(1, max(1, count - 1))))
        dims = dims[:1] if name == "argmax" else dims
        self.title += f" {name}({','.join(map(str, dims))})"

        def step(ops: Any, x: Any, _: Any) -> Any:
            if name == "sum" and element != "i8":
                (x,) = table.widened(ops, element, x)
            return getattr(ops, name)(x, dims[0] if name == "argmax" else dims)

        self.steps.append(step)

    def softmax(self, dim: int) -> Step:
        element = self.element
        return lambda ops, x, _: ops.cast(
            ops.softmax(*table.widened(ops, element, x), dim), element
        )


def permutation(rng: random.Random) -> Workload:
    element, count = rng.choice(ANY_TYPE), rng.randint(2, 6)
    while (dims := rng.sample(range(count), count)) == sorted(dims):
        pass
    return table.permutation(element, shape_of(rng, element, count), dims)


def chain(rng: random.Random) -> Workload:
    own = Chain(rng, rng.choice(ANY_TYPE), rng.randint(1, 4))
    if rng.random() < 0.3:
        own.view()
    own.extend(MOVES + ARITHMETIC, 2, 4)
    return own.workload()


def norm(rng: random.Random) -> Workload:
    """Rows of 8 to 262,144 elements, half of them any number and half a multiple of 8."""
    make = rng.choice(
        [table.add_rms_norm, table.layer_norm, table.layer_norm_backward, table.softmax]
    )
    element, unit = rng.choice(FLOATS), rng.choice([1, 8])
    elements = elements_of(rng, element) / (1 if make in (table.layer_norm, table.softmax) else 2)
    length = round(2 ** rng.uniform(3, min(18, math.log2(elements))) / unit) * unit
    return make(max(1, round(elements / length)), length, element)


def reduction(rng: random.Random) -> Workload:
    own = Chain(rng, rng.choice(ANY_TYPE), rng.randint(1, 4))
    if rng.random() < 0.2:
        own.view()
    own.reduce()
    return own.workload()


def mix(rng: random.Random) -> Workload:
    own = Chain(rng, rng.choice(FLOATS), rng.randint(2, 4))
    own.extend(MOVES + ARITHMETIC, 1, 2)
    if rng.random() < 0.5:
        own.reduce()
    else:
        own.then("softmax")
        own.extend(MOVES + ARITHMETIC, 0, 1)
    return own.workload()


def reshard(rng: random.Random) -> Workload:
    """Thread ranks go from one split to another, with an op or two on the way."""
    own, ranks = Chain(rng, rng.choice(ANY_TYPE), rng.randint(2, 3)), rng.choice([2, 3, 4, 8])

    def layout() -> str:
        dims = ["_"] * len(own.shape)
        dim = rng.choice([k for k, size in enumerate(own.shape) if size >= 8] or [0])
        # A block of a cycle is at least a cache line, as users deal them.
        line = math.ceil(128 / TYPES[own.element].itemsize / math.prod(own.shape[dim + 1 :]))
        dims[dim] = rng.choice(["x", "x:balanced", f"x:cyclic({line * rng.randint(1, 8)})"])
        return ", ".join(dims)

    before = layout()
    own.inputs[0] = replace(own.inputs[0], layout=before)
    own.extend(["transpose", "unary", "cast"], 1, 2)
    after = layout()
    title = f"{own.title} [{before}] to [{after}] on {ranks} ranks"
    return replace(own.workload(), name=title, ranks=ranks, layout=after)


FAMILIES = {permutation: 5, chain: 7, norm: 5, reduction: 5, mix: 4, reshard: 4}


def workloads(seed: int, count: int) -> list[Workload]:
    turns = [family for family, share in FAMILIES.items() for _ in range(share)]
    return [turns[k % len(turns)](random.Random(f"{seed} {k}")) for k in range(count)]
