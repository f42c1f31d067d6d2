"""Permutations. Run alone, it lists seeded ones as programs."""

import argparse
import math
import random
from collections.abc import Sequence

from workload import TYPE_BYTES, Workload


def permutation(element: str, shape: Sequence[int], dims: Sequence[int]) -> Workload:
    return Workload(
        f"{element} {'x'.join(map(str, shape))} by {','.join(map(str, dims))}",
        {"a": (element, shape)},
        f"b = permute(a, {list(dims)})\noutput b",
        lambda ops, a: (ops.permute(a, dims),),
    )


TRANSPOSES = [
    permutation("f32", (16384, 8192), (1, 0)),
    permutation("bf16", (16384, 16384), (1, 0)),
    permutation("bf16", (16383, 16385), (1, 0)),
    permutation("i8", (32768, 16384), (1, 0)),
    permutation("bf16", (256, 3, 512, 512), (0, 2, 3, 1)),
    permutation("f32", (23,) * 6, (5, 3, 1, 4, 0, 2)),
    permutation("f32", (512, 512, 512), (1, 2, 0)),
]


def random_permutation(rng: random.Random) -> Workload:
    """2 to 6 dimensions of any size from 2 up, 130 to 520 MB in all, and never the identity."""
    element = rng.choice(sorted(TYPE_BYTES))
    count = rng.randint(2, 6)
    # One draw in three has the round sizes that models use.
    multiple = rng.choice([1, 1, 8])
    while True:
        weights = [rng.expovariate(1) + 0.25 for _ in range(count)]
        elements = 256e6 / TYPE_BYTES[element]
        sizes = [max(2, round(elements ** (weight / sum(weights)))) for weight in weights]
        shape = tuple(size - size % multiple if size > multiple else size for size in sizes)
        dims = tuple(rng.sample(range(count), count))
        if 130e6 < math.prod(shape) * TYPE_BYTES[element] < 520e6 and list(dims) != sorted(dims):
            return permutation(element, shape, dims)


def random_permutations(seed: int, count: int) -> list[Workload]:
    rng = random.Random(seed)
    return [random_permutation(rng) for _ in range(count)]


def main() -> None:
    parser = argparse.ArgumentParser(description="Print programs, one a line with ; for newlines.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--fixed", action="store_true", help="put the fixed table first")
    args = parser.parse_args()
    for workload in (TRANSPOSES if args.fixed else []) + random_permutations(args.seed, args.count):
        print(workload.program.replace("\n", ";"))


if __name__ == "__main__":
    main()
