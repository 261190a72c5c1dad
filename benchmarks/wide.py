"""`fit` against scikit-learn's cross-validated lasso, on generated wide tables."""

import argparse
import warnings
from pathlib import Path

import jax
import numpy as np
from _results import RESULTS, Results
from sklearn.linear_model import LassoCV

import fprior_jax as fp

# Rows, columns, how many of them matter, and the noise. Each effect is between 1 and 2 in size.
CASES = [(50, 500, 3, 0.1), (100, 300, 8, 1.0)]
_NUM_TESTED = 500


def measure(rows: int, columns: int, used: int, noise: float, seed: int) -> dict[str, float]:
    random = np.random.default_rng([1, seed])
    x = random.normal(size=(rows + _NUM_TESTED, columns))
    effects = random.uniform(1, 2, used) * random.choice([-1, 1], used)
    y = x[:, :used] @ effects + noise * random.normal(size=len(x))
    with warnings.catch_warnings(action="ignore"):
        lasso = LassoCV().fit(x[:rows], y[:rows]).predict(x[rows:])
        model = fp.fit(jax.random.key(seed), x[:rows], y[:rows], progress=False)
    prediction = model.predict(x[rows:])
    return {
        "rmse": float(fp.metrics.rmse(prediction, y[rows:])),
        "coverage": float(fp.metrics.coverage(prediction, y[rows:])),
        "lasso": float(np.sqrt(np.mean((lasso - y[rows:]) ** 2))),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--output", type=Path, default=RESULTS / "wide.jsonl")
    args = parser.parse_args()
    results = Results(args.output)
    for case in CASES:
        for seed in range(args.seeds):
            run = dict(zip(("rows", "columns", "used", "noise"), case, strict=True))
            results.ensure(run | {"seed": seed}, measure, *case, seed)


if __name__ == "__main__":
    main()
