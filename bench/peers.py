"""Times a workload under torch.compile and XLA, as meshfuse's own bench does, and verifies it."""

import os
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import jax.numpy as jnp
import torch
from workload import Workload

TYPES = {
    "i8": torch.int8,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}
BATCHES = 7
CALLS = 25
# One step of bf16, and what long sums in another order may differ by.
TOLERANCE: dict[str, Any] = {"rtol": 2**-7, "atol": 1e-2}


class Torch:
    tanh = staticmethod(torch.tanh)
    sigmoid = staticmethod(torch.sigmoid)
    cat = staticmethod(lambda parts: torch.cat(parts, -1))
    wide = staticmethod(lambda x: x.float())
    narrow = staticmethod(lambda x: x.bfloat16())
    rsqrt = staticmethod(torch.rsqrt)
    sum = staticmethod(lambda x, dim: x.sum(dim, keepdim=True))
    softmax = staticmethod(lambda x: torch.softmax(x, -1))
    layer_norm = staticmethod(lambda x, w, b: torch.layer_norm(x, w.shape, w, b, 1e-5))

    @staticmethod
    def permute(x: Any, dims: Sequence[int]) -> Any:
        return x.permute(*dims).contiguous()


class Jax:
    tanh = staticmethod(jnp.tanh)
    sigmoid = staticmethod(jax.nn.sigmoid)
    cat = staticmethod(lambda parts: jnp.concatenate(parts, -1))
    wide = staticmethod(lambda x: x.astype(jnp.float32))
    narrow = staticmethod(lambda x: x.astype(jnp.bfloat16))
    permute = staticmethod(jnp.transpose)
    rsqrt = staticmethod(jax.lax.rsqrt)
    sum = staticmethod(lambda x, dim: x.sum(dim, keepdims=True))
    softmax = staticmethod(lambda x: jax.nn.softmax(x, -1))
    layer_norm = staticmethod(lambda x, w, b: jax.nn.standardize(x, -1, epsilon=1e-5) * w + b)


def draw(element: str, shape: Sequence[int], rows: int) -> Any:
    """An i64 input holds distinct ids of a table's rows."""
    if element == "i64":
        return torch.randperm(rows, device="cuda")[: shape[0]].contiguous()
    if TYPES[element].is_floating_point:
        return torch.randn(*shape, device="cuda", dtype=TYPES[element])
    return torch.randint(0, 100, tuple(shape), device="cuda", dtype=TYPES[element])


def median_microseconds(call: Callable[[], Any], wait: Callable[[Any], Any]) -> float:
    """By the host's clock, since XLA's stream takes no events. A batch is long enough for that."""
    wait(call())
    times = []
    for _ in range(BATCHES):
        start = time.perf_counter()
        for _ in range(CALLS):
            result = call()
        wait(result)
        times.append((time.perf_counter() - start) / CALLS * 1e6)
    return statistics.median(times)


def time_peers(workload: Workload) -> dict[str, float]:
    function = workload.function
    assert function
    rows = next(iter(workload.inputs.values()))[1][0]
    inputs = [draw(element, shape, rows) for element, shape in workload.inputs.values()]
    expected = function(Torch, *inputs)
    torch._dynamo.reset()
    compiled = torch.compile(lambda *xs: function(Torch, *xs), dynamic=False)
    torch.testing.assert_close(compiled(*inputs), expected, **TOLERANCE)
    times = {
        "torch.compile": median_microseconds(
            lambda: compiled(*inputs), lambda _: torch.cuda.synchronize()
        )
    }

    with jax.enable_x64(any(x.dtype == torch.float64 for x in inputs)):
        arrays = [jnp.from_dlpack(x.int() if x.dtype == torch.int64 else x) for x in inputs]
        jitted = jax.jit(lambda *xs: function(Jax, *xs))
        results = jax.block_until_ready(jitted(*arrays))
        torch.testing.assert_close(
            tuple(torch.from_dlpack(x) for x in results), expected, **TOLERANCE
        )
        del results, expected
        times["XLA"] = median_microseconds(lambda: jitted(*arrays), jax.block_until_ready)
    del inputs[:], arrays[:]
    torch.cuda.empty_cache()
    return times
