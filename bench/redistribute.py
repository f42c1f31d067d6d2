"""Under torchrun: times meshfuse.redistribute beside DTensor's, on GPUs if there are any."""

import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import meshfuse as mf
import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, init_device_mesh

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MOVES = [(Shard(0), Shard(1)), (Shard(0), Replicate()), (Partial(), Shard(0))]


def microseconds(call: Callable[[], Any], calls: int) -> float:
    times = []
    for _ in range(8):
        dist.barrier()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / calls * 1e6)
    return statistics.median(times[1:])


def main() -> None:
    mesh = init_device_mesh(DEVICE, (int(os.environ["WORLD_SIZE"]),))
    say = print if dist.get_rank() == 0 else lambda _: None
    say("| Move | f32 share | meshfuse | DTensor |\n|---|---|--:|--:|")
    for before, after in MOVES:
        for side, calls in ((64, 200), (2048, 3)):
            x = DTensor.from_local(torch.randn(side, side, device=DEVICE), mesh, [before])
            both = (
                partial(mf.redistribute, x, mesh, [after]),
                partial(x.redistribute, mesh, [after]),
            )
            torch.testing.assert_close(*(call().to_local() for call in both))
            cells = " | ".join(f"{microseconds(call, calls):.0f}" for call in both)
            say(f"| {before} to {after} | {side}x{side} | {cells} |")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
