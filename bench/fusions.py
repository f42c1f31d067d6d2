"""Pointwise, lookup and resize fusions. Arithmetic is in f32, rounded once."""

import math
import random
from collections.abc import Sequence
from typing import Any

from workload import TYPE_BYTES, Workload


def bias_gelu(rows: int, columns: int) -> Workload:
    def function(ops: Any, x: Any, bias: Any) -> tuple[Any, ...]:
        y = ops.wide(x) + ops.wide(bias)
        return (ops.narrow(0.5 * y * (1 + ops.tanh(0.7978845608 * (y + 0.044715 * y * y * y)))),)

    return Workload(
        f"bias + gelu {rows}x{columns}",
        {"x": ("bf16", (rows, columns)), "bias": ("bf16", (columns,))},
        "y = cast(gelu(cast(x, f32) + bias, approximate=true), bf16)\noutput y",
        function,
    )


def swiglu(ops: Any, x: Any) -> tuple[Any, ...]:
    gate, up = ops.wide(x[:, :14336]), ops.wide(x[:, 14336:])
    return (ops.narrow(gate * ops.sigmoid(gate) * up),)


def rope(ops: Any, qkv: Any, cos: Any, sin: Any) -> tuple[Any, ...]:
    def rotate(x: Any) -> Any:
        x = ops.wide(x)
        turned = ops.cat([-x[..., 64:], x[..., :64]])
        return ops.narrow(x * ops.wide(cos[:, None]) + turned * ops.wide(sin[:, None]))

    heads = qkv.reshape(4, 8192, 48, 128)
    parts = rotate(heads[:, :, :32]), rotate(heads[:, :, 32:40]), heads[:, :, 40:]
    return tuple(ops.permute(part, (0, 2, 1, 3)) for part in parts)


ROPE = "heads = reshape(qkv, [4, 8192, 48, 128])\n" + "".join(
    f"""x = cast(slice(heads, 2, {start}, {stop}), f32)
        turned = cat([-slice(x, 3, 64, 128), slice(x, 3, 0, 64)], 3)
        x = x * reshape(cos, [8192, 1, 128]) + turned * reshape(sin, [8192, 1, 128])
        {name} = permute(cast(x, bf16), [0, 2, 1, 3])
        output {name}
    """
    for name, start, stop in (("q", 0, 32), ("k", 32, 40))
)
ROPE += "v = permute(slice(heads, 2, 40, 48), [0, 2, 1, 3])\noutput v"


def rope_backward(ops: Any, gq: Any, gk: Any, gv: Any, cos: Any, sin: Any) -> tuple[Any, ...]:
    def unrotate(g: Any) -> Any:
        u = g * ops.wide(sin)
        return g * ops.wide(cos) + ops.cat([u[..., 64:], -u[..., :64]])

    def fold(g: Any) -> Any:
        return ops.wide(g).reshape(4, 8, 4, 8192, 128).sum(2)

    parts = unrotate(ops.wide(gq)), unrotate(fold(gk)), fold(gv)
    return tuple(ops.permute(ops.narrow(part), (0, 2, 1, 3)) for part in parts)


FOLD = "g = sum(reshape(g, [4, 8, 4, 8192, 128]), [2])\n"
UNROTATE = "u = g * sin\ng = g * cos + cat([slice(u, 3, 64, 128), -slice(u, 3, 0, 64)], 3)\n"
ROPE_BACKWARD = "".join(
    f"g = cast(g{name}, f32)\n{steps}d{name} = permute(cast(g, bf16), [0, 2, 1, 3])\n"
    f"output d{name}\n"
    for name, steps in (("q", UNROTATE), ("k", FOLD + UNROTATE), ("v", FOLD))
)

