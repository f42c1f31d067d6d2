"""Reductions and normalizations. Arithmetic is in f32, rounded once."""

import random
from collections.abc import Callable
from typing import Any

from workload import Workload


def add_rms_norm(rows: int, length: int) -> Workload:
    def function(ops: Any, x: Any, r: Any, w: Any) -> tuple[Any, ...]:
        y = ops.wide(x) + ops.wide(r)
        scale = ops.rsqrt(ops.sum(y * y, -1) / length + 1e-6)
        return ops.narrow(y), ops.narrow(y * scale * ops.wide(w))

    return Workload(
        f"add + RMSNorm {rows}x{length}",
        {"x": ("bf16", (rows, length)), "r": ("bf16", (rows, length)), "w": ("bf16", (length,))},
        """s = cast(x, f32) + r
        y = cast(s, bf16)
        z = cast(rms_norm(s, w, 1e-6), bf16)
        output y
        output z""",
        function,
    )


def layer_norm(rows: int, length: int) -> Workload:
    def function(ops: Any, x: Any, w: Any, b: Any) -> tuple[Any, ...]:
        return (ops.narrow(ops.layer_norm(ops.wide(x), ops.wide(w), ops.wide(b))),)

    return Workload(
        f"LayerNorm {rows}x{length}",
        {"x": ("bf16", (rows, length)), "w": ("bf16", (length,)), "b": ("bf16", (length,))},
        "y = layer_norm(x, w, b, 1e-5)\noutput y",
        function,
    )


def layer_norm_backward(rows: int, length: int) -> Workload:
    def function(ops: Any, g: Any, x: Any, w: Any, mu: Any, rstd: Any) -> tuple[Any, ...]:
        xh, gf = (ops.wide(x) - mu) * rstd, ops.wide(g)
        gw = gf * ops.wide(w)
        dx = rstd * (gw - ops.sum(gw, -1) / length - xh * ops.sum(gw * xh, -1) / length)
        return ops.narrow(dx), ops.narrow(ops.sum(gf * xh, 0)), ops.narrow(ops.sum(gf, 0))

    whole, each = ("bf16", (rows, length)), ("f32", (rows, 1))
    return Workload(
        f"LayerNorm backward {rows}x{length}",
        {"g": whole, "x": whole, "w": ("bf16", (length,)), "mu": each, "rstd": each},
        """xh = (x - mu) * rstd
        gf = cast(g, f32)
        gw = gf * w
        dx = cast(rstd * (gw - mean(gw, [1], true) - xh * mean(gw * xh, [1], true)), bf16)
        dw = cast(sum(gf * xh, [0]), bf16)
        db = cast(sum(gf, [0]), bf16)
        output dx
        output dw
        output db""",
        function,
    )


def softmax(rows: int, length: int) -> Workload:
    return Workload(
        f"softmax {rows}x{length}",
        {"x": ("bf16", (rows, length))},
        "y = softmax(x, 1)\noutput y",
        lambda ops, x: (ops.narrow(ops.softmax(ops.wide(x))),),
    )


def sums(dim: int) -> Callable[[int, int], Workload]:
    return lambda rows, length: Workload(
        f"{('column', 'row')[dim]} sum {rows}x{length}",
        {"x": ("bf16", (rows, length))},
        f"y = sum(cast(x, f32), [{dim}])\noutput y",
        lambda ops, x: (ops.sum(ops.wide(x), dim),),
    )


REDUCTIONS = [
    add_rms_norm(32768, 4096),
    add_rms_norm(8192, 16384),
    layer_norm_backward(32768, 4096),
    layer_norm_backward(16384, 12288),
    softmax(65536, 4096),
    softmax(4096, 131072),
    softmax(8192, 50257),
    sums(0)(65536, 4096),
]

# Of the first input, in the sweeps and the random workloads.
ELEMENTS = 1 << 26
LENGTHS = [8, 9, 33, 64, 127, 333, 1024, 4099, 12345, 32768, 200001, 524288, 1048576]
SWEEPS = {
    name: [make(ELEMENTS // length, length) for length in LENGTHS]
    for name, make in (("softmax", softmax), ("layer-norm", layer_norm), ("row-sum", sums(1)))
}


def random_reductions(seed: int, count: int) -> list[Workload]:
    """Rows of 8 to 262,144 elements, half of them any number and half a multiple of 8."""
    rng = random.Random(seed)
    workloads = []
    for _ in range(count):
        make = rng.choice(
            [add_rms_norm, layer_norm, layer_norm_backward, softmax, *map(sums, (0, 1))]
        )
        multiple = rng.choice([1, 8])
        length = round(2 ** rng.uniform(3, 18) / multiple) * multiple
        workloads.append(make(ELEMENTS // length, length))
    return workloads
