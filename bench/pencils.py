"""Times what pencil codes do on thread ranks of one GPU, beside one rank and cuFFT's 3-D plan."""

import argparse
import subprocess
from pathlib import Path

import torch
from block import microseconds

COLUMNS = [(8, "peer"), (8, "copy"), (1, "auto")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--binary", type=Path, default=Path("build/release/bin/pencils"))
    options = parser.parse_args()
    rows: dict[str, list[str]] = {}
    for ranks, transport in COLUMNS:
        command = [str(options.binary), str(options.size), str(ranks), transport]
        for line in subprocess.check_output(command, text=True).splitlines():
            name, time, workspace = line.split()
            rows.setdefault(name, []).append(f"{time} ({int(workspace) / 2**20:.0f} MiB)")
    print("| Row |", " | ".join(f"{ranks} x {transport}" for ranks, transport in COLUMNS), "|")
    for name, cells in rows.items():
        print(f"| {name} |", " | ".join(cells), "|")
    grid = torch.randn(3 * [options.size], dtype=torch.complex64, device="cuda")

    def transform() -> None:
        torch.fft.fftn(grid)

    print(f"cuFFT's 3-D plan, through PyTorch: {microseconds(transform, 10):.0f} us")


if __name__ == "__main__":
    main()
