"""The methods that `uci.py` compares: the library's default, and the five of the paper."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import _tables
import jax
import numpy as np

import fprior_jax as fp

# V adapts as in the paper. Without the clip, chains run away on naval, whose noise is tiny.
SAMPLER = fp.samplers.SGHMC(0.01, 0.01, noise_every=25, memory=None, clip=10, corrected=False)
CRITIC = fp.distances.Wasserstein(num_critic_steps=5)  # with 150 steps of matching
TEMPERATURES = (1.0, 0.1, 0.01)
Outcome = tuple[fp.RegressionPrediction, dict[str, Any]]  # and anything else worth recording


@dataclasses.dataclass(frozen=True)
class Run:
    """One split of one table. `effort` below 1 shortens every loop, for a quick look."""

    name: str
    index: int
    data_dir: Path | None
    effort: float = 1.0

    @functools.cached_property
    def data(self) -> _tables.Split:
        return _tables.split(*_tables.load(self.name, self.data_dir), self.index)

    @property
    def key(self) -> jax.Array:
        return jax.random.key(self.index)

    def steps(self, number: int) -> int:
        return max(1, round(number * self.effort))

    def network(self, num_outputs: int = 1) -> fp.networks.Network:
        width = 200 if self.name == "protein" else 100
        return fp.networks.mlp(self.data.x.shape[1], (width, width), num_outputs)

    def budget(self) -> dict[str, int]:
        """The paper's chains and draws, with 20,000 steps in each chain."""
        draws = 60 if self.name == "protein" else 30
        return {
            "num_chains": 4,
            "num_burnin": self.steps(5000),
            "num_draws": draws,
            "thinning": self.steps(15_000 // draws),
            "batch_size": 32,
            "shuffle": False,
        }

    def standardised(self) -> tuple[fp.tables.Scaler, np.ndarray, np.ndarray]:
        scaler = fp.tables.Scaler.of(self.data.x, self.data.y)
        return scaler, scaler.transform_x(self.data.x), scaler.transform_y(self.data.y)

    def fit(self, **options: Any) -> Outcome:
        with warnings.catch_warnings(action="ignore", category=fp.FitWarning):
            model = fp.fit(self.key, self.data.x, self.data.y, progress=False, **options)
        return model.predict(self.data.x_test), {"rhat": model.diagnostics.rhat}

    def sample(self, prior: fp.priors.Prior, temperature: float = 1.0) -> Outcome:
        """Every sampled method of the paper gets this likelihood, sampler and budget."""
        return self.fit(
            network=self.network(),
            prior=prior,
            match=False,
            likelihood=fp.likelihoods.Gaussian(),
            sampler=SAMPLER.replace(temperature=temperature),
            **self.budget(),
        )


def default(run: Run) -> Outcome:
    return run.fit(effort=run.effort)


def _unmatched(run: Run, **changes: Any) -> Outcome:
    """`fit` with no steps of matching. An argument would change other choices too."""
    with warnings.catch_warnings(action="ignore", category=fp.FitWarning):
        recipe = fp.choose_recipe(run.data.x, run.data.y, effort=run.effort)
    matching = recipe.matching.replace(num_steps=0)  # its draws still return to the target
    return run.fit(recipe=recipe.replace(matching=matching, **changes))


def unmatched(run: Run) -> Outcome:
    """The ablation's baseline: all of `fit`, but with N(0, 1) for a prior."""
    return _unmatched(run, scales=None)


def only_inferred(run: Run) -> Outcome:
    """Scales that are inferred as in `fit`, but around 1."""
    return _unmatched(run)


# FG+TS is FG whenever it picks a temperature of 1, and then takes no time.
@functools.lru_cache(maxsize=1)
def _fixed_gaussian(run: Run, temperature: float) -> Outcome:
    return run.sample(fp.priors.gaussian(run.network()), temperature)


def fixed_gaussian(run: Run) -> Outcome:
    return _fixed_gaussian(run, 1.0)


def tempered(run: Run) -> Outcome:
    _, x, y = run.standardised()
    network, search = run.network(), run.budget() | {"num_chains": 2, "sampler": SAMPLER}
    parts = network, fp.priors.gaussian(network), fp.likelihoods.Gaussian()
    chosen = fp.choose_temperature(run.key, *parts, x, y, temperatures=TEMPERATURES, **search)
    prediction, notes = _fixed_gaussian(run, float(chosen.temperature))
    return prediction, notes | {"temperature": float(chosen.temperature)}


def fixed_hierarchical(run: Run) -> Outcome:
    return run.sample(fp.priors.hierarchical(run.network()))


@functools.cache
def _matched_prior(first: Run) -> fp.priors.Prior:
    """One prior for all of a table's splits, matched on rows that none of them tests on."""
    x, y = _tables.load(first.name, first.data_dir)
    rows = np.arange(len(x))
    tested = [
        _tables.split(rows, rows, i).x_test for i in range(_tables.SOURCES[first.name].num_splits)
    ]
    rows = np.setdiff1d(rows, tested)
    x = fp.tables.Scaler.of(x[rows], y[rows]).transform_x(x[rows])
    network, target = first.network(), fp.targets.vague_gp(x.shape[1])
    parts = network, fp.priors.gaussian(network), target, fp.measurement.around_data(x)
    return fp.match_prior(
        first.key, *parts, distance=CRITIC, num_steps=first.steps(150), check=False
    ).prior


def matched_gaussian(run: Run) -> Outcome:
    return run.sample(_matched_prior(dataclasses.replace(run, index=0)))


def ensemble(run: Run) -> Outcome:
    """Five networks with a mean and a noise output.

    Small tables overfit easily. There validation rows choose the weight decay, and their median
    error becomes a floor under the noise.
    """
    network, small = run.network(num_outputs=2), len(run.data.x) < 2000

    def predict(data: _tables.Split, scale: float, floor: float = 0) -> fp.RegressionPrediction:
        scaler = fp.tables.Scaler.of(data.x, data.y)
        posterior = fp.deep_ensemble(
            run.key,
            network,
            fp.likelihoods.Heteroscedastic(min_std=max(floor / scaler.y_scale[0], 1e-3)),
            scaler.transform_x(data.x),
            scaler.transform_y(data.y),
            prior=fp.priors.gaussian(network, scale),
            num_steps=run.steps(1200 if small else 4000),
        )
        prediction = posterior.predict(scaler.transform_x(data.x_test))
        return prediction.replace(units=(scaler.y_shift, scaler.y_scale))

    scale, floor = 2.0, 0.0
    if small:
        held = _tables.validation(run.data)
        tried = {scale: predict(held, scale) for scale in (1.0, 2.0, 3.0)}
        scale = min(tried, key=lambda scale: fp.metrics.nll(tried[scale], held.y_test))
        floor = np.median(np.abs(tried[scale].mean() - held.y_test))
    return predict(run.data, scale, floor), {"prior_scale": scale}


PAPER: dict[str, Callable[[Run], Outcome]] = {
    "fg": fixed_gaussian,
    "fg+ts": tempered,
    "fh": fixed_hierarchical,
    "gpig": matched_gaussian,
    "ensemble": ensemble,
}
ABLATION = {"unmatched": unmatched, "inferred": only_inferred}
METHODS = {"fit": default} | ABLATION | PAPER


def energy_to_target(
    network: fp.networks.Network,
    prior: fp.priors.Prior,
    target: fp.targets.Target,
    points: fp.measurement.Points,
) -> float:
    """The energy distance on fresh points: the mean over 8 sets, each with 512 draws a side."""
    values = []
    for points_key, prior_key, target_key in jax.random.split(jax.random.key(1234), (8, 3)):
        x = points.sample(points_key)
        draws = fp.sample_functions(prior_key, network, prior, x, 512)
        values.append(fp.distances.energy(draws, target.sample(target_key, x, 512)))
    return float(np.mean(values))
