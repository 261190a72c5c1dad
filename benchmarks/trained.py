"""`laplace_posterior` beside laplace-torch, on a CNN that overfits 2,000 images of Fashion-MNIST.

Both get the same weights, choose the prior's scale from the training rows, and predict 1,000 test
images with the linearised network. Each runs in a new process, and its time includes compilation.
It needs the data of `_images.py`.
"""

import argparse
import itertools
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from _images import add_data_argument, fashion
from _optional import require
from _results import RESULTS, Results
from _tables import Split
from _timing import in_fresh_process, peak_gigabytes

import fprior_jax as fp

HIDDEN = 32
KEY, LIKELIHOOD = jax.random.key(1), fp.likelihoods.Categorical()
NETWORK = fp.networks.cnn((28, 28), 10, channels=(8, 16), hidden=(HIDDEN,))


def ours(layers: str, weights: Any, data: Split) -> np.ndarray:
    network = NETWORK
    if layers == "last":
        network = fp.networks.freeze(network, weights, sample="Dense_1")
    posterior = fp.laplace_posterior(KEY, network, None, LIKELIHOOD, data.x, data.y, init=weights)
    return np.asarray(posterior.predict(data.x_test).probs())


def with_torch(layers: str, weights: Any, data: Split) -> np.ndarray:
    """Its defaults: Kronecker factors, the marginal likelihood, and the probit approximation."""
    import torch
    from laplace import Laplace
    from torch import nn

    convolutions = nn.Conv2d(1, 8, 4, 2, 1), nn.Conv2d(8, 16, 4, 2, 1)
    dense = nn.Linear(784, HIDDEN), nn.Linear(HIDDEN, 10)
    for module, (name, own) in zip((*convolutions, *dense), weights["params"].items(), strict=True):
        kernel = own["kernel"].transpose(3, 2, 0, 1) if "Conv" in name else own["kernel"].T
        if name == "Dense_0":  # torch flattens with the channels first
            kernel = kernel.reshape(-1, 49, 16).swapaxes(1, 2).reshape(-1, 784)
        module.load_state_dict({"weight": torch.tensor(kernel), "bias": torch.tensor(own["bias"])})
    first = convolutions[0], nn.ReLU(), convolutions[1], nn.ReLU(), nn.Flatten()
    model = nn.Sequential(*first, dense[0], nn.ReLU(), dense[1]).eval()
    x, x_test = (torch.tensor(own[:, None]) for own in (data.x, data.x_test))
    rows = torch.utils.data.TensorDataset(x, torch.tensor(data.y))
    fitted = Laplace(model, "classification", {"last": "last_layer", "all": "all"}[layers], "kron")
    fitted.fit(torch.utils.data.DataLoader(rows, batch_size=100))
    fitted.optimize_prior_precision(pred_type="glm", method="marglik")
    return torch.cat([fitted(part) for part in x_test.split(20)]).detach().numpy()


def scores(probs: np.ndarray, y: np.ndarray) -> dict[str, float]:
    nll = -np.log(np.maximum(probs[np.arange(len(y)), y], 1e-30)).mean()
    return {"nll": float(nll), "accuracy": float(np.mean(probs.argmax(axis=1) == y))}


def measure(layers: str, library: str, weights: Any, data: Split) -> dict[str, float]:
    if library == "torch":
        require("laplace", "rivals")  # imports are not timed
    start = time.perf_counter()
    probs = (ours if library == "ours" else with_torch)(layers, weights, data)
    seconds, peak = time.perf_counter() - start, peak_gigabytes()
    return scores(probs, data.y_test) | {"seconds": seconds, "gigabytes": peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_argument(parser)
    parser.add_argument("--output", type=Path, default=RESULTS / "trained.jsonl")
    args = parser.parse_args()
    results = Results(args.output)
    (x, y), (x_test, y_test) = (fashion(args.data_dir, part, 0) for part in ("train", "t10k"))
    x, x_test = (((own / 255 - 0.29) / 0.35).astype("f4") for own in (x[:2000], x_test[:1000]))
    data = Split(x, y[:2000], x_test, y_test[:1000])
    parts = NETWORK, fp.priors.uniform(NETWORK), LIKELIHOOD, data.x, data.y
    mode = fp.map_estimate(KEY, *parts, num_steps=1500, batch_size=64)
    results.ensure(
        {"library": "none"}, scores, np.asarray(mode.predict(x_test).probs()), data.y_test
    )
    for layers, library in itertools.product(("last", "all"), ("ours", "torch")):
        call = layers, library, jax.device_get(mode.draw()), data
        results.ensure({"layers": layers, "library": library}, in_fresh_process, measure, *call)


if __name__ == "__main__":
    main()
