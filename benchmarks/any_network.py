"""Four networks under three stated GPs: how near do `fit`'s prior and posterior come to the GP's?

The sections are the posteriors beside the exact ones, the same without the correction, the cost of
a step, and a real table with and without the correction.
"""

import argparse
import functools
import itertools
import statistics
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import _tables
import jax
import numpy as np
from _architectures import KERNELS, NETWORKS, SPREAD, by_place, task
from _results import RESULTS, Results
from _timing import in_turn

import fprior_jax as fp

Runs = Iterator[tuple[dict[str, Any], Any]]  # what names a run, and how to measure it
KEY = jax.random.key(0)
ROWS = {1: 60, 2: 120, 3: 200}  # by the number of inputs
# Each with the level and the spread of its function.
LIKELIHOODS = {
    "Gaussian": (fp.likelihoods.Gaussian(SPREAD / 10), 50.0, SPREAD),
    "Bernoulli": (fp.likelihoods.Bernoulli(), 0.5, 2.0),
    "Poisson": (fp.likelihoods.Poisson(), 2.0, 0.7),
}
NUM_DATASETS = 12


def data_sets(case: Any, likelihood: Any) -> tuple[np.ndarray, np.ndarray]:
    """Targets (data sets, rows), and the true functions at the places."""
    points, random = np.concatenate([case.x, case.places]), np.random.default_rng(0)
    with jax.enable_x64():
        covariance = np.asarray(case.target.kernel(points))
    mean = np.full(len(points), float(case.target.mean))
    functions = random.multivariate_normal(mean, covariance, NUM_DATASETS, method="eigh")
    seen, truths = np.split(functions.astype(np.float32), [len(case.x)], axis=1)
    if isinstance(likelihood, fp.likelihoods.Bernoulli):
        return 1.0 * (random.logistic(size=seen.shape) < seen), truths
    law = likelihood.distribution({}, seen.reshape(-1, 1))
    return np.asarray(law.sample(KEY, (seen.size, 1)), float).reshape(seen.shape), truths


def exact_draws(case: Any, likelihood: Any, ys: np.ndarray) -> np.ndarray:
    """(data sets, draws, places), in closed form or by NumPyro's NUTS on the whitened GP."""
    import numpyro

    def model(y: Any) -> None:
        white = numpyro.sample("white", numpyro.distributions.Normal().expand([count]))
        outputs = case.target.mean + factor[:count, :count].astype(np.float32) @ white
        numpyro.factor("y", likelihood.log_prob({}, outputs[:, None], y[:, None]).sum())

    def sampled(y: Any) -> Any:
        kernel = numpyro.infer.NUTS(model)
        run = numpyro.infer.MCMC(kernel, num_warmup=300, num_samples=2000, progress_bar=False)
        run.run(KEY, y)
        return run.get_samples()["white"]

    if isinstance(likelihood, fp.likelihoods.Gaussian):
        known = (case.target.condition(case.x, y, likelihood.noise_std) for y in ys)
        return np.array([gp.sample(KEY, case.places, 4000)[..., 0] for gp in known])
    count = len(case.x)
    with jax.enable_x64():
        covariance = np.asarray(case.target.kernel(np.concatenate([case.x, case.places])))
    factor = np.linalg.cholesky(covariance + 1e-8 * np.eye(len(covariance)))
    white = np.asarray(jax.lax.map(sampled, ys.astype(np.float32)))
    fresh = np.random.default_rng(0).normal(size=(*white.shape[:2], len(case.places)))
    return case.target.mean + np.concatenate([white, fresh], axis=2) @ factor[count:].T


def covered(draws: np.ndarray, truths: np.ndarray) -> list[float]:
    low, high = np.quantile(draws, [0.05, 0.95], axis=1, method="weibull")
    return by_place((low <= truths) & (truths <= high)).tolist()


def covariance_error(case: Any, network: Any, prior: Any) -> float:
    """At the new points of all three places. The product of two halves has no sampling bias."""
    wanted = np.asarray(case.target.kernel(case.places), float)
    draws = np.asarray(fp.sample_functions(KEY, network, prior, case.places, 30_000), float)
    first, second = (np.cov(half[..., 0].T) - wanted for half in np.split(draws, 2))
    return float(np.sqrt(max(np.sum(first * second), 0)) / np.linalg.norm(wanted))


def beside_the_gp(case: Any, likelihood: Any, recipe: Any, ys: Any, truths: Any) -> dict[str, Any]:
    """`fit`'s steps, with one matched prior for all the data sets."""
    matched = recipe.match(KEY, recipe.encode(case.x, ys[0]))

    def functions(index: int) -> np.ndarray:
        key, rows = jax.random.key(index), recipe.encode(case.x, ys[index])
        draws = np.asarray(recipe.solve(key, matched, rows).predict(case.places).values)
        return draws.reshape(-1, len(case.places))

    draws = np.array([functions(index) for index in range(len(ys))])
    exact = exact_draws(case, likelihood, ys)
    shifts = (draws.mean(axis=1) - exact.mean(axis=1)) / exact.std(axis=1)
    return {
        "covariance_error": covariance_error(case, matched.network, matched.prior),
        "share": float(getattr(matched.prior, "share", 1)),
        "mean_error": np.sqrt(by_place(shifts**2)).tolist(),
        "width_error": np.sqrt(by_place((draws.std(axis=1) / exact.std(axis=1) - 1) ** 2)).tolist(),
        "coverage": covered(draws, truths),
        "exact_coverage": covered(exact, truths),
    }


