"""`fit` against an exact GP with a lengthscale for each input, on tables outside the UCI nine.

All but diabetes (scikit-learn's copy) are generated: 400 training rows and 1,000 test rows.
"""

import argparse
import warnings
from pathlib import Path

import _tables
import jax
import numpy as np
import peers
from _results import RESULTS, Results
from sklearn import datasets

import fprior_jax as fp


def uneven_noise(seed: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(seed)
    x = random.uniform(-2, 2, size=(1400, 3))
    signal = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] / 2
    return x, signal + 0.2 * np.exp(x[:, 1] / 1.5) * random.normal(size=1400)


def thresholds(seed: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(seed)
    x = random.normal(size=(1400, 4))
    signal = 2 * (x[:, 0] > 0.3) + np.abs(x[:, 1]) + np.maximum(x[:, 2], x[:, 3])
    return x, signal + 0.2 * random.normal(size=1400)


TABLES = {
    "diabetes": lambda seed: datasets.load_diabetes(return_X_y=True),
    "Friedman 1": lambda seed: datasets.make_friedman1(1400, noise=1, random_state=seed),
    "Friedman 2": lambda seed: datasets.make_friedman2(1400, noise=125, random_state=seed),
    "Friedman 3": lambda seed: datasets.make_friedman3(1400, noise=0.1, random_state=seed),
    "uneven noise": uneven_noise,
    "thresholds": thresholds,
}


def measure(name: str, method: str, seed: int) -> dict[str, float]:
    x, y = TABLES[name](seed)
    data = _tables.Split(x[:400], y[:400], x[400:], y[400:])
    data = _tables.split(x, y, seed) if name == "diabetes" else data
    with warnings.catch_warnings(action="ignore"):
        if method == "gp":
            return peers.evaluate("gp", data)
        model = fp.fit(jax.random.key(seed), data.x, data.y, progress=False)
    prediction, scores = model.predict(data.x_test), ("nll", "rmse", "coverage")
    return {score: float(getattr(fp.metrics, score)(prediction, data.y_test)) for score in scores}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--output", type=Path, default=RESULTS / "other_tables.jsonl")
    args = parser.parse_args()
    results = Results(args.output)
    for name in TABLES:
        for seed in range(args.seeds):
            for method in ("fit", "gp"):
                run = {"dataset": name, "method": method, "seed": seed}
                results.ensure(run, measure, name, method, seed)


if __name__ == "__main__":
    main()
