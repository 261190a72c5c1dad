"""Rolling one-step forecasts by `fit`, with time as a plain number, on series from statsmodels.

Each of a series' last values is forecast by a new fit to those before it.
"""

import argparse
import warnings
from pathlib import Path

import jax
import numpy as np
from _results import RESULTS, Results
from statsmodels import datasets

import fprior_jax as fp

SERIES = {
    "sunspots, yearly": lambda: datasets.sunspots.load_pandas().data["SUNACTIVITY"],
    "the Nile's flow, yearly": lambda: datasets.nile.load_pandas().data["volume"],
    "CO2 at Mauna Loa, monthly": lambda: (
        datasets.co2.load_pandas().data["co2"].resample("MS").mean()[-240:]
    ),
}


def measure(name: str, steps: int) -> dict[str, float]:
    y = SERIES[name]().to_numpy()
    t, found = np.arange(len(y), dtype=float), []
    for end in range(len(y) - steps, len(y)):
        with warnings.catch_warnings(action="ignore", category=fp.FitWarning):
            model = fp.fit(jax.random.key(end), t[:end], y[:end], progress=False)
        found.append(model.predict(t[end : end + 1]).quantile([0.05, 0.5, 0.95])[:, 0])
    (low, median, high), truth = np.transpose(found), y[-steps:]
    return {
        "rows": len(y),
        "coverage": float(np.mean((low <= truth) & (truth <= high))),
        "width": float(np.mean(high - low)),
        "error": float(np.mean(np.abs(median - truth))),
        "naive error": float(np.mean(np.abs(np.diff(y)[-steps:]))),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=24)
    parser.add_argument("--output", type=Path, default=RESULTS / "forecasts.jsonl")
    args = parser.parse_args()
    results = Results(args.output)
    for name in SERIES:
        results.ensure({"series": name, "steps": args.steps}, measure, name, args.steps)


if __name__ == "__main__":
    main()
