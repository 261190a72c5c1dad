"""Telling strangers from seen classes of Fashion-MNIST, by pixels or by ResNet-18's embeddings.

The strangers are three held-out classes, scikit-learn's digits enlarged to MNIST's size, and noise.
It needs the extra "pretrained", and the data of `_images.py`.
"""

import argparse
import functools
import itertools
import sys
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np
from _images import SEEN, add_data_argument, fashion
from _optional import require
from _results import RESULTS, Results
from _tables import Split
from scipy.ndimage import zoom
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

import fprior_jax as fp

sys.path.append(str(Path(__file__).resolve().parents[1] / "notebooks"))
POOL, TRAIN, TEST, OTHERS = 8000, 5000, 3000, 500
SCALES = (1.0, 2.0, 4.0)  # of the ensemble's prior, chosen on validation images


@functools.cache
def inputs(folder: Path, kind: str) -> list[np.ndarray]:
    """Of the training pool, the test images, the digits and the noise."""
    digits = zoom(load_digits().images[-OTHERS:] / 16, (1, 2.5, 2.5), order=1)
    parts = [
        fashion(folder, "train", 0)[0][:POOL] / 255,
        fashion(folder, "t10k", 0)[0][:TEST] / 255,
        np.pad(digits, [(0, 0), (4, 4), (4, 4)]),
        np.random.default_rng(0).random((OTHERS, 28, 28)),
    ]
    if kind == "pixels":
        return parts
    resnet18 = require("resnet18", "pretrained")
    return np.split(resnet18.embeddings(np.concatenate(parts)), np.cumsum([POOL, TEST, OTHERS]))


def ensemble(data: Split, seed: int) -> Any:
    """Five of `fit`'s networks, with the weight decay that suits one on the validation rows."""
    scaler = fp.tables.Scaler.of(data.x, data.y, labels=True)
    network = fp.networks.cnn((28, 28), SEEN, channels=(8, 16), hidden=(32,))
    if data.x.ndim == 2:
        network = fp.networks.mlp(data.x.shape[1], (64,) * 3, SEEN, "relu")
    parts = network, fp.likelihoods.Categorical(), scaler.transform_x(data.x), data.y

    def trained(scale: float, count: int) -> Any:
        options = {"prior": fp.priors.gaussian(network, scale), "num_members": count}
        posterior = fp.deep_ensemble(
            jax.random.key(seed), *parts, num_steps=1500, batch_size=64, **options
        )
        return lambda x: posterior.predict(scaler.transform_x(x))

    best = min(SCALES, key=lambda s: fp.metrics.nll(trained(s, 1)(data.x_test), data.y_test))
    return trained(best, 5)


def measure(folder: Path, kind: str, method: str, seed: int) -> dict[str, Any]:
    pool, test, digits, noise = inputs(folder, kind)
    y, labels = fashion(folder, "train", seed)[1][:POOL], fashion(folder, "t10k", seed)[1][:TEST]
    rows, held = np.split(np.flatnonzero(y < SEEN), [TRAIN])
    data, seen = Split(pool[rows], y[rows], pool[held], y[held]), labels < SEEN

    def areas(score: Any) -> list[float]:
        known = score(test[seen])
        pairs = (np.r_[known, score(x)] for x in (test[~seen], digits, noise))
        return [float(roc_auc_score(np.arange(len(own)) >= len(known), own)) for own in pairs]

    def scores(predict: Any) -> list[float]:
        known = predict(test[seen])
        fits = (
            float(score(known, labels[seen])) for score in (fp.metrics.accuracy, fp.metrics.nll)
        )
        return [*fits, *areas(lambda x: predict(x).mutual_information())]

    if method == "ensemble":
        return {"ensemble": scores(ensemble(data, seed))}
    with warnings.catch_warnings(action="ignore", category=fp.FitWarning):
        model = fp.fit(jax.random.key(0), data.x, data.y, task="classification", progress=False)
    return {"fit": scores(model.predict), "novelty": areas(lambda x: model.novelty(x).scores)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--output", type=Path, default=RESULTS / "strangers.jsonl")
    args = parser.parse_args()
    results = Results(args.output)
    for kind in ("pixels", "embeddings"):
        for method, seed in itertools.product(("fit", "ensemble"), range(3)):
            run = {"inputs": kind, "method": method, "seed": seed}
            results.ensure(run, measure, args.data_dir, kind, method, seed)


if __name__ == "__main__":
    main()
