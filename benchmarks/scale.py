"""Time and peak memory at ten times the usual rows, width and measurement points.

Each case runs in a fresh process, and its memory is that process's peak on the host.
"""

import argparse
import functools
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import _loops
import jax
from _results import Results
from _timing import hardware, in_fresh_process, in_turn, peak_gigabytes, seconds

import fprior_jax as fp

Work = tuple[Callable[[], Any], float]  # and the number of units of work in it


def sampling(steps: int, **sizes: int) -> Work:
    """A whole call, so the checks of the data and their transfer count too."""
    problem = _loops.Problem(**sizes)
    lengths = {"num_burnin": steps // 4, "num_draws": 1, "thinning": steps - steps // 4}
    return lambda: problem.sample(**lengths), problem.num_chains * steps


def matching(steps: int, width: int = 100, size: int = 100) -> Work:
    network = fp.networks.mlp(13, (width, width))
    points = fp.measurement.around_data(_loops.table(10_000, 13)[0], size=size)
    parts = network, fp.priors.gaussian(network), fp.targets.vague_gp(13), points
    return lambda: fp.match_prior(jax.random.key(0), *parts, num_steps=steps, check=False), steps


def prediction(num_points: int) -> Work:
    posterior = _loops.Problem().sample(num_burnin=500, num_draws=30, thinning=10)
    x = _loops.table(num_points, 13)[0]
    return lambda: posterior.predict(x).interval(0.9), 1


CASES = {
    "sampling step: 10,000 rows, width 100": functools.partial(sampling, 5000, num_rows=10_000),
    "sampling step: 100,000 rows": functools.partial(sampling, 5000, num_rows=100_000),
    "sampling step: width 1,000": functools.partial(sampling, 100, num_rows=10_000, width=1000),
    "matching step: width 100, 100 points": functools.partial(matching, 10),
    "matching step: width 1,000": functools.partial(matching, 1, width=1000),
    "matching step: 1,000 points": functools.partial(matching, 2, size=1000),
    "prediction and interval: 120 draws, 20,000 points": functools.partial(prediction, 20_000),
    "prediction and interval: 200,000 points": functools.partial(prediction, 200_000),
}


def measure(name: str) -> dict[str, float]:
    work, units = CASES[name]()
    seconds(work)  # compiles
    elapsed = seconds(work)
    return {"seconds": elapsed / units, "peak_gb": peak_gigabytes()}


def rows_ratio() -> float:
    """The time for a step on 1,000,000 rows over that on 10,000."""
    works = {str(n): sampling(10_000, num_rows=n)[0] for n in (10_000, 1_000_000)}
    in_turn(works, 1)
    times = in_turn(works, 5)
    return statistics.median(b / a for a, b in zip(times["10000"], times["1000000"], strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, help="record here, and skip what is already there")
    results = Results(parser.parse_args().output)
    for name in CASES:
        if not results.find(name=name):
            results.add(name=name, **in_fresh_process(measure, name), hardware=hardware())
        print(results.find(name=name)[0], flush=True)
    if not results.find(name="rows"):
        results.add(name="rows", ratio=rows_ratio(), hardware=hardware())
    print(results.find(name="rows")[0])


if __name__ == "__main__":
    main()
