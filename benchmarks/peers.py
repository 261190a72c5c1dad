"""Other libraries on the four small UCI tables: bde, scikit-learn's exact GP and NGBoost.

bde pins an old BlackJAX, so this script runs in an environment of its own:

    python -m venv .venv-peers && .venv-peers/bin/pip install sklearn-contrib-bde ngboost pooch
    .venv-peers/bin/python benchmarks/peers.py
"""

import argparse
import itertools
import os
import time
from pathlib import Path

import _tables
import numpy as np
from _results import RESULTS, Results
from scipy import special, stats

Mixture = tuple[np.ndarray, np.ndarray]  # means and standard deviations, (components, points)


def bde(x: np.ndarray, y: np.ndarray, x_test: np.ndarray) -> Mixture:
    """The settings of the regression example in bde's README, its XLA flag included."""
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"
    from bde import BdeRegressor
    from bde.loss import GaussianNLL

    model = BdeRegressor(
        hidden_layers=[16, 16],
        n_members=8,
        seed=0,
        loss=GaussianNLL(),
        epochs=200,
        validation_split=0.15,
        lr=1e-3,
        weight_decay=1e-4,
        warmup_steps=5000,
        n_samples=2000,
        n_thinning=2,
        patience=10,
    )
    model.fit(x=x, y=y[:, None])
    raw = np.asarray(model.predict(x_test, raw=True), float).reshape(-1, len(x_test), 2)
    return raw[..., 0], np.logaddexp(0, raw[..., 1]) + 1e-6


def exact_gp(x: np.ndarray, y: np.ndarray, x_test: np.ndarray) -> Mixture:
    """An RBF kernel with one lengthscale per input, tuned by marginal likelihood."""
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    lengthscales = np.full(x.shape[1], np.sqrt(x.shape[1]))
    kernel = kernels.ConstantKernel() * kernels.RBF(lengthscales) + kernels.WhiteKernel(0.1)
    mean, std = GaussianProcessRegressor(kernel).fit(x, y).predict(x_test, return_std=True)
    return mean[None], std[None]


def ngboost(x: np.ndarray, y: np.ndarray, x_test: np.ndarray) -> Mixture:
    """NGBoost at its defaults."""
    from ngboost import NGBRegressor

    normal = NGBRegressor(random_state=0, verbose=False).fit(x, y).pred_dist(x_test).params
    return normal["loc"][None], normal["scale"][None]


METHODS = {"bde": bde, "gp": exact_gp, "ngboost": ngboost}


def evaluate(method: str, data: _tables.Split) -> dict[str, float]:
    """Fit on standardised data and score in the target's units."""
    shift, scale = data.x.mean(0), data.x.std(0)
    start = time.perf_counter()
    mean, std = METHODS[method](
        (data.x - shift) / scale,
        (data.y - data.y.mean()) / data.y.std(),
        (data.x_test - shift) / scale,
    )
    seconds = time.perf_counter() - start
    mixture = stats.norm(mean * data.y.std() + data.y.mean(), std * data.y.std())
    log_prob = special.logsumexp(mixture.logpdf(data.y_test), axis=0) - np.log(len(mean))
    return {
        "nll": float(-log_prob.mean()),
        "rmse": float(np.sqrt(np.mean((mixture.mean().mean(0) - data.y_test) ** 2))),
        "coverage": float(np.mean(np.abs(mixture.cdf(data.y_test).mean(0) - 0.5) <= 0.45)),
        "seconds": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dataset", nargs="+", choices=_tables.SMALL, default=_tables.SMALL)
    parser.add_argument("--method", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--output", type=Path, default=RESULTS / "peers.jsonl")
    _tables.add_data_argument(parser)
    args = parser.parse_args()

    results = Results(args.output)
    for method, index, name in itertools.product(args.method, range(args.splits), args.dataset):
        run = {"dataset": name, "method": method, "split": index}
        if not results.find(**run):
            data = _tables.split(*_tables.load(name, args.data_dir), index)
            results.add(**run, **evaluate(method, data))
        print(results.find(**run)[0], flush=True)


if __name__ == "__main__":
    main()
