"""Regression away from the data: `fit` and a deep ensemble, with part of an input's range held out.

The inputs take turns: the first loses its middle third, the second its top tenth, and so on.
"""

import argparse
import dataclasses
import functools
import itertools
from pathlib import Path

import _methods
import _tables
import numpy as np
from _results import RESULTS, Results

import fprior_jax as fp

SHARES = {"middle": (1 / 3, 2 / 3), "top": (0.9, 1.0)}


@dataclasses.dataclass(frozen=True)
class Shifted(_methods.Run):
    """`index` is the input whose `part` is held out."""

    part: str = "middle"

    @functools.cached_property
    def data(self) -> _tables.Split:
        x, y = _tables.load(self.name, self.data_dir)
        order = np.random.default_rng(0).permutation(len(x))  # which also breaks ties
        x, y = x[order], y[order]
        ranks, (low, high) = x[:, self.index].argsort(stable=True).argsort(), SHARES[self.part]
        held = (low * len(x) <= ranks) & (ranks < high * len(x))
        return _tables.Split(x[~held], y[~held], x[held], y[held])


def measure(run: Shifted, method: str) -> dict[str, float]:
    if method == "ensemble":
        prediction, _ = _methods.ensemble(run)
    else:
        prediction, _ = run.fit(effort=0.3, num_chains=4)
    scores = fp.metrics.nll, fp.metrics.coverage
    return {score.__name__: float(score(prediction, run.data.y_test)) for score in scores}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", nargs="+", default=[*_tables.SMALL, "wine"])
    parser.add_argument("--output", type=Path, default=RESULTS / "shift.jsonl")
    _tables.add_data_argument(parser)
    args = parser.parse_args()
    results = Results(args.output)
    for name in args.dataset:
        for index, part in zip(range(_tables.SOURCES[name].num_inputs), itertools.cycle(SHARES)):
            run = Shifted(name, index, args.data_dir, part=part)
            for method in ("fit", "ensemble"):
                job = {"dataset": name, "part": part, "input": index, "method": method}
                results.ensure(job, measure, run, method)


if __name__ == "__main__":
    main()
