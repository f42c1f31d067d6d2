"""Times what runs on the CPU, on one core: the host executor, and planning down to CUDA source."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

COMMAND = Path(__file__).parents[1] / "build/release/bin/meshfuse"
ROUND = "x = tanh(x * 3) + sin(x)\n"
OPS_IN_ROUND = 4
VECTOR = "input x: f32[4194304]\n"
NORM = "x = x / sqrt(sum(x * x, [0], true) + 1)\n"
MLP = """mesh m = (d: 2, t: 4)
input x: bf16[2048, 4096] on m[d, _]
input up: bf16[14336, 4096] on m[t, _]
input down: bf16[4096, 14336] on m[_, t]
"""
SHARDED = {
    "5,000 ops of tensor-parallel MLPs, 8 ranks": MLP
    + "x = x + linear(tanh(linear(x, up)) * 2, down)\n" * 1000,
    "Pencil transpose, 4,096 ranks": """mesh m = (r: 64, c: 64)
input a: c128[4096, 4096, 4096] on m[_, r, c] order(2, 1, 0)
x = copy(a) on m[r, _, c] order(0, 2, 1)
""",
}


def meshfuse(program: str, subcommand: str, *options: str) -> bytes:
    with tempfile.NamedTemporaryFile("w", suffix=".mf") as file:
        file.write(program + "output x\n")
        file.flush()
        words = [str(COMMAND), subcommand, file.name, "--json", *options]
        return subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout


def time_executor(element: str, rows: int, columns: int, expression: str) -> None:
    program = f"input a: {element}[{rows}, {columns}]\nx = {expression}\n"
    microseconds = json.loads(meshfuse(program, "bench", "--device", "host"))["microseconds"]
    print(f"| `{expression}`, {element} {rows}x{columns} | {rows * columns / microseconds:.0f} |")


def explain_milliseconds(program: str) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        meshfuse(program, "explain")
        times.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times)


def rolls(count: int) -> str:
    return "".join(f"x = x + roll(x, 0, {2 ** (i % 20)})\n" for i in range(count))


def main() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    print("| Host executor, checks off | Million elements a second |\n|---|--:|")
    for element in ("bf16", "f32", "c128"):
        time_executor(element, 2048, 2048, "transpose(a, 0, 1)")
    time_executor("i8", 2047, 2049, "transpose(a, 0, 1)")
    time_executor("f32", 2048, 2048, "a + 1")

    print("\n| Planning | Milliseconds |\n|---|--:|")
    start_up = explain_milliseconds(VECTOR)
    programs = {f"{ops} elementwise ops": ROUND * (ops // OPS_IN_ROUND) for ops in (200, 2000)}
    programs |= {f"{count} rounds of `x + roll(x, 0, 2^i)`": rolls(count) for count in (20, 200)}
    programs["5,000 ops with norms"] = NORM * 1000
    for name, statements in programs.items():
        print(f"| {name} | {explain_milliseconds(VECTOR + statements) - start_up:.1f} |")
    for name, program in SHARDED.items():
        print(f"| {name} | {explain_milliseconds(program) - start_up:.1f} |")


if __name__ == "__main__":
    main()