ANGLES: dict[str, tuple[str, Sequence[int]]] = {
    name: ("bf16", (8192, 128)) for name in ("cos", "sin")
}
FUSIONS = [
    bias_gelu(16384, 16384),
    bias_gelu(16384, 16383),
    Workload(
        "embedding 152064x3584, 65536 ids",
        {"table": ("bf16", (152064, 3584)), "ids": ("i64", (65536,))},
        "y = index_select(table, 0, ids)\noutput y",
        lambda ops, table, ids: (table[ids],),
    ),
    Workload(
        "SwiGLU 16384x28672",
        {"x": ("bf16", (16384, 28672))},
        "y = cast(silu(cast(slice(x, 1, 0, 14336), f32)) * slice(x, 1, 14336, 28672), bf16)\n"
        "output y",
        swiglu,
    ),
    Workload(
        "RoPE on packed QKV 4x8192x6144", {"qkv": ("bf16", (4, 8192, 6144)), **ANGLES}, ROPE, rope
    ),
    Workload(
        "RoPE backward, grouped heads 4x32x8192x128",
        {**{f"g{name}": ("bf16", (4, 32, 8192, 128)) for name in "qkv"}, **ANGLES},
        ROPE_BACKWARD,
        rope_backward,
    ),
]


def random_chain(rng: random.Random) -> Workload:
    """Two to four ops on a tensor of about 200 MB, in 1 to 4 dimensions of any sizes."""
    element = rng.choice(["i8", "bf16", "bf16", "f32", "f32", "f64"])
    weights = [rng.expovariate(1) + 0.5 for _ in range(rng.randint(1, 4))]
    multiple = rng.choice([1, 8])
    shape = [round((200e6 / TYPE_BYTES[element]) ** (weight / sum(weights))) for weight in weights]
    shape = [size - size % multiple if size > multiple else size for size in shape]
    inputs: dict[str, tuple[str, Sequence[int]]] = {"x": (element, tuple(shape))}
    title = f"{element} {'x'.join(map(str, shape))}:"

    def new_input(sizes: Sequence[int], of: str = "") -> str:
        inputs[f"in{len(inputs)}"] = (of or element, tuple(sizes))
        return f"in{len(inputs) - 1}"

    statements = []
    ops = [
        "add",
        "bias",
        "unary",
        "cast",
        "slice",
        "pad",
        "cat",
        "flip",
        "roll",
        "reshape",
        "transpose",
        "index_select",
    ]
    for op in rng.sample(ops[:-1] if len(shape) == 1 else ops, rng.randint(2, 4)):
        dim = rng.randrange(len(shape))
        amount = multiple * rng.randint(1, max(1, shape[dim] // (4 * multiple)))
        amount = min(amount, shape[dim] - 1)
        if op == "add":
            text = f"x + {new_input(shape)}"
        elif op == "bias":
            text = f"x * {new_input(shape[-1:] if len(shape) > 1 else [])}"
        elif op == "unary":
            text = (
                "maximum(x, 0)" if element in ("i8", "f64") else rng.choice(["silu(x)", "tanh(x)"])
            )
        elif op == "cast":
            element = "bf16" if element in ("i8", "f32") else "f32"
            text = f"cast(x, {element})"
        elif op == "slice":
            text = f"slice(x, {dim}, {amount}, {shape[dim]})"
            shape[dim] -= amount
        elif op == "pad":
            text = f"pad(x, {dim}, {amount}, {multiple})"
            shape[dim] += amount + multiple
        elif op == "cat":
            text = f"cat([x, {new_input([*shape[:dim], amount, *shape[dim + 1 :]])}], {dim})"
            shape[dim] += amount
        elif op == "flip":
            text = f"flip(x, {dim})"
        elif op == "roll":
            text = f"roll(x, {dim}, {amount})"
        elif op == "reshape":
            shape[dim : dim + 2] = [math.prod(shape[dim : dim + 2])]
            text = f"reshape(x, {shape})"
        elif op == "transpose":
            text = f"transpose(x, {dim}, -1)"
            shape[dim], shape[-1] = shape[-1], shape[dim]
        else:
            # Rows shorter than a cache line could not be read at the floor's rate.
            long_rows = math.prod(shape[1:]) * TYPE_BYTES[element] >= 128
            text = f"index_select(x, 0, {new_input(shape[:1], 'i64')})" if long_rows else "x"
        statements.append(f"x = {text}")
        title += f" {op}"
    return Workload(title, inputs, "\n".join([*statements, "y = copy(x)", "output y"]))


def random_chains(seed: int, count: int) -> list[Workload]:
    rng = random.Random(seed)
    return [random_chain(rng) for _ in range(count)]
