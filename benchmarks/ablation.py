"""What each of `fit`'s findings contributes, on a table where it makes that finding.

Scores are on validation rows cut from the training rows, or on a development table, or on a
draw of a generated table that no other benchmark uses.
"""

import argparse
import dataclasses
import warnings
from pathlib import Path
from unittest import mock

import _raw
import _tables
import jax
import other_tables
from _results import RESULTS, Results

import fprior_jax as fp
from fprior_jax.model import _defaults

SLOWED = dataclasses.replace(_defaults.CURRENT.large, momentum_decay=0.01)
# The defaults that switch each part off, and the tables to try that on.
PARTS = {
    "numbers as labels": ({"finds_labels": False}, ["power"]),
    "cosines": ({"finds_detail": False}, ["concrete"]),
    "shape of y": ({"shapes_targets": False}, ["yacht", "mpg"]),
    "mixture": ({"num_components": 1}, ["insurance"]),
    "small steps": ({"quiet_noise": 1e-9}, ["naval"]),
    "shuffled passes": ({"shuffles": False}, ["power"]),
    "low friction": ({"large": SLOWED}, ["power"]),
    "a GP": ({"tries_gp": False}, ["Friedman 1"]),
}


def measure(data: _tables.Split, changes: dict[str, object]) -> dict[str, float]:
    defaults = dataclasses.replace(_defaults.CURRENT, **changes)
    with (
        mock.patch.object(_defaults, "CURRENT", defaults),
        warnings.catch_warnings(action="ignore"),
    ):
        model = fp.fit(jax.random.key(0), data.x, data.y, progress=False)
    prediction, scores = model.predict(data.x_test), ("nll", "crps", "rmse")
    found = {score: float(getattr(fp.metrics, score)(prediction, data.y_test)) for score in scores}
    return found | {"rhat": model.diagnostics.rhat, "steps": int(model.posterior.state.step)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--output", type=Path, default=RESULTS / "ablation.jsonl")
    _tables.add_data_argument(parser)
    args = parser.parse_args()
    results = Results(args.output)
    for part in args.part:
        changes, names = PARTS[part]
        for name in names:
            if name in _raw.DEVELOPMENT:
                data = _raw.folds(name, seed=1)[0]
            elif name in other_tables.TABLES:
                x, y = other_tables.TABLES[name](10)
                data = _tables.Split(x[:400], y[:400], x[400:], y[400:])
            else:
                data = _tables.validation(_tables.split(*_tables.load(name, args.data_dir), 0))
            results.ensure({"dataset": name, "without": "nothing"}, measure, data, {})
            results.ensure({"dataset": name, "without": part}, measure, data, changes)


if __name__ == "__main__":
    main()
