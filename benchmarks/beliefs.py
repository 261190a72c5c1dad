"""Stated beliefs against the exact GP, under a wrong guess, and on many rows.

statsmodels ships the series, and vega_datasets the locations.
"""

import argparse
import itertools
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import statsmodels.api as sm
from _results import RESULTS, Results
from _timing import hardware, in_fresh_process, peak_gigabytes, timed

import fprior_jax as fp
from fprior_jax import kernels as k
from fprior_jax.likelihoods import Gaussian
from fprior_jax.targets import GP, HierarchicalGP

KEY = jax.random.key(0)


class Brownian(k.Kernel):
    """A kernel of the user's own, rough and not stationary."""

    def evaluate(self, x, z):
        return jnp.prod(jnp.minimum(jnp.abs(x), jnp.abs(z)) * (x * z > 0))


KERNELS = {
    "RBF": k.RBF(0.3),
    "Matern12": k.Matern12(0.5),
    "Matern32 + Linear": k.Matern32(0.3) + k.Linear(),
    "Matern52 x Periodic": k.Matern52(1.0) * k.Periodic(0.4),
    "RationalQuadratic x Linear + Constant": k.RationalQuadratic(0.3, alpha=0.5) * k.Linear() + 1.0,
    "own + RBF": Brownian() + k.RBF(0.2),
}


def mauna_loa():
    monthly = sm.datasets.co2.load_pandas().data.resample("MS").mean().dropna()
    years = np.asarray(monthly.index.year + (monthly.index.month - 1) / 12)
    kernel = k.RBF(50.0, 2500.0) + k.RBF(100.0, 6.25) * k.Periodic(1.0, 1.3)
    kernel += k.RationalQuadratic(1.2, 0.66**2, alpha=0.78)
    return years[:, None], monthly.co2.to_numpy(), GP(kernel, 340.0), 0.25


def sunspots():
    table = sm.datasets.sunspots.load_pandas().data
    kernel = k.Matern32(30.0, 900.0) * k.Periodic(11.0) + k.Matern12(20.0, 400.0)
    return table[["YEAR"]].to_numpy(), table.SUNACTIVITY.to_numpy(), GP(kernel, 50.0), 8.0


def airports():
    """Real locations, roughly in metres, with values drawn from the GP."""
    from vega_datasets import local_data

    table = local_data.airports().sample(2000, random_state=0)
    x = 111e3 * table[["longitude", "latitude"]].to_numpy()
    target = GP(k.Matern32(4e5) + k.RBF(2e6, 4.0))
    return x, drawn(target, x, 0.1), target, 0.1


REAL = {"Mauna Loa": mauna_loa, "sunspots": sunspots, "airports": airports}


def drawn(target, x, noise, seed=0):
    with jax.enable_x64():
        values = np.asarray(target.sample(jax.random.key(seed), x, 1))[0, :, 0]
    return values + noise * np.random.default_rng(seed).normal(size=len(x))


def against_exact(x, y, target, noise):
    """The middle fifth of the first input is a gap. Distances are in the function's spread."""
    low, high = x.min(axis=0), x.max(axis=0)
    first, last = np.quantile(x[:, 0], [0.4, 0.6])
    gap, random = (first < x[:, 0]) & (x[:, 0] < last), np.random.default_rng(1)
    jitter = 1e-3 * (high - low) * random.normal(size=(200, x.shape[1]))
    beyond = random.choice([-1, 1], (200, 1)) * np.geomspace(0.52, 20, 200)[:, None]
    places = [
        random.choice(x[~gap], 200) + jitter,
        random.choice(x[gap], 200),
        (low + high) / 2 + (high - low) * beyond,
    ]
    with warnings.catch_warnings(record=True, action="always") as caught:
        options = {"target": target, "likelihood": Gaussian(noise), "standardize": False}
        seconds, model = timed(lambda: fp.fit(KEY, x[~gap], y[~gap], **options))
    ours = model.predict(np.concatenate(places))
    with jax.enable_x64():
        exact = target.condition(x[~gap], y[~gap], noise).predict(np.concatenate(places))
        mean, spread = np.asarray(exact.mean()), np.asarray(exact.epistemic_std())
    errors = ((ours.mean() - mean) / spread).reshape(3, -1)
    return {
        "rows": int((~gap).sum()),
        "units": model.network.sizes[0],
        "mean_error": np.sqrt(np.mean(errors**2, axis=1)).tolist(),
        "width_error": np.abs(ours.epistemic_std() / spread - 1).reshape(3, -1).max(1).tolist(),
        "warned": any("ran out" in str(warning.message) for warning in caught),
        "seconds": seconds,
    }


