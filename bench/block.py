"""Times a Llama-3-8B-shaped block in bf16 beside PyTorch, whole and as one rank's share of 8."""

import argparse
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

WIDTH, HEAD, CACHED, TOKENS = 4096, 128, 1024, 4096
ROWS = [("decode", 1, CACHED), ("decode", 8, CACHED), ("prefill", 1, TOKENS), ("train", 1, TOKENS)]


def drawn(*shape: int, scale: float = 1) -> Any:
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16).mul_(scale)


def rope(x: Any, positions: Any) -> Any:
    frequencies = 500000 ** (-torch.arange(HEAD // 2, device="cuda") / (HEAD // 2))
    angles = positions[..., None, None] * frequencies
    a, b = x.float().chunk(2, -1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)


def block(x: Any, w: dict[str, Any], cache: list[Any], lengths: Any) -> Any:
    """The timed rows are all full, so PyTorch is spared the mask that lengths would take."""
    n = functional.rms_norm(x, [WIDTH], w["attention_norm"], 1e-5)
    q, k, v = (functional.linear(n, w[name]).unflatten(-1, [-1, HEAD]) for name in "qkv")
    positions = lengths[:, None] - 1 if cache else torch.arange(x.shape[1], device="cuda")[None]
    q, k = rope(q, positions), rope(k, positions)
    if cache:
        rows = torch.arange(x.shape[0], device="cuda")[:, None]
        cache[0][rows, positions], cache[1][rows, positions] = k, v
        k, v = cache
    heads = functional.scaled_dot_product_attention(
        *(y.transpose(1, 2) for y in (q, k, v)), is_causal=not cache, enable_gqa=True
    )
    h = x + functional.linear(heads.transpose(1, 2).flatten(2), w["o"])
    n = functional.rms_norm(h, [WIDTH], w["mlp_norm"], 1e-5)
    hidden = functional.silu(functional.linear(n, w["gate"])) * functional.linear(n, w["up"])
    return h + functional.linear(hidden, w["down"])


def microseconds(call: Callable[[], None], calls: int) -> float:
    times = []
    for _ in range(8):
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / calls * 1e6)
    return statistics.median(times[1:])


def time_torch(mode: str, rows: int, tokens: int, shares: int, graphs: bool) -> tuple[float, int]:
    """Microseconds for a call, and the most bytes that the allocator held once it had compiled."""
    torch._dynamo.reset()
    keys, hidden = 8 // shares, 14336 // shares
    sizes = {"q": WIDTH // shares, "k": keys * HEAD, "v": keys * HEAD, "gate": hidden, "up": hidden}
    w = {name: drawn(size, WIDTH, scale=0.02) for name, size in sizes.items()}
    w |= {"o": drawn(WIDTH, sizes["q"], scale=0.02), "down": drawn(WIDTH, hidden, scale=0.02)}
    w |= {"attention_norm": drawn(WIDTH), "mlp_norm": drawn(WIDTH)}
    x = drawn(rows, 1 if mode == "decode" else tokens, WIDTH)
    cache = [drawn(rows, tokens, keys, HEAD) for _ in "kv"] if mode == "decode" else []
    lengths = torch.full([rows], tokens, device="cuda")
    leaves = [x, *w.values()]
    for tensor in (*leaves, *cache, lengths):
        torch._dynamo.mark_static_address(tensor)
    for tensor in leaves:
        tensor.requires_grad_(mode == "train")
    adjoint = drawn(*x.shape) if mode == "train" else None
    compiled = torch.compile(block, dynamic=False, mode="reduce-overhead" if graphs else None)

    def call() -> None:
        y = compiled(x, w, cache, lengths)
        if mode == "train":
            torch.autograd.grad(y, leaves, adjoint)

    with torch.set_grad_enabled(mode == "train"):
        call()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        return microseconds(call, 100 if cache else 10), torch.cuda.max_memory_reserved()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, default=Path("build/release/bin"))
    parser.add_argument("--shares", type=int, nargs="+", default=[1, 8])
    options = parser.parse_args()
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__)
    print("| Work | Share | meshfuse, us | torch.compile | With graphs | meshfuse, MB | PyTorch |")
    for shares in options.shares:
        for mode, rows, tokens in ROWS:
            words = [options.programs / "block", mode, rows, tokens, shares]
            own, held = subprocess.check_output([str(word) for word in words]).split()
            plain, peak = time_torch(mode, rows, tokens, shares, graphs=False)
            graphs = time_torch(mode, rows, tokens, shares, True)[0] if mode == "decode" else None
            cells = [f"{mode} {rows}x{tokens}", f"1/{shares}", f"{float(own):.0f}", f"{plain:.0f}"]
            cells += [f"{graphs:.0f}" if graphs else "", str(int(held) >> 20), str(peak >> 20)]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
