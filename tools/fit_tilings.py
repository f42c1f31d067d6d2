"""Fits the transpose cost model's weights to the output of time_tilings, on standard input."""

import sys
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
# For one program: each tiling's time over the floor, and its terms.
Timings = tuple[Floats, Floats]


def read_timings() -> list[Timings]:
    rows = defaultdict(list)
    for line in sys.stdin:
        program, _, time, terms = line.split("|")
        rows[program].append([float(time), *map(float, terms.split())])
    return [(np.array(table)[:, 0], np.array(table)[:, 1:]) for table in rows.values()]


def fit(programs: list[Timings]) -> Floats:
    """Non-negative least squares on the differences within each program, favouring fast tilings."""
    inputs, targets = [], []
    for times, terms in programs:
        trust = (times.min() / times) ** 6
        inputs.append((terms - np.average(terms, 0, trust)) * trust[:, None])
        targets.append((times - np.average(times, 0, trust)) * trust)
    matrix = np.concatenate(inputs)
    gram, moment = matrix.T @ matrix, matrix.T @ np.concatenate(targets)
    weights = np.zeros(len(moment))
    for _ in range(2000):
        for term in np.flatnonzero(np.diag(gram) > 1e-20):
            step = (moment[term] - gram[term] @ weights) / gram[term, term]
            weights[term] = max(0, weights[term] + step)
    return weights


def chosen_times(programs: list[Timings], weights: Floats) -> list[float]:
    return [times[np.argmin(terms @ weights)] for times, terms in programs]


def main() -> None:
    programs = read_timings()
    halves = programs[::2], programs[1::2]
    unseen = chosen_times(halves[0], fit(halves[1])) + chosen_times(halves[1], fit(halves[0]))
    for label, times in (
        ("best tiling timed", [times.min() for times, _ in programs]),
        ("present weights", [times[0] for times, _ in programs]),
        ("new weights, on programs left out of the fit", unseen),
    ):
        mean = np.exp(-np.mean(np.log(times)))
        print(f"{label}: {mean:.3f} of the floor, worst {1 / max(times):.3f}")
    print("{" + ", ".join(f"{weight:.3g}" for weight in fit(programs)) + "}")


if __name__ == "__main__":
    main()
