"""Checks that includes point one way through the layers."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]

# Each layer may include those listed, and all that they may.
USES = {
    "base": [],
    "index": ["base"],
    "scalar": ["base"],
    "ir": ["index", "scalar"],
    "access": ["ir"],
    "reshard": ["access"],
    "schedule": ["access"],
    "segment": ["schedule"],
    "sharding": ["reshard", "segment", "kernel"],
    "kernel": ["index", "scalar"],
    "lower": ["kernel", "schedule"],
    "device": ["kernel"],
    "transport": ["device"],
    "nn": [],
    "runtime": ["sharding", "lower", "transport"],
}
PUBLIC_API_ONLY = ["include", "launch", "examples", "bench", "python", "testing"]


def reachable(layer: str) -> set[str]:
    return {layer}.union(*(reachable(used) for used in USES[layer]))


def faults_in(folder: Path, allowed: set[str]) -> list[str]:
    return [
        f"{path.relative_to(ROOT)} may not include from {layer}/"
        for path in sorted(folder.rglob("*"))
        if path.suffix in (".h", ".cpp")
        for layer in re.findall(r'^#include ["<](\w+)/', path.read_text(), re.MULTILINE)
        if layer in USES and layer not in allowed
    ]


def main() -> None:
    faults = [fault for name in PUBLIC_API_ONLY for fault in faults_in(ROOT / name, set())]
    for folder in [*(ROOT / "src").iterdir(), *(ROOT / "multidevice").iterdir()]:
        faults += faults_in(folder, reachable(folder.name))
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
