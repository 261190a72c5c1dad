"""`fit` with no options against gradient boosting, on raw tables. It needs the extra "tables".

    python benchmarks/raw_tables.py --dataset mpg servo

Each run is written as it finishes; the same command resumes after a kill.
"""

import argparse
import warnings
from pathlib import Path

import _raw
import jax
import numpy as np
from _results import RESULTS, Results
from _rivals import LEVELS, PEERS, Forecast
from _tables import Split

import fprior_jax as fp


def fit(data: Split, task: str = "regression") -> Forecast:
    with warnings.catch_warnings(action="ignore", category=fp.FitWarning):
        model = fp.fit(jax.random.key(0), data.x, data.y, task=task, progress=False)
    prediction = model.predict(data.x_test)
    if task == "classification":
        return {"probs": np.asarray(prediction.probs())}
    parts = prediction.mean(), prediction.quantile(LEVELS), prediction.interval(0.9)
    return dict(zip(("mean", "quantiles", "interval"), map(np.asarray, parts), strict=True))


METHODS = {"fit": fit, **PEERS}


def scores(forecast: Forecast, data: Split) -> dict[str, float]:
    """The loss is the log loss, or the CRPS as twice the mean pinball loss."""
    y = data.y_test
    if "probs" in forecast:
        probs = forecast["probs"][np.arange(len(y)), np.searchsorted(np.unique(data.y), y)]
        return {"loss": float(-np.log(np.maximum(probs, 1e-6)).mean())}
    errors = y - forecast["quantiles"]
    found = {
        "loss": float(2 * np.mean(errors * (LEVELS[:, None] - (errors < 0)))),
        "rmse": float(np.sqrt(np.mean((y - forecast["mean"]) ** 2))),
    }
    if "interval" in forecast:
        low, high = forecast["interval"]
        found["coverage"] = float(np.mean((low <= y) & (y <= high)))
    return found


def measure(method: str, data: Split) -> dict[str, float]:
    found = scores(METHODS[method](data), data)
    return found | {"rows": len(data.x) + len(data.x_test)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", nargs="+", choices=_raw.TABLES, default=list(_raw.TABLES))
    parser.add_argument("--method", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--output", type=Path, default=RESULTS / "raw_tables.jsonl")
    args = parser.parse_args()
    results = Results(args.output)
    for name in args.dataset:
        for fold, data in enumerate(_raw.folds(_raw.TABLES[name])):
            for method in args.method:
                run = {"dataset": name, "method": method, "fold": fold}
                results.ensure(run, measure, method, data)


if __name__ == "__main__":
    main()