def synthetic(name, inputs, rows, shift=0.0, scale=1.0):
    x = np.random.default_rng(0).uniform(-1, 1, (rows, inputs))
    target = GP(KERNELS[name] if scale == 1 and not shift else k.RBF(0.3 * scale))
    x = shift + scale * x
    return against_exact(x, drawn(target, x, 0.1), target, 0.1)


def exactness(results):
    for name, load in REAL.items():
        run = {"section": "exact", "case": name}
        results.ensure(run, lambda load=load: against_exact(*load()))
    for name, inputs in itertools.product(KERNELS, (1, 2, 5)):
        run = {"section": "exact", "case": name, "inputs": inputs}
        results.ensure(run, synthetic, name, inputs, 2500)
    others = {
        "RBF near 1e6": (2500, 1e6),
        "RBF near 1e-3": (2500, 1e-3, 1e-4),
        "RBF, more rows": (9000,),
    }
    for name, options in others.items():
        results.ensure(
            {"section": "exact", "case": name, "inputs": 2}, synthetic, "RBF", 2, *options
        )


def scores(prediction, y):
    names = "nll", "rmse", "coverage"
    return {name: round(float(getattr(fp.metrics, name)(prediction, y)), 4) for name in names}


def guessed(factor, seed):
    x = np.random.default_rng(seed).uniform(0, 10, (560, 1))
    y, truth = drawn(GP(k.RBF(0.7)), x, 0.1, seed), GP(k.RBF(0.7))
    exact = truth.condition(x[:60], y[:60], 0.1).predict(x[60:])
    found = {}
    for name, kind in (("hierarchical", HierarchicalGP), ("fixed", GP)):
        with warnings.catch_warnings(action="ignore"):
            target = kind(k.RBF(0.7 * factor))
            model = fp.fit(KEY, x[:60], y[:60], target=target, standardize=False)
        found[name] = float(
            fp.metrics.nll(model.predict(x[60:]), y[60:]) - fp.metrics.nll(exact, y[60:])
        )
    return found


def hierarchical(results):
    for factor, seed in itertools.product((1 / 3, 3), range(10)):
        run = {"section": "hierarchical", "factor": round(factor, 2), "seed": seed}
        results.ensure(run, guessed, factor, seed)


def large(name, rows):
    """The truth is a sum of Fourier features, as no exact draw is possible at this size."""
    random, rough = np.random.default_rng(0), name == "Matern12"
    x = random.uniform(size=(rows + 2000, 2))
    frequencies = (
        random.normal(size=(2, 2000)) / 0.2 / (np.abs(random.normal(size=2000)) if rough else 1)
    )
    phases = random.uniform(0, 2 * np.pi, 2000)
    f = [np.cos(part @ frequencies + phases).sum(1) / 1000**0.5 for part in np.array_split(x, 100)]
    y = np.concatenate(f) + 0.1 * random.normal(size=len(x))
    options = {"target": GP(getattr(k, name)(0.2)), "standardize": False}
    with warnings.catch_warnings(record=True, action="always") as caught:
        seconds, model = timed(lambda: fp.fit(KEY, x[:rows], y[:rows], **options))
    return scores(model.predict(x[rows:]), y[rows:]) | {
        "seconds": seconds,
        "units": model.network.sizes[0],
        "gigabytes": peak_gigabytes(),
        "warned": any("ran out" in str(warning.message) for warning in caught),
        "hardware": hardware(),
    }


def scale(results):
    for name in ("RBF", "Matern12"):
        run = {"section": "scale", "case": name, "rows": 100_000}
        results.ensure(run, in_fresh_process, large, name, run["rows"])


SECTIONS = {f.__name__: f for f in (exactness, hierarchical, scale)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--output", type=Path, default=RESULTS / "beliefs.jsonl", help="resumed")
    args = parser.parse_args()
    for name in args.sections:
        SECTIONS[name](Results(args.output))


if __name__ == "__main__":
    main()
