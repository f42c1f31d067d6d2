"""The fixed workloads. Arithmetic is in f32 at least, rounded once."""

from collections.abc import Callable, Sequence
from typing import Any

from workload import Input, Workload


def titled(what: str, element: str, shape: Sequence[int]) -> str:
    return f"{what} {element} {'x'.join(map(str, shape))}"


def widened(ops: Any, element: str, *values: Any) -> Any:
    return [ops.cast(x, "f64" if element == "f64" else "f32") for x in values]


def permutation(element: str, shape: Sequence[int], dims: Sequence[int]) -> Workload:
    return Workload(
        f"{titled('permute', element, shape)} by {','.join(map(str, dims))}",
        [Input(element, shape)],
        lambda ops, a: (ops.permute(a, dims),),
    )


def bias_gelu(rows: int, columns: int) -> Workload:
    return Workload(
        titled("bias + gelu", "bf16", (rows, columns)),
        [Input("bf16", (rows, columns)), Input("bf16", (columns,))],
        lambda ops, x, bias: (ops.cast(ops.gelu(ops.cast(x, "f32") + bias), "bf16"),),
    )


def swiglu(ops: Any, x: Any) -> Any:
    return (ops.cast(ops.silu(ops.cast(x[:, :14336], "f32")) * x[:, 14336:], "bf16"),)


def rope(ops: Any, qkv: Any, cos: Any, sin: Any) -> Any:
    def rotate(x: Any) -> Any:
        x = ops.cast(x, "f32")
        turned = ops.cat([-x[..., 64:], x[..., :64]], 3)
        return ops.cast(x * cos[:, None] + turned * sin[:, None], "bf16")

    heads = ops.reshape(qkv, (4, 8192, 48, 128))
    parts = rotate(heads[:, :, :32]), rotate(heads[:, :, 32:40]), heads[:, :, 40:]
    return tuple(ops.permute(part, (0, 2, 1, 3)) for part in parts)


def rope_backward(ops: Any, gq: Any, gk: Any, gv: Any, cos: Any, sin: Any) -> Any:
    def unrotate(g: Any) -> Any:
        u = g * sin
        return g * cos + ops.cat([u[..., 64:], -u[..., :64]], 3)

    def fold(g: Any) -> Any:
        return ops.sum(ops.reshape(ops.cast(g, "f32"), (4, 8, 4, 8192, 128)), [2])

    parts = unrotate(ops.cast(gq, "f32")), unrotate(fold(gk)), fold(gv)
    return tuple(ops.permute(ops.cast(part, "bf16"), (0, 2, 1, 3)) for part in parts)


def add_rms_norm(rows: int, length: int, element: str = "bf16") -> Workload:
    def function(ops: Any, *inputs: Any) -> Any:
        x, r, w = widened(ops, element, *inputs)
        y = x + r
        return ops.cast(y, element), ops.cast(ops.rms_norm(y, w, 1e-6), element)

    whole, row = Input(element, (rows, length)), Input(element, (length,))
    return Workload(titled("add + RMSNorm", element, whole.shape), [whole, whole, row], function)


def layer_norm(rows: int, length: int, element: str = "bf16") -> Workload:
    def function(ops: Any, *inputs: Any) -> Any:
        return (ops.cast(ops.layer_norm(*widened(ops, element, *inputs), 1e-5), element),)

    whole, row = Input(element, (rows, length)), Input(element, (length,))
    return Workload(titled("LayerNorm", element, whole.shape), [whole, row, row], function)


def layer_norm_backward(rows: int, length: int, element: str = "bf16") -> Workload:
    def function(ops: Any, *inputs: Any) -> Any:
        g, x, w, mu, rstd = widened(ops, element, *inputs)
        xh, gw = (x - mu) * rstd, g * w
        dx = rstd * (gw - ops.mean(gw, [1], True) - xh * ops.mean(gw * xh, [1], True))
        return tuple(ops.cast(y, element) for y in (dx, ops.sum(g * xh, [0]), ops.sum(g, [0])))

    whole, each = Input(element, (rows, length)), Input("f32", (rows, 1))
    inputs = [whole, whole, Input(element, (length,)), each, each]
    return Workload(titled("LayerNorm backward", element, whole.shape), inputs, function)


def softmax(rows: int, length: int, element: str = "bf16") -> Workload:
    return Workload(
        titled("softmax", element, (rows, length)),
        [Input(element, (rows, length))],
        lambda ops, x: (ops.cast(ops.softmax(*widened(ops, element, x), 1), element),),
    )


def sums(dim: int) -> Callable[..., Workload]:
    return lambda rows, length, element="bf16": Workload(
        titled(f"{('column', 'row')[dim]} sum", element, (rows, length)),
        [Input(element, (rows, length))],
        lambda ops, x: (ops.sum(*widened(ops, element, x), [dim]),),
    )


ANGLES = [Input("bf16", (8192, 128))] * 2
TABLE = [
    permutation("f32", (16384, 8192), (1, 0)),
    permutation("bf16", (16384, 16384), (1, 0)),
    permutation("bf16", (16383, 16385), (1, 0)),
    permutation("i8", (32768, 16384), (1, 0)),
    permutation("bf16", (256, 3, 512, 512), (0, 2, 3, 1)),
    permutation("f32", (23,) * 6, (5, 3, 1, 4, 0, 2)),
    permutation("f32", (512, 512, 512), (1, 2, 0)),
    bias_gelu(16384, 16384),
    bias_gelu(16384, 16383),
    Workload(
        "embedding bf16 152064x3584, 65536 ids",
        [Input("bf16", (152064, 3584)), Input("i64", (65536,), ids_of=152064)],
        lambda ops, table, ids: (ops.take(table, 0, ids),),
    ),
    Workload("SwiGLU bf16 16384x28672", [Input("bf16", (16384, 28672))], swiglu),
    Workload(
        "RoPE on packed QKV bf16 4x8192x6144", [Input("bf16", (4, 8192, 6144)), *ANGLES], rope
    ),
    Workload(
        "RoPE backward, grouped heads bf16 4x32x8192x128",
        [Input("bf16", (4, 32, 8192, 128))] * 3 + ANGLES,
        rope_backward,
    ),
    add_rms_norm(32768, 4096),
    add_rms_norm(8192, 16384),
    layer_norm_backward(32768, 4096),
    layer_norm_backward(16384, 12288),
    softmax(65536, 4096),
    softmax(4096, 131072),
    softmax(8192, 50257),
    sums(0)(65536, 4096),
]

LENGTHS = [8, 9, 33, 64, 127, 333, 1024, 4099, 12345, 32768, 200001, 524288, 1048576]
ROWS = [
    make((1 << 26) // length, length)
    for make in (softmax, layer_norm, layer_norm_backward, sums(0), sums(1))
    for length in LENGTHS
]
