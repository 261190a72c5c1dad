"""Classifiers that should be unsure of new classes: Fashion-MNIST and digits, 3 classes held out.

Fashion-MNIST (Xiao, Rasul and Vollgraf 2017, MIT licence) comes from Debian's package
dataset-fashion-mnist, or from --data-dir. The digits are scikit-learn's.
"""

import argparse
import functools
import gzip
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np
from _results import RESULTS, Results
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

import fprior_jax as fp

SEEN = 7
SHARES = (1.0, 0.9, 0.8, 0.5)
SCALES = (1.0, 2.0, 4.0)  # of the optimised networks' prior, chosen on validation images
METHODS = ("matched prior", "fixed prior", "MAP", "deep ensemble")
Data = tuple[np.ndarray, np.ndarray]


def renumbered(y: np.ndarray, seed: int) -> np.ndarray:
    """Classes from `SEEN` up are held out: 7 to 9 under seed 0, then 0 to 2, 3 to 5 and so on."""
    return (y.astype(int) - 3 * seed) % 10


def add_data_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data-dir", type=Path, default="/usr/share/datasets/fashion-mnist")


def fashion(folder: Path, part: str, seed: int) -> Data:
    def read(name: str, header: int) -> np.ndarray:
        if not (path := folder / f"{part}-{name}-ubyte.gz").is_file():
            raise SystemExit(f"{path} is missing: install dataset-fashion-mnist, or set --data-dir")
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    return read("images-idx3", 16).reshape(-1, 28, 28), renumbered(read("labels-idx1", 8), seed)


def scores(predict: Any, x: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    everything, seen = predict(x), y < SEEN
    known, y = everything.replace(values=everything.values[:, :, seen]), y[seen]
    names = "accuracy", "nll", "calibration_error"
    found: dict[str, Any] = {name: float(getattr(fp.metrics, name)(known, y)) for name in names}
    for score in ("entropy", "mutual_information"):
        found[f"auroc_{score}"] = float(roc_auc_score(~seen, getattr(everything, score)()))
    answers = (known.abstain(share=share).answered for share in SHARES)
    return found | {"answered": [float(fp.metrics.accuracy(known, y, mask=a)) for a in answers]}


def fit(seed: int, data: Data, **options: Any) -> fp.Model:
    with warnings.catch_warnings(action="ignore", category=fp.FitWarning):
        return fp.fit(jax.random.key(seed), *data, task="classification", progress=False, **options)


@functools.cache
def subsets(folder: Path, size: int, seed: int) -> tuple[Data, Data]:
    """Training and validation images of the seen classes."""
    x, y = fashion(folder, "train", seed)
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(y < SEEN))
    return (x[rows[:size]], y[rows[:size]]), (x[rows[-500:]], y[rows[-500:]])


@functools.cache
def optimised(folder: Path, size: int, seed: int, scale: float, num_members: int) -> Any:
    """Adam on the network of `fit`, under a prior of this scale as its weight decay."""
    x, y = subsets(folder, size, seed)[0]
    scaler = fp.model.Scaler.of(x, y, labels=True)
    network = fp.networks.cnn((28, 28), SEEN, channels=(8, 16), hidden=(32,))
    parts = jax.random.key(seed), network, fp.likelihoods.Categorical(), scaler.transform_x(x), y
    prior = fp.priors.gaussian(network, scale)
    posterior = fp.deep_ensemble(
        *parts, prior=prior, num_members=num_members, num_steps=1500, batch_size=64
    )
    return lambda x: posterior.predict(scaler.transform_x(x))


def on_fashion(folder: Path, size: int, method: str, seed: int) -> dict[str, Any]:
    train, (x, y) = subsets(folder, size, seed)
    test = fashion(folder, "t10k", seed)
    if method.endswith("prior"):
        return scores(fit(seed, train, match=method == "matched prior").predict, *test)
    trained = functools.partial(optimised, folder, size, seed)
    scale = min(SCALES, key=lambda scale: fp.metrics.nll(trained(scale, 1)(x), y))
    return scores(trained(scale, 1 if method == "MAP" else 5), *test) | {"scale": scale}


def on_digits(seed: int) -> dict[str, Any]:
    x, y = load_digits(return_X_y=True)
    y, test = renumbered(y, seed), np.random.default_rng(seed).permutation(len(x)) < 600
    model = fit(seed, (x[(y < SEEN) & ~test], y[(y < SEEN) & ~test]))
    return scores(model.predict, x[test], y[test])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--output", type=Path, default=RESULTS / "classification.jsonl")
    args = parser.parse_args()
    results = Results(args.output)
    for seed in range(args.seeds):
        results.ensure({"data": "digits", "seed": seed}, on_digits, seed)
        for size in (500, 5000):
            for method in METHODS:
                run = {"data": "fashion", "size": size, "method": method, "seed": seed}
                results.ensure(run, on_fashion, args.data_dir, size, method, seed)


if __name__ == "__main__":
    main()
