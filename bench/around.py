"""Times what surrounds the kernels on one GPU: first calls, warm calls and sharded work."""

import itertools
import json
import os
import statistics
import subprocess
from pathlib import Path
from typing import Any

import meshfuse as mf
import numpy as np
import table
from timing import time_local

ROOT = Path(__file__).parents[1]
MLP = """input x: bf16[8, 4096]
input up: bf16[1792, 4096]
input down: bf16[4096, 1792]
y = x + linear(gelu(linear(x, up)), down)
output y
"""
ALL_REDUCE = """mesh m = (x: *)
input p: bf16[T, 4096] on m[_, _] partial(x)
input r: bf16[T, 4096]
input w: bf16[4096]
s = copy(p) on m[_, _]
h = s + r
y = rms_norm(h, w, 1e-5)
output h
output y
"""
SHAPES = ["8192x8192", "8191x8197", "16384x16384", "16383x16385", "512x512x256", "383x389x771"]


class Around:
    GROUPS = ("calls", "small", "large", "moved")

    def __init__(self, programs: Path, folder: Path) -> None:
        self.programs, self.folder = programs, folder

    def run(self, name: str, *words: object, cache: Path | None = None) -> str:
        environment = os.environ | ({"MESHFUSE_CACHE": str(cache)} if cache else {})
        command = [str(word) for word in (self.programs / name, *words)]
        return subprocess.check_output(command, text=True, env=environment)

    def saved(self, program: str) -> Path:
        path = self.folder / f"{len(list(self.folder.iterdir()))}.mf"
        path.write_text(program)
        return path

    def microseconds(self, program: str, *options: object) -> Any:
        text = self.run("meshfuse", "bench", self.saved(program), "--json", *options)
        return json.loads(text)["microseconds"]

    def calls(self) -> None:
        paths = [self.saved(str(workload.fusion())) for workload in table.TABLE]
        print("| Work | meshfuse |\n|---|--:|")
        for state in ("nothing cached", "from the disk cache"):
            lines = self.run("calls", "prepare", *paths, cache=self.folder / "cache").splitlines()
            each = [float(time) / max(int(count), 1) for time, count in map(str.split, lines)]
            figures = f"{statistics.median(each):.1f}, {max(each):.1f}"
            print(f"| First call, {state}: median and worst ms a kernel | {figures} |")
        print(self.run("calls", "warm"), end="")
        print(f"| One rank's share of an 8-way MLP, us | {self.microseconds(MLP):.1f} |")
        times = time_local(table.add_rms_norm(8, 4096), with_peers=True, rate=1).times
        for name, time in times.items():
            print(f"| Warm add + RMSNorm 8x4096 from Python under {name}, us | {time:.1f} |")

    def small(self) -> None:
        print("| 8 thread ranks | Calls | Captured |\n|---|--:|--:|")
        slab = (ROOT / "examples/slab.mf").read_text().replace("1024 * x", "1024")
        for name, program, tokens in [
            ("Transpose, f32 1024x1024", slab, 1),
            ("All-reduce + add + RMSNorm, 8x4096", ALL_REDUCE, 8),
            ("The same in two kernels", ALL_REDUCE + "schedule s: cut()", 8),
            ("All-reduce + add + RMSNorm, 4096x4096", ALL_REDUCE, 4096),
        ]:
            options = ("--ranks", 8, "--set", f"T={tokens}", "--transport")
            times = [self.microseconds(program, *options, "peer", *c) for c in ([], ["--captured"])]
            print(f"| {name} | {times[0]:.1f} | {times[1]:.1f} |")
            if "two" not in name:
                print(f"| On `copy` | {self.microseconds(program, *options, 'copy'):.1f} | |")

    def large(self) -> None:
        print(
            "| f32 | Ranks | Floor | `peer` | Of floor | `copy` | Ratio |\n|---" + "|--:" * 6 + "|"
        )
        options = [word for shape in SHAPES for word in ("--shape", shape)]
        options += ["--transport", "peer", "--transport", "copy", "--json"]
        for ranks in (2, 4, 8):
            rows = json.loads(self.run("meshfuse", "transpose", "--ranks", ranks, *options))[
                "results"
            ]
            for peer, copy in zip(rows, rows[len(rows) // 2 :], strict=False):
                floor, time = peer["floor_microseconds"], peer["microseconds"]
                name = f"{peer['transpose']} {'x'.join(map(str, peer['shape']))}"
                cells = (
                    f"{floor:.0f} | {time:.0f} | {floor / time:.2f} | {copy['microseconds']:.0f}"
                )
                if peer["wire_bytes"] > 0:
                    print(f"| {name} | {ranks} | {cells} | {copy['microseconds'] / time:.2f} |")

    def moved(self) -> None:
        """Every pair of block splits of 64^3 on a 2x4 mesh, against a count of what ranks lack."""
        mesh, ratios = mf.Mesh({"a": 2, "b": 4}), []

        def layout(dims: Any) -> Any:
            axes = [
                [axis for axis, dim in zip("ab", dims, strict=True) if dim == k] for k in range(3)
            ]
            return mesh[", ".join("*".join(own) or "_" for own in axes)]

        def held(dims: Any, rank: int) -> Any:
            part = np.arange(8**3).reshape(8, 8, 8)
            for dim, count, place in zip(dims, (2, 4), divmod(rank, 4), strict=True):
                part = part if dim is None else np.split(part, count, dim)[place]
            return set(part.flat)

        for before, after in itertools.permutations(
            itertools.product([None, 0, 1, 2], repeat=2), 2
        ):
            if least := sum(len(held(after, rank) - held(before, rank)) for rank in range(8)):
                fusion = mf.Fusion()
                fusion.output("y", fusion.input("x", "i8", [64] * 3, layout(before)), layout(after))
                ratios.append(mf.explain(fusion).wire_bytes / (least * 8**3))
        print(f"Bytes moved over the least, in {len(ratios)} reshards: at most {max(ratios):.2f}")
