"""Active learning on a UCI table, and Bayesian optimisation of two test functions."""

import argparse
import functools
import itertools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import _tables
import jax
import numpy as np
from _results import FIGURES, RESULTS, Results
from matplotlib.figure import Figure
from scipy import stats
from sklearn import gaussian_process

import fprior_jax as fp

TABLE, FIRST_ROWS, BATCH, ROUNDS = "energy", 20, 10, 10
LEARNERS = list(itertools.product(("matched", "fixed"), ("information", "random")))
OPTIMISERS = ("matched prior", "fixed prior", "exact GP", "random search")
SAMPLER = fp.samplers.SGHMC(0.015, clip=10, anneal=2)


def branin(u: np.ndarray) -> np.ndarray:
    """On the unit square, less its minimum."""
    a, b = 15 * u[..., 0] - 5, 15 * u[..., 1]
    valley = b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10 - 0.397887


def hartmann6(u: np.ndarray) -> np.ndarray:
    """Four narrow wells in six dimensions, less the minimum."""
    sharpness = [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
    centres = [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
    distances = np.sum(sharpness * (u[..., None, :] - 1e-4 * np.array(centres)) ** 2, axis=-1)
    return 3.32237 - np.exp(-distances) @ [1.0, 1.2, 3.0, 3.2]


FUNCTIONS = {"Branin": (branin, 2, 35), "Hartmann 6": (hartmann6, 6, 60)}  # inputs, evaluations


@functools.cache
def prior(num_inputs: int, kind: str) -> tuple[fp.networks.Network, fp.priors.Prior]:
    """For inputs of unit variance. Matching sees no data, so one prior serves every run."""
    network = fp.networks.mlp(num_inputs, (32, 32))
    fixed = fp.priors.gaussian(network)
    if kind == "fixed":
        return network, fixed
    parts = fp.targets.vague_gp(num_inputs), fp.measurement.uniform(-(3**0.5), 3**0.5)
    distance = fp.distances.Energy()
    return network, fp.match_prior(
        jax.random.key(0), network, fixed, *parts, distance=distance, check=False
    ).prior


class Learner:
    """Chains that carry on as rows arrive. Its arrays keep their size, so nothing recompiles."""

    def __init__(self, seed: int, kind: str, capacity: int, num_inputs: int, steps: int) -> None:
        self.key, self.parts, self.steps = jax.random.key(seed), prior(num_inputs, kind), steps
        self.x, self.y, self.state = np.zeros((capacity, num_inputs)), np.zeros(capacity), None

    def update(self, x: np.ndarray, y: np.ndarray) -> Callable[[np.ndarray], Any]:
        self.x[: len(y)], self.y[: len(y)] = x, (y - y.mean()) / y.std()
        posterior = fp.sample_posterior(
            self.key,
            *self.parts,
            fp.likelihoods.Gaussian(),
            self.x,
            self.y,
            sampler=SAMPLER,
            num_burnin=self.steps // 2,
            num_draws=25,
            thinning=self.steps // 50,
            batch_size=None,
            mask=np.arange(len(self.y)) < len(y),
            state=self.state,
        )
        self.state, units = posterior.state, (y.mean()[None], y.std()[None])
        return lambda x: posterior.predict(x).replace(units=units)


def learn(data_dir: Path | None, kind: str, rule: str, seed: int) -> dict[str, list[float]]:
    data = _tables.split(*_tables.load(TABLE, data_dir), seed)
    scaler = fp.model.Scaler.of(data.x, data.y)
    x, x_test = scaler.transform_x(data.x), scaler.transform_x(data.x_test)
    learner = Learner(seed, kind, FIRST_ROWS + BATCH * ROUNDS, x.shape[1], 4000)
    known = np.arange(len(x)) < FIRST_ROWS  # the rows are shuffled
    curves: dict[str, list[float]] = {"rmse": [], "nll": []}
    for _ in range(ROUNDS + 1):
        predict = learner.update(x[known], data.y[known])
        for name, curve in curves.items():
            curve.append(float(getattr(fp.metrics, name)(predict(x_test), data.y_test)))
        if rule == "random":
            known[np.flatnonzero(~known)[:BATCH]] = True
        else:
            known[fp.acquisition.select_batch(predict(x), BATCH, mask=~known)] = True
    return curves


def gp_improvement(u: np.ndarray, y: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """scikit-learn's GP: Matern 5/2, with a lengthscale for each input by marginal likelihood."""
    kernels = gaussian_process.kernels
    kernel = kernels.ConstantKernel() * kernels.Matern(np.full(u.shape[1], 0.5), (0.05, 20), 2.5)
    with warnings.catch_warnings(action="ignore"):
        model = gaussian_process.GaussianProcessRegressor(kernel, alpha=1e-6, normalize_y=True)
        mean, std = model.fit(u, y).predict(candidates, return_std=True)
    z = (y.min() - mean) / np.maximum(std, 1e-9)
    return std * (z * stats.norm.cdf(z) + stats.norm.pdf(z))


def optimise(name: str, method: str, seed: int) -> dict[str, list[float]]:
    """Each step takes the greatest expected improvement among 800 candidates."""
    (function, size, budget), random = FUNCTIONS[name], np.random.default_rng(seed)
    u = random.uniform(size=(budget if method == "random search" else 2 * size + 1, size))
    learner = Learner(seed, method.split()[0], budget, size, 2000) if "prior" in method else None
    while len(u) < budget:
        y = function(u)
        steps = random.choice([0.02, 0.1], (300, 1)) * random.normal(size=(300, size))
        candidates = np.r_[random.uniform(size=(500, size)), np.clip(u[y.argmin()] + steps, 0, 1)]
        if learner is None:
            scores = gp_improvement(u, y, candidates)
        else:
            prediction = learner.update((u - 0.5) * 12**0.5, y)((candidates - 0.5) * 12**0.5)
            scores = fp.acquisition.expected_improvement(prediction, y.min(), minimize=True)
        u = np.r_[u, candidates[[np.argmax(scores)]]]
    return {"regret": np.minimum.accumulate(function(u)).tolist()}


def draw(results: Results, path: Path) -> None:
    figure = Figure(figsize=(12, 3.5), layout="constrained")
    axes = figure.subplots(1, 3)

    def curves(ax: Any, x: np.ndarray, named: dict[str, list[list[float]]]) -> None:
        styles = zip(named.items(), fp.plots.COLORS, ("-", "--", "-.", ":"), strict=False)
        for (label, runs), color, style in styles:
            low, middle, high = np.quantile(runs, [0.25, 0.5, 0.75], axis=0)
            ax.plot(x, middle, style, color=color, label=label)
            ax.fill_between(x, low, high, color=color, alpha=0.15, linewidth=0)
        ax.set_yscale("log")
        ax.spines[["top", "right"]].set_visible(False)
        ax.legend(frameon=False, fontsize="small")

    named = {
        f"{kind} prior, {rule}": [run["rmse"] for run in results.find(prior=kind, rule=rule)]
        for kind, rule in LEARNERS
    }
    curves(axes[0], FIRST_ROWS + BATCH * np.arange(ROUNDS + 1), named)
    axes[0].set(title=f"Active learning on {TABLE}", xlabel="labelled rows", ylabel="test RMSE")
    axes[0].set_yticks([0.5, 1, 2, 4], ["0.5", "1", "2", "4"])
    axes[0].minorticks_off()
    for ax, (name, (_, _, budget)) in zip(axes[1:], FUNCTIONS.items(), strict=True):
        found = {method: results.find(function=name, method=method) for method in OPTIMISERS}
        named = {method: [run["regret"] for run in runs] for method, runs in found.items()}
        curves(ax, 1 + np.arange(budget), named)
        ax.set(title=name, xlabel="evaluations", ylabel="best value less the minimum")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--output", type=Path, default=RESULTS / "decisions.jsonl", help="resumed")
    _tables.add_data_argument(parser)
    args = parser.parse_args()
    results = Results(args.output)
    for seed in range(args.seeds):
        for kind, rule in LEARNERS:
            run = {"prior": kind, "rule": rule, "seed": seed}
            results.ensure(run, learn, args.data_dir, kind, rule, seed)
        for name, method in itertools.product(FUNCTIONS, OPTIMISERS):
            run = {"function": name, "method": method, "seed": seed}
            results.ensure(run, optimise, name, method, seed)
    draw(results, FIGURES / "decisions.png")


if __name__ == "__main__":
    main()
