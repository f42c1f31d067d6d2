"""Times a workload under meshfuse, torch.compile and XLA alike, each verified against PyTorch."""

import collections
import itertools
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import meshfuse as mf
import torch
from libraries import Jax, Meshfuse, Torch
from workload import Workload

BATCHES = 7
BATCH_SECONDS = 0.005
# Calls rotate through enough copies of their tensors to overflow the L2 cache several times.
ROTATED_BYTES, MOST_COPIES = 200e6, 64


@dataclass
class Result:
    name: str
    bytes: int
    floor: float
    # For meshfuse and each peer: a call's median microseconds, and the first call's milliseconds.
    times: dict[str, float] = field(default_factory=dict)
    first: dict[str, float] = field(default_factory=dict)
    spread: float = 0


def microseconds(call: Callable[..., Any], copies: Sequence[Any], wait: Any) -> list[float]:
    """Batches' times for a call. By the host's clock, since XLA's stream takes no events."""
    turns = itertools.cycle(copies)
    results: collections.deque[Any] = collections.deque(maxlen=len(copies))

    def batch(calls: int) -> float:
        start = time.perf_counter()
        for inputs in itertools.islice(turns, calls):
            results.append(call(*inputs))
        wait(results[-1])
        return (time.perf_counter() - start) / calls

    batch(len(copies) + 1)
    calls = max(5, round(BATCH_SECONDS / batch(5)))
    return [batch(calls) * 1e6 for _ in range(BATCHES)]


def synchronize(_: object) -> None:
    torch.cuda.synchronize()


def copy_rate() -> float:
    """Bytes read and written in a microsecond."""
    source = torch.randn(1 << 28, device="cuda")
    times = microseconds(torch.empty_like(source).copy_, [[source]], synchronize)
    return 2 * float(source.nbytes) / statistics.median(times)


def agrees(results: Sequence[Any], expected: Sequence[Any], is_coarse: bool) -> bool:
    for given, wanted in zip(map(torch.from_dlpack, results), expected, strict=True):
        if given.shape != wanted.shape or given.dtype != wanted.dtype:
            return False
        # The peers leave out roundings to 2-byte types, and sum in other orders.
        share = (2**-4 if is_coarse else 1e-3) * wanted.is_floating_point()
        for a, b in zip(
            given.flatten().split(1 << 27), wanted.flatten().split(1 << 27), strict=True
        ):
            slack = share and share * b.abs().mean(dtype=torch.float64).item() + 1e-7
            if not torch.allclose(a, b, rtol=share, atol=slack):
                return False
    return True


def time_sharded(workload: Workload, command: Path, rate: float) -> Result:
    with tempfile.NamedTemporaryFile("w", suffix=".mf") as program:
        program.write(str(workload.fusion()))
        program.flush()
        words = [str(command), "bench", program.name, "--ranks", str(workload.ranks), "--json"]
        own = json.loads(subprocess.check_output([*words, "--device", "cuda"]))
    result = Result(workload.name, own["bytes"], own["bytes"] / rate)
    result.times["meshfuse"] = own["microseconds"]
    result.spread = own["most_microseconds"] - own["least_microseconds"]
    return result


def time_local(workload: Workload, with_peers: bool, rate: float) -> Result:
    def viewed(ops: Any, buffers: Sequence[Any]) -> list[Any]:
        return [own.view(ops, x) for own, x in zip(workload.inputs, buffers, strict=True)]

    def in_torch(*inputs: Any) -> Any:
        # A view is no result yet.
        results = workload.function(Torch, *inputs)
        return [y.clone(memory_format=torch.contiguous_format) for y in results]

    size = mf.explain(fusion := workload.fusion()).floor_bytes
    result = Result(workload.name, size, size / rate)
    count = int(ROTATED_BYTES / size) + 1
    buffers = [
        [own.buffer() for own in workload.inputs]
        for _ in range(count if count < MOST_COPIES else 1)
    ]
    copies = [viewed(Torch, own) for own in buffers]
    expected = in_torch(*copies[0])
    is_coarse = "f16" in str(fusion)
    torch.cuda.empty_cache()

    def measure(name: str, call: Any, copies: Sequence[Any], wait: Any) -> None:
        start = time.perf_counter()
        try:
            wait(first := call(*copies[0]))
        except RuntimeError as error:
            print(f"{name} fails, and is left out: {workload.name}: {str(error)[:200]}")
            return
        milliseconds = (time.perf_counter() - start) * 1e3
        if not agrees(first, expected, is_coarse):
            print(f"{name} differs from PyTorch, and is left out: {workload.name}")
            return
        times = microseconds(call, copies, wait)
        result.times[name], result.first[name] = statistics.median(times), milliseconds
        result.spread = result.spread or max(times) - min(times)

    measure("meshfuse", mf.fuse(lambda *xs: workload.function(Meshfuse, *xs)), copies, synchronize)
    if with_peers:
        torch.compiler.reset()
        measure("torch.compile", torch.compile(in_torch, dynamic=False), copies, synchronize)
        with jax.enable_x64(True):
            # XLA has no views, so it takes them within the function.
            jitted = jax.jit(lambda *xs: workload.function(Jax, *viewed(Jax, xs)))
            arrays = [[jax.numpy.from_dlpack(x) for x in own] for own in buffers]
            measure("XLA", jitted, arrays, jax.block_until_ready)
    return result
