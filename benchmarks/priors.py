"""Every prior with every distance, on one input: fidelity, time, and the exact GP's posterior.

Also a learned activation's covariance, a seasonal forecast, and outliers under Student's t.
"""

import argparse
from pathlib import Path

import _timing
import jax
import numpy as np
from _results import FIGURES, RESULTS, Results
from matplotlib.figure import Figure

import fprior_jax as fp

KEY, NOISE = jax.random.key(0), 0.1
TARGET = fp.targets.GP(fp.kernels.Matern32(0.7))
POINTS, GRID = fp.measurement.uniform(-3, 3, size=50), np.linspace(-3, 3, 60)
TANH, LEARNED = (fp.networks.mlp(1, (100,), activation=name) for name in ("tanh", "learned"))
PRIORS = {
    "gaussian": (TANH, fp.priors.gaussian),
    "laplace": (TANH, fp.priors.laplace),
    "hierarchical": (TANH, fp.priors.hierarchical),
    "flow": (TANH, lambda network: fp.priors.flow(KEY, network)),
    "gaussian, learned activation": (LEARNED, fp.priors.gaussian),
}
DISTANCES = {
    "none": None,
    "Wasserstein": fp.distances.Wasserstein(),
    "Energy": fp.distances.Energy(),
    "GaussianWasserstein": fp.distances.GaussianWasserstein(),
    "KL": fp.distances.KL(),
}
WIDE = fp.networks.mlp(1, (200,), activation="learned")


def posterior_gap(network: fp.networks.Network, prior: fp.priors.Prior) -> float:
    """The 2-Wasserstein distance from the exact posterior at each point, as a root mean square."""
    x = np.r_[np.linspace(-2.5, -1, 10), np.linspace(0.5, 2, 10)]
    y = TARGET.sample(KEY, x, 1)[0, :, 0] + NOISE * np.random.default_rng(0).normal(size=20)
    parts, sampler = (network, prior, fp.likelihoods.Gaussian(NOISE)), fp.samplers.SGHMC(0.02)
    ours = fp.sample_posterior(KEY, *parts, x, y, sampler=sampler, num_draws=100).predict(GRID)
    exact = TARGET.condition(x, y, NOISE).predict(GRID)
    gaps = ours.mean() - exact.mean(), ours.epistemic_std() - exact.epistemic_std()
    return float(np.sqrt(np.mean(np.hypot(*gaps) ** 2)))


def one_pair(prior_name: str, distance_name: str) -> dict[str, float]:
    (network, make), distance = PRIORS[prior_name], DISTANCES[distance_name]
    prior, seconds = make(network), 0.0
    if distance is not None:
        parts = KEY, network, prior, TARGET, POINTS
        fp.match_prior(*parts, distance=distance, num_steps=10, check=False)  # compiles
        seconds, matched = _timing.timed(
            lambda: fp.match_prior(*parts, distance=distance, check=False)
        )
        prior = matched.prior
    scores = fp.compare_priors(jax.random.key(1), network, prior, TARGET, POINTS)["prior"]
    found = {name: float(scores[name]) for name in ("energy", "covariance_error")}
    return found | {"posterior_gap": posterior_gap(network, prior), "seconds": seconds}


def learned(kernel: fp.kernels.Kernel) -> fp.priors.Prior:
    parts = fp.priors.gaussian(WIDE), fp.targets.GP(kernel), fp.measurement.uniform(-3, 3)
    return fp.match_prior(KEY, WIDE, *parts, distance=fp.distances.GaussianWasserstein()).prior


def covariance_error(kernel: fp.kernels.Kernel) -> dict[str, float]:
    draws = fp.sample_functions(jax.random.key(1), WIDE, learned(kernel), GRID, 20_000)[..., 0]
    error = np.linalg.norm(np.cov(draws.T) - kernel(GRID)) / np.linalg.norm(kernel(GRID))
    return {"error": float(error)}


def draw(results: Results, path: Path) -> None:
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    random, x, grid = np.random.default_rng(0), np.linspace(-3, 0, 60), np.linspace(-3, 3, 300)

    def season(x: np.ndarray) -> np.ndarray:
        return np.sin(2 * np.pi * x) + 0.5 * np.cos(4 * np.pi * x)

    y = season(x) + NOISE * random.normal(size=60)
    parts = WIDE, learned(fp.kernels.Periodic(period=1.0)), fp.likelihoods.Gaussian(NOISE)
    posterior = fp.sample_posterior(KEY, *parts, x, y, batch_size=None)
    fp.plots.predictive(grid, posterior.predict(grid), data=(x, y), ax=left)
    left.set(title="A periodic target and a learned activation", ylim=(-2, 2.2))
    rmse = fp.metrics.rmse(posterior.predict(grid[250:]), season(grid[250:]))
    results.add(section="examples", name="season", rmse=float(rmse))

    x = np.linspace(-3, 3, 60)
    y = np.sin(x) + NOISE * random.normal(size=60) + 4 * (np.arange(60) % 10 == 5)
    likelihoods = fp.likelihoods.Gaussian(), fp.likelihoods.StudentT()
    for likelihood, color in zip(likelihoods, fp.plots.COLORS[1::-1], strict=True):
        name, prior = type(likelihood).__name__, fp.priors.gaussian(TANH, 2.0)
        prediction = fp.sample_posterior(KEY, TANH, prior, likelihood, x, y).predict(grid)
        data = (x, y) if name == "StudentT" else None
        fp.plots.predictive(grid, prediction, data=data, label=name, color=color, ax=right)
        rmse = fp.metrics.rmse(prediction, np.sin(grid))
        results.add(section="examples", name=name, rmse=float(rmse))
    right.set(title="One target in ten is an outlier")
    right.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=RESULTS / "priors.jsonl", help="resumed")
    results = Results(parser.parse_args().output)
    for kind in (fp.kernels.RBF, fp.kernels.Matern32):
        for lengthscale in (0.4, 0.7, 1.0):
            run = {"section": "learned", "kernel": kind.__name__, "lengthscale": lengthscale}
            results.ensure(run, covariance_error, kind(lengthscale))
    if not results.find(section="examples"):
        draw(results, FIGURES / "priors.png")
    for prior in PRIORS:
        for distance in DISTANCES:
            run = {"section": "pairs", "prior": prior, "distance": distance}
            results.ensure(run, one_pair, prior, distance)


if __name__ == "__main__":
    main()
