"""Times meshfuse beside torch.compile and XLA on one GPU, and prints the worst first."""

import argparse
import re
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import drawn
import table
import torch
from around import Around
from timing import Result, copy_rate, time_local, time_sharded
from workload import Workload

PEERS = ("torch.compile", "XLA")
# Below the first size a call's cost counts, and above the second memory's rate.
SMALL_BYTES, LARGE_BYTES = 1e6, 128e6


def lead(result: Result) -> float | None:
    """How many times as fast as the better peer."""
    peers = [result.times[name] for name in PEERS if name in result.times]
    return min(peers) / result.times["meshfuse"] if peers else None


def share(result: Result, name: str = "meshfuse") -> float:
    return result.floor / result.times[name]


def print_class(title: str, results: Sequence[Result]) -> None:
    print(f"\n{title}\n")
    print("| Workload | MB | meshfuse | Spread | Of floor | torch.compile | XLA | Lead |")
    print("|---" + "|--:" * 7 + "|")
    is_large = results[0].bytes >= LARGE_BYTES
    for own in sorted(results, key=lambda own: share(own) if is_large else lead(own) or share(own)):
        cells = [f"{own.bytes / 1e6:.4g}", f"{own.times['meshfuse']:.1f}", f"{own.spread:.1f}"]
        cells.append(f"{share(own):.3f}")
        cells += [f"{own.times[name]:.1f}" if name in own.times else "" for name in PEERS]
        cells.append(f"{lead(own):.2f}" if lead(own) else "")
        print(f"| {own.name} | {' | '.join(cells)} |")
    print()
    for name in ("meshfuse", *PEERS):
        if timed := [own for own in results if name in own.times]:
            mean = statistics.geometric_mean(share(own, name) for own in timed)
            first = [own.first[name] for own in timed if name in own.first]
            ending = f"; first call {statistics.median(first):.0f} ms" if first else ""
            print(f"{name}: {mean:.3f} of the floor over {len(timed)}{ending}")
    if leads := [ratio for own in results if (ratio := lead(own))]:
        behind = sum(ratio < 1 / 1.05 for ratio in leads)
        mean = statistics.geometric_mean(leads)
        print(f"Lead: {mean:.2f}, least {min(leads):.2f}; {behind} more than 5% behind")


def time_group(title: str, group: Sequence[Workload], args: argparse.Namespace) -> None:
    rate = copy_rate()
    print(
        f"\n{torch.cuda.get_device_name()}, copying at {rate / 1e3:.0f} GB/s; times in us",
        flush=True,
    )
    classes: dict[str, list[Result]] = {}
    for workload in group:
        if workload.ranks > 1:
            result = time_sharded(workload, args.programs / "meshfuse", rate)
        else:
            result = time_local(workload, not args.no_peers, rate)
        if "meshfuse" not in result.times:
            args.has_failed = True
            continue
        times = " ".join(f"{time:9.1f}" for time in result.times.values())
        print(f"{share(result):.3f} {times} {result.name}", file=sys.stderr)
        size = ("small", "middling", "large")[
            (result.bytes >= SMALL_BYTES) + (result.bytes >= LARGE_BYTES)
        ]
        classes.setdefault(size + (", sharded" if workload.ranks > 1 else ""), []).append(result)
    for size, results in sorted(classes.items()):
        print_class(f"{title}: {size}", results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help="by default all but rows")
    parser.add_argument("--seed", type=int, default=0, help="for the random group")
    parser.add_argument("--count", type=int, default=150)
    parser.add_argument("--only", default="", help="a pattern in the workloads' names")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--list", action="store_true", help="print programs, with ; for newlines")
    parser.add_argument(
        "--programs", type=Path, default=Path(__file__).parents[1] / "build/release/bin"
    )
    args = parser.parse_args(namespace=argparse.Namespace(has_failed=False))
    kernels = {
        "table": table.TABLE,
        "random": drawn.workloads(args.seed, args.count),
        "rows": table.ROWS,
    }
    known = [*kernels, *Around.GROUPS]
    if unknown := set(args.groups) - set(known):
        parser.error(f"unknown group {', '.join(unknown)}; the groups are {', '.join(known)}")
    for name in args.groups or [name for name in known if name != "rows"]:
        group = [own for own in kernels.get(name, []) if re.search(args.only, own.name)]
        if args.list:
            for own in group:
                print(f"# {own.name}\n{own.fusion()}".replace("\n", ";"))
        elif name in kernels:
            time_group(name, group, args)
        else:
            print()
            with tempfile.TemporaryDirectory() as folder:
                getattr(Around(args.programs, Path(folder)), name)()
    sys.exit(args.has_failed)


if __name__ == "__main__":
    main()
