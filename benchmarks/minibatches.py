"""The width of posteriors from minibatches, beside the exact one of a linear model."""

import argparse
import itertools
import time
import warnings
from pathlib import Path

import jax
import numpy as np
from _results import RESULTS, Results

import fprior_jax as fp

NUM_INPUTS = 6
NETWORK = fp.networks.mlp(NUM_INPUTS, hidden=())
PRIOR = fp.priors.gaussian(NETWORK)
CALLS = "sample_posterior", "fit"


def whitened_draws(
    call: str, num_rows: int, noise: float, weighted: bool, **options: object
) -> np.ndarray:
    """The draws (chains, draws, 7), in units in which the exact posterior is a standard normal.

    The inputs have a correlation of 0.5, y has a spread of 1, and the weights are exponential.
    """
    random = np.random.default_rng(0)
    x = (random.normal(size=(num_rows, NUM_INPUTS)) + random.normal(size=(num_rows, 1))) / 2**0.5
    signal = x @ random.normal(size=NUM_INPUTS)
    y = signal / signal.std() * (1 - noise**2) ** 0.5 + noise * random.normal(size=num_rows)
    weights = random.exponential(size=num_rows) if weighted else np.ones(num_rows)
    key, likelihood = jax.random.key(0), fp.likelihoods.Gaussian(noise)
    options |= {"sample_weight": weights} if weighted else {}
    if call == "fit":
        parts = {"network": NETWORK, "prior": PRIOR, "likelihood": likelihood, "match": False}
        posterior = fp.fit(
            key, x, y, **parts, standardize=False, progress=False, **options
        ).posterior
    else:
        posterior = fp.sample_posterior(key, NETWORK, PRIOR, likelihood, x, y, **options)

    design = np.column_stack([x, np.ones(num_rows)])
    precision = design.T * weights @ design / noise**2 + np.diag([NUM_INPUTS] * NUM_INPUTS + [1])
    mean = np.linalg.solve(precision, design.T * weights @ y / noise**2)
    layer = jax.tree.map(
        lambda leaf: np.asarray(leaf, float), posterior.params["params"]["Dense_0"]
    )
    draws = np.concatenate([layer["kernel"][..., 0], layer["bias"]], axis=-1)
    return (draws - mean) @ np.linalg.cholesky(precision)


def measure(call: str, num_rows: int, noise: float, weighted: bool) -> dict[str, float]:
    start, options = time.perf_counter(), {"num_chains": 8} if call != "fit" else {}
    with warnings.catch_warnings(record=True) as caught:
        squares = whitened_draws(call, num_rows, noise, weighted, **options) ** 2
    each = squares.mean(axis=1).ravel()
    return {
        "variance": float(each.mean()),
        "error": float(each.std(ddof=1) / len(each) ** 0.5),
        "warnings": len(caught),
        "seconds": time.perf_counter() - start,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[2001, 5000, 60_000])
    parser.add_argument("--output", type=Path, default=RESULTS / "minibatches.jsonl")
    args = parser.parse_args()
    results, cases = Results(args.output), [(0.01, False), (0.1, False), (1.0, False), (0.1, True)]
    for rows, call, (noise, weighted) in itertools.product(args.rows, CALLS, cases):
        run = {"call": call, "rows": rows, "noise": noise, "weighted": weighted}
        results.ensure(run, measure, call, rows, noise, weighted)


if __name__ == "__main__":
    main()
