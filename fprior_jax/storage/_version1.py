"""The rules by which the first release's `fit` chose, as its checkpoints hold no recipe.

They are frozen: none of these numbers may change.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fprior_jax import likelihoods, networks, targets
from fprior_jax._core.records import kind_named
from fprior_jax._core.trees import adopt
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax._data import relevance
from fprior_jax._data.dataset import Dataset
from fprior_jax.kernels import RBF
from fprior_jax.storage._upgrades import built, recipe_fields
from fprior_jax.tables import Reading, Scaler


class _Regime(NamedTuple):
    hidden: tuple[int, ...]
    step_size: float
    anneal: float
    batch_size: int | None
    num_chains: int
    num_burnin: int
    thinning: int


_SMALL = _Regime((32, 32), 0.01, 3, None, 8, 5000, 200)
_LARGE = _Regime((64, 64, 64), 0.005, 6, 128, 4, 25_000, 300)
_IMAGES = _Regime((32,), 0.02, 2, 64, 4, 1500, 30)
_MAX_SMALL_ROWS = 2000


class _Unsorted(targets.Sampled):
    """A simulator that gets its points in the order in which they were drawn."""

    def _draw(self, key: Key, x: Array, num_samples: int, num_outputs: int) -> Array:
        return self._in_given_order(key, x, num_samples, num_outputs)


def unsorted(target: Any) -> Any:
    return _Unsorted(target.fn, target.batched) if isinstance(target, targets.Sampled) else target


def recipe(x: ArrayLike, y: ArrayLike, by_row: dict[str, Any], given: dict[str, Any]) -> Any:
    """`given` holds the arguments that were passed, by name."""
    given = {name: None if isinstance(v, str) and v == "None" else v for name, v in given.items()}
    likelihood, network = given.get("likelihood"), given.get("network")
    labels = given.get("task") == "classification" or isinstance(
        likelihood, likelihoods.ClassLikelihood
    )
    data = Reading(labels).read(x, y, **by_row)
    count, is_large = len(data.x), len(data.x) > _MAX_SMALL_ROWS
    regime = _IMAGES if data.x.ndim > 2 else _LARGE if is_large else _SMALL
    network = None if network is None else network._for(data.x.shape[1:])
    standardize = given.get("standardize", True)
    rescales_y = likelihood is None or (
        likelihood._has_predict() and likelihood.rescale_y is not False
    )
    codes = False if network is None else network._codes(data.x)
    scaler = Scaler._for(
        data,
        inputs=np.logical_not(codes) & standardize,
        targets=standardize and rescales_y and not labels,
    )
    x, y = scaler._transform(data)
    calibrates = given.get("calibrate", is_large and not labels and network is likelihood is None)
    num_held_out = min(250, count // 20) * calibrates
    likelihood = likelihood or _likelihood(data, y.reshape(count, -1), network, is_large)
    sampled, factors = np.random.default_rng(0).permutation(count) >= num_held_out, None
    matches = given.get("match", True)
    if matches and x.ndim == 2 and not given.keys() & {"network", "prior", "target"}:
        values = (
            np.eye(y.max() + 1)[y] if labels else likelihood._linked(y.reshape(count, -1), None)
        )
        factors = _input_factors(x[sampled], (y if values is None else values)[sampled])
    fields = {
        "given": tuple(
            sorted(
                given.keys() - {"key", "precision"} - ({"standardize"} if standardize else set())
            )
        ),
        "num_rows": count,
        "scaler": scaler,
        "network": network or _network(data, likelihood, given.get("hidden", regime.hidden)),
        "likelihood": likelihood,
        "prior": given.get("prior"),
        "target": unsorted(adopt("target", given.get("target") or _target(data, regime)))
        if matches
        else None,
        "distance": given.get("distance") or kind_named("Energy")(),
        "points": given.get("points") and adopt("points", given["points"]),
        "num_points": 32 if regime is _IMAGES else 100,
        "uniform_share": 0.0 if regime is _IMAGES else 0.3,
        "matching_steps": 100 * matches,
        "input_factors": factors,
        "scale_shape": 2.0,
        "gibbs_every": 50,
        **_chains(given, regime, labels),
        "length_share": 1.0,
        "pads_rows": False,
        "num_held_out": num_held_out,
        "num_first_rows": count,
        "reversion": None,
    }
    made = built("Recipe", **fields | recipe_fields(fields), options=None, stated=None)
    return made.replace(matching=made.matching and made.matching.replace(frame=False))


def _likelihood(data: Dataset, y: np.ndarray, network: Any, is_large: bool) -> Any:
    outputs = None if network is None else network.num_outputs
    if data.classes is not None:
        has_one_logit = len(data.classes) == 2 and outputs in (None, 1)
        return likelihoods.Bernoulli() if has_one_logit else likelihoods.Categorical()
    if outputs not in (None, 2 * y.shape[1]):
        return likelihoods.Gaussian()
    floors = [_noise_floor(column) for column in y.T]
    return likelihoods.Heteroscedastic(sensitivity=0.7 if is_large else 0.3, min_std=floors, df=8.0)


def _noise_floor(y: np.ndarray) -> float:
    (values, counts), least = np.unique(y, return_counts=True), 1e-3 * (float(y.std()) or 1)
    is_tied = 1 < len(counts) < len(y) / 2 and counts.max() > len(y) / 20
    return max(np.diff(values).min() / math.sqrt(2 * math.pi), least) if is_tied else least


def _network(data: Dataset, likelihood: Any, hidden: Any) -> networks.Network:
    count, activation = likelihood.num_outputs(data.num_targets), "relu" if data.classes else "tanh"
    count = len(data.classes or ()) if isinstance(likelihood, likelihoods.Categorical) else count
    if data.x.ndim == 2:
        return networks.mlp(data.x.shape[1], hidden, count, activation)
    return networks.cnn(
        data.x.shape[1:], count, channels=(8, 16), hidden=hidden, activation=activation
    )


def _target(data: Dataset, regime: _Regime) -> targets.Target:
    size = data.x[0].size
    lengthscale = math.sqrt(2 * size) / (3 if regime is _LARGE else 1)
    if regime is _IMAGES:
        kernel, spread = RBF(lengthscale, 300.0 if data.classes else math.exp(0.1)), 0.3
    else:
        kernel, spread = (
            RBF(np.full(size, lengthscale), 30.0 if data.classes else math.exp(0.1)),
            1.0,
        )
    return targets.HierarchicalGP(kernel, spread=spread)


def _input_factors(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    rows = np.random.default_rng(0).permutation(len(x))[:300]
    x, y, sources = x[rows], y[rows].reshape(len(rows), -1), np.arange(x.shape[1])
    varies = np.ptp(x, axis=0) > 0
    x[:, varies] = (x[:, varies] - x[:, varies].mean(axis=0)) / x[:, varies].std(axis=0)
    lengthscales, factors = relevance.lengthscales(x, y, sources), np.ones(x.shape[1])
    known = np.isfinite(lengthscales)
    ratios = lengthscales[known] / np.sqrt(2 * max(known.sum(), 1))
    if np.sum(ratios > 4) > known.sum() / 4:
        factors[known] = 0.3 * np.maximum(ratios, 1) ** -1.5
    return factors


def _chains(given: dict[str, Any], regime: _Regime, labels: bool) -> dict[str, Any]:
    temperature, effort = 0.1 if labels and regime is _IMAGES else 1.0, given.get("effort", 1.0)
    settings = {"clip": 10, "anneal": regime.anneal, "burnin_decay": None, "corrected": False}
    sampler = given.get("sampler") or kind_named("SGHMC")(
        regime.step_size, 0.01, temperature, **settings
    )
    is_nuts, state = isinstance(sampler, kind_named("StockNUTS")), given.get("state")
    burnin, thinning = (300, 2) if is_nuts else (regime.num_burnin, regime.thinning)
    chosen = {
        "sampler": adopt("sampler", sampler),
        "num_chains": regime.num_chains if state is None else None,
        "num_burnin": math.ceil(burnin * effort) if state is None else 0,
        "num_draws": 50,
        "thinning": math.ceil(thinning * effort),
        "batch_size": regime.batch_size,
    }
    chosen |= {name: given[name] for name in chosen.keys() - {"sampler"} if name in given}
    return chosen | {"max_thinning": chosen["thinning"], "rhat_goal": 1.1, "shuffle": False}
