"""Times one-rank kernels beside torch.compile and XLA, on the same GPU in one run."""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import fusions
import reductions
import transposes
from workload import Workload


def time_meshfuse(command: str, workload: Workload) -> Any:
    with tempfile.NamedTemporaryFile("w", suffix=".mf") as program:
        program.write(workload.program)
        program.flush()
        words = [command, "bench", program.name, "--device", "cuda", "--json"]
        return json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout)


def time_group(command: str, title: str, group: list[Workload], with_peers: bool) -> None:
    print(f"\n{title}\n\n| Workload | Floor | meshfuse | Spread | Of floor | torch.compile | XLA |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    shares: dict[str, list[float]] = {}
    for workload in group:
        own = time_meshfuse(command, workload)
        floor, times = own["floor_microseconds"], {"meshfuse": own["microseconds"]}
        if with_peers and workload.function:
            from peers import time_peers

            times |= time_peers(workload)
        for name, time in times.items():
            shares.setdefault(name, []).append(floor / time)
        spread = own["most_microseconds"] - own["least_microseconds"]
        cells = [
            f"{floor:.0f}",
            f"{times['meshfuse']:.1f}",
            f"{spread:.1f}",
            f"{own['share_of_floor']:.3f}",
        ]
        cells += [
            f"{times[peer]:.0f}" if peer in times else "" for peer in ("torch.compile", "XLA")
        ]
        print(f"| {workload.name} | {' | '.join(cells)} |", flush=True)
    means = ", ".join(f"{name} {statistics.geometric_mean(v):.3f}" for name, v in shares.items())
    print(f"\nGeometric mean of the floor: {means}")
    print(f"{own['hardware']}, copying at {own['copy_gigabytes_per_second']:.0f} GB/s; times in us")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help="by default all of them")
    parser.add_argument(
        "--meshfuse", default=Path(__file__).parents[1] / "build/release/bin/meshfuse"
    )
    parser.add_argument("--seed", type=int, default=100, help="for the random groups")
    parser.add_argument("--no-peers", action="store_true")
    args = parser.parse_args()
    groups = {
        "transposes": transposes.TRANSPOSES,
        "random-permutations": transposes.random_permutations(args.seed, 20),
        "fusions": fusions.FUSIONS,
        "random-chains": fusions.random_chains(args.seed, 20),
        "reductions": reductions.REDUCTIONS,
        **{f"{name}-sweep": sweep for name, sweep in reductions.SWEEPS.items()},
        "random-reductions": reductions.random_reductions(args.seed, 20),
    }
    if unknown := set(args.groups) - set(groups):
        parser.error(f"unknown group {', '.join(unknown)}; the groups are {', '.join(groups)}")
    for name in args.groups or groups:
        time_group(str(args.meshfuse), name, groups[name], not args.no_peers)


if __name__ == "__main__":
    main()