def posterior(network: str, kernel: str, inputs: int, likelihood: str) -> dict[str, Any]:
    noise, *units = LIKELIHOODS[likelihood]
    case = task(kernel, inputs, ROWS[inputs], *units)
    ys, truths = data_sets(case, noise)
    parts = {"network": NETWORKS[network](inputs), "target": case.target, "likelihood": noise}
    return beside_the_gp(case, noise, fp.choose_recipe(case.x, ys[0], **parts), ys, truths)


def posteriors(args: Any) -> Runs:
    """Latin squares: each network meets every kernel, and every number of inputs."""
    for likelihood, (i, network), (j, kernel) in itertools.product(
        LIKELIHOODS, enumerate(NETWORKS), enumerate(KERNELS)
    ):
        if likelihood == "Gaussian" or (i + [*LIKELIHOODS].index(likelihood)) % 3 == j:
            run = {"network": network, "kernel": kernel, "inputs": 1 + (i + j) % 3}
            yield run | {"likelihood": likelihood}, posterior


def without_correction(network: str, kernel: str, matched: bool) -> dict[str, Any]:
    noise, case = fp.likelihoods.Gaussian(0.2), task(kernel, 1, 40, 0.0, 1.0)
    ys, truths = data_sets(case, noise)
    parts = {"network": NETWORKS[network](1), "target": case.target, "likelihood": noise}
    options = {"sampler": fp.samplers.SGHMC(0.005, 0.003, clip=10), "num_chains": 2, "thinning": 60}
    recipe = fp.choose_recipe(case.x, ys[0], **parts, **options, correct=False)
    if not matched:
        recipe = recipe.replace(matching=recipe.matching.replace(num_steps=0))
    return beside_the_gp(case, noise, recipe, ys[:8], truths[:8])


def uncorrected(args: Any) -> Runs:
    """Not the deep ReLU network: uncorrected, its chains blow up."""
    for network, kernel in (("tanh MLP", "RBF"), ("residual", "RBF"), ("GRU", "Matern32")):
        for matched in (False, True):
            yield {"network": network, "kernel": kernel, "matched": matched}, without_correction


def step_cost(network: str, kernel: str, rows: int) -> dict[str, Any]:
    case = task(kernel, 1 if kernel == "RBF" else 3, rows, 0.0, 1.0)
    own = NETWORKS[network](case.x.shape[1])
    prior, points = fp.priors.gaussian(own), fp.measurement.around_data(case.x)
    corrected = fp.correct_prior(KEY, own, prior, case.target, points, num_samples=200)
    data = fp.likelihoods.Gaussian(1.0), case.x, np.zeros(rows)
    options: dict[str, Any] = {"num_chains": 2, "num_burnin": 300, "num_draws": 5}
    options |= {"batch_size": None, "sampler": fp.samplers.SGHMC(1e-4)}  # so that none diverges

    def run(*pair: Any) -> Any:
        return fp.sample_posterior(KEY, *pair, *data, **options).params

    pairs = {"plain": (own, prior), "corrected": (corrected.network, corrected.prior)}
    times = in_turn({name: functools.partial(run, *pair) for name, pair in pairs.items()}, 4)
    return {"ratio": statistics.median(np.divide(times["corrected"], times["plain"])[1:])}


def costs(args: Any) -> Runs:
    for network, kernel, rows in itertools.product(NETWORKS, ["RBF", "Matern32"], [500, 2000]):
        if rows == 500 or network == "tanh MLP":
            yield {"network": network, "kernel": kernel, "rows": rows}, step_cost


def on_real_data(args: Any, data: str, split: int, correct: bool) -> dict[str, Any]:
    """The kernel is the median of the paper's vague GP, on standardised data."""
    x, y, x_test, y_test = _tables.split(*_tables.load(data, args.data_dir), split)
    parts = {"network": fp.networks.mlp(8, (32, 32)), "target": fp.targets.GP(fp.kernels.RBF(4.0))}
    options = {"standardize": True, "correct": correct}
    model = fp.fit(jax.random.key(split), x, y, **parts, **options, progress=False)
    return {"nll": float(fp.metrics.nll(model.predict(x_test), y_test))}


def real_data(args: Any) -> Runs:
    for split, correct in itertools.product(range(5), (False, True)):
        run = {"data": "concrete", "split": split, "correct": correct}
        yield run, functools.partial(on_real_data, args)


SECTIONS = {section.__name__: section for section in (posteriors, uncorrected, costs, real_data)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    _tables.add_data_argument(parser)
    parser.add_argument("--section", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--output", type=Path, default=RESULTS / "any_network.jsonl")
    args = parser.parse_args()
    results = Results(args.output)
    warnings.simplefilter("ignore", fp.FitWarning)
    for section in args.section:
        for run, measure in SECTIONS[section](args):
            results.ensure({"section": section} | run, measure, *run.values())
            jax.clear_caches()


if __name__ == "__main__":
    main()
