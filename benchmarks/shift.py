"""Predictions away from the data: two moons, regression under shift, and the cost on usual rows.

Under shift, the middle third and then the top tenth of each input are held out in turn.
It needs the extra "tables".
"""

import argparse
import dataclasses
import functools
import warnings
from pathlib import Path
from typing import Any

import _methods
import _raw
import _tables
import jax
import numpy as np
from _results import RESULTS, Results
from sklearn import datasets

import fprior_jax as fp

SHARES = {"middle": (1 / 3, 2 / 3), "top": (0.9, 1.0)}
OTHERS = "naval", "digits", "meat", "insurance", "txhousing", "penguins", "automobile", "german"
SHORT = {"effort": 0.3, "num_chains": 4}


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


def both(data: _tables.Split, **options: Any) -> tuple[fp.Model, fp.Model]:
    """A fit, and the same with `return_to_prior=False`, whose chains would be the same."""
    with warnings.catch_warnings(action="ignore", category=fp.FitWarning):
        model = fp.fit(jax.random.key(0), data.x, data.y, progress=False, **options)
    return model, model.replace(posterior=model.posterior.replace(_residual=None))


def under_shift(run: Shifted, method: str) -> dict[str, float]:
    def scores(prediction: Any, prefix: str = "") -> dict[str, float]:
        measures = fp.metrics.nll, fp.metrics.coverage
        return {prefix + m.__name__: float(m(prediction, run.data.y_test)) for m in measures}

    if method == "ensemble":
        return scores(_methods.ensemble(run)[0])
    ours, plain = (model.predict(run.data.x_test) for model in both(run.data, **SHORT))
    return scores(ours) | scores(plain, "plain_")


def on_usual_rows(name: str, data_dir: Path | None) -> dict[str, float]:
    if name in _raw.TABLES:
        data, classify = _raw.folds(name)[0], _raw.TABLES[name].classify
    else:
        classify = name == "digits"
        table = datasets.load_digits(return_X_y=True) if classify else _tables.load(name, data_dir)
        data = _tables.split(*table, 0)
    models = both(data, task="classification" if classify else "regression", **SHORT)
    ours, plain = (float(fp.metrics.nll(own.predict(data.x_test), data.y_test)) for own in models)
    return {"nll": ours, "plain_nll": plain}


def on_moons() -> dict[str, float]:
    x, y = datasets.make_moons(2200, noise=0.15, random_state=1)
    data, angles = _tables.Split(x[:200], y[:200], x[200:], y[200:]), np.radians(np.arange(360))
    found, ring = {}, 20 * np.column_stack([np.cos(angles), np.sin(angles)])
    for prefix, model in zip(("", "plain_"), both(data, task="classification"), strict=True):
        found[f"{prefix}sure"] = float(np.mean(model.predict(ring).confidence() > 0.9))
        for score in (fp.metrics.nll, fp.metrics.accuracy):
            found[prefix + score.__name__] = float(score(model.predict(data.x_test), data.y_test))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", nargs="+", default=[*_tables.SMALL, "wine"])
    parser.add_argument("--output", type=Path, default=RESULTS / "shift.jsonl")
    _tables.add_data_argument(parser)
    args = parser.parse_args()
    results = Results(args.output)
    results.ensure({"dataset": "moons", "part": "usual"}, on_moons)
    for name in (*args.dataset, *OTHERS):
        results.ensure({"dataset": name, "part": "usual"}, on_usual_rows, name, args.data_dir)
    for name in args.dataset:
        for part in SHARES:
            for index in range(_tables.SOURCES[name].num_inputs):
                run = Shifted(name, index, args.data_dir, part=part)
                for method in ("fit", "ensemble"):
                    job = {"dataset": name, "part": part, "input": index, "method": method}
                    results.ensure(job, under_shift, run, method)


if __name__ == "__main__":
    main()
