#!/usr/bin/env python3
"""Plots the CSV files of `meshfuse transpose`. It needs matplotlib."""

import argparse
import csv
import sys
from collections import defaultdict
from pathlib import Path

import matplotlib.pyplot as plt

Row = dict[str, str]
PANELS = {"microseconds": "Time, us", "bus_gigabytes_per_second": "Bus bandwidth, GB/s"}


def read_rows(path: Path) -> list[Row]:
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            rows = list(csv.DictReader(file))
    except (OSError, UnicodeError) as error:
        sys.exit(f"{path}: {error}")
    if not rows or not {*PANELS, "scaling", "share_bytes"} <= set(rows[0]):
        sys.exit(f"{path} holds no results of meshfuse transpose --csv")
    return rows


def curves_of(rows: list[Row], across: str) -> dict[str, list[Row]]:
    """Each step of a pencil cycle makes a curve."""
    curves = defaultdict(list)
    for row in rows:
        # A weak sweep's shapes differ, but not its shares.
        size = (
            f"{float(row['share_bytes']):.3g} B a rank"
            if row["scaling"] == "weak"
            else row["shape"]
        )
        parts = [
            row["transpose"],
            row["type"],
            size if across == "ranks" else row["mesh"],
            row["transport"],
        ]
        curves[" ".join(parts) + (" (modelled)" if row["modelled"] == "true" else "")].append(row)
    return {name: sorted(own, key=lambda row: float(row[across])) for name, own in curves.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--output", type=Path, default=Path("transposes.png"))
    args = parser.parse_args()
    rows = [row for path in args.files for row in read_rows(path)]
    across = "ranks" if len({row["ranks"] for row in rows}) > 1 else "share_bytes"
    plt.switch_backend("Agg")
    figure, panels = plt.subplots(1, len(PANELS), figsize=(14, 5.5), layout="constrained")
    for name, curve in curves_of(rows, across).items():
        places = [float(row[across]) for row in curve]
        style = "o:" if curve[0]["modelled"] == "true" else "o-"
        for panel, column in zip(panels, PANELS, strict=True):
            (line,) = panel.plot(places, [float(row[column]) for row in curve], style, label=name)
        plain = [float(row.get("plain_microseconds") or "nan") for row in curve]
        if "plain" in curve[0]:
            panels[0].plot(places, plain, "x--", color=line.get_color(), linewidth=0.7)
    for panel, title in zip(panels, PANELS.values(), strict=True):
        panel.set(xlabel="Ranks" if across == "ranks" else "Bytes on each rank", ylabel=title)
        panel.set_xscale("log", base=2)
    panels[0].set_yscale("log")
    if any("plain" in row for row in rows):
        panels[0].set_title("Dashed: a plain all-to-all of the same bytes")
    panels[1].legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
    figure.suptitle(
        "\n".join(sorted({row["hardware"] for row in rows})), fontsize="small", parse_math=False
    )
    figure.savefig(args.output)


if __name__ == "__main__":
    main()
