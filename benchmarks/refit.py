"""`Model.refit` beside a new `fit`, as a table grows from nine tenths of its rows to all.

Both are timed with their programs compiled already.
"""

import argparse
import warnings
from pathlib import Path

import _tables
import jax
from _results import RESULTS, Results
from _timing import timed

import fprior_jax as fp


def measure(data: _tables.Split, index: int) -> dict[str, list[float]]:
    def nll(model: fp.Model) -> float:
        return float(fp.metrics.nll(model.predict(data.x_test), data.y_test))

    (first, second), count = jax.random.split(jax.random.key(index)), len(data.x) * 9 // 10
    earlier = fp.fit(first, data.x[:count], data.y[:count], progress=False)
    works = {
        "fit": lambda effort: fp.fit(second, data.x, data.y, effort=effort, progress=False),
        "refit": lambda effort: earlier.refit(
            second, data.x, data.y, effort=effort, progress=False
        ),
    }
    found = {"earlier": [nll(earlier)]}
    for name, work in works.items():
        work(0.001)
        seconds, model = timed(lambda work=work: work(1.0))
        found[name] = [nll(model), seconds]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", nargs="+", default=["boston", "energy", "yacht"])
    parser.add_argument("--splits", type=int, default=2)
    parser.add_argument("--output", type=Path, default=RESULTS / "refit.jsonl")
    _tables.add_data_argument(parser)
    args = parser.parse_args()
    results = Results(args.output)
    warnings.simplefilter("ignore", fp.FitWarning)
    for name in args.dataset:
        for index in range(args.splits):
            data = _tables.split(*_tables.load(name, args.data_dir), index)
            results.ensure({"dataset": name, "split": index}, measure, data, index)


if __name__ == "__main__":
    main()
