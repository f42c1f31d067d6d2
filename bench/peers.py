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
from workloads import Workload

TYPES = {
    "i8": torch.int8,
    "i64": torch.int64,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}
BATCHES = 7
CALLS = 25


class Torch:
    @staticmethod
    def permute(x: Any, dims: Sequence[int]) -> Any:
        return x.permute(*dims).contiguous()


class Jax:
    permute = staticmethod(jnp.transpose)


def draw(element: str, shape: Sequence[int]) -> Any:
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
    inputs = [draw(element, shape) for element, shape in workload.inputs]
    expected = workload.function(Torch, *inputs)
    torch._dynamo.reset()
    compiled = torch.compile(lambda *xs: workload.function(Torch, *xs), dynamic=False)
    torch.testing.assert_close(compiled(*inputs), expected)
    times = {
        "torch.compile": median_microseconds(
            lambda: compiled(*inputs), lambda _: torch.cuda.synchronize()
        )
    }

    with jax.enable_x64(any(x.dtype == torch.float64 for x in inputs)):
        arrays = [jnp.from_dlpack(x) for x in inputs]
        jitted = jax.jit(lambda *xs: workload.function(Jax, *xs))
        results = jax.block_until_ready(jitted(*arrays))
        torch.testing.assert_close(tuple(torch.from_dlpack(x) for x in results), expected)
        del results, expected
        times["XLA"] = median_microseconds(lambda: jitted(*arrays), jax.block_until_ready)
    del inputs[:], arrays[:]
    torch.cuda.empty_cache()
    return times
