"""Check a prior by its consequences: do the bands hold functions that the target drew?"""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import scipy

from fprior_jax._core import checks
from fprior_jax._core.component import Component, static
from fprior_jax._core.numerics import all_logits, widened
from fprior_jax._core.tracing import in_float64, inside_transformation
from fprior_jax._core.trees import adopt
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax._data import tables
from fprior_jax._data.columns import column_names, in_order
from fprior_jax._data.dataset import BY_ROW
from fprior_jax.comparison import named_pairs, tabulated
from fprior_jax.likelihoods import ClassLikelihood, Gaussian, Likelihood
from fprior_jax.networks import Network
from fprior_jax.priors import Prior
from fprior_jax.sampling import sample_posterior
from fprior_jax.targets import GP, Belief

__all__ = ["Coverage", "check_prior"]

_EXACT = "exact GP"


class Coverage(Component):
    """What `check_prior` returns. Print it for a table, or index it by a prior's name.

    That gives, for each place, the `coverage` of the bands with its `standard_error` over data
    sets, their mean `width`, and the `rmse` of the posterior mean.
    """

    names: tuple[str, ...] = static()
    level: float = static()
    _scores: tuple[dict[str, dict[str, float]], ...]
    _places: tuple[str, ...] = static()

    def __getitem__(self, name: str) -> dict[str, dict[str, float]]:
        checks.one_of("name", name, self.names)
        return self._scores[self.names.index(name)]

    def __repr__(self) -> str:
        rows = [["", "place", f"{self.level:.0%} bands hold", "their width", "RMSE"]]
        for place in self._places:
            for name in self.names:
                own = self[name][place]
                held = f"{own['coverage']:.0%} ± {own['standard_error']:.0%}"
                rows.append([name, place, held, f"{own['width']:.3g}", f"{own['rmse']:.3g}"])
        return tabulated(rows)


def check_prior(
    key: Key,
    network: Network,
    priors: Prior | Mapping[str, Prior | tuple[Network, Prior]],
    target: Any,
    likelihood: Likelihood,
    x: ArrayLike,
    *,
    at: ArrayLike | Mapping[str, ArrayLike] | None = None,
    num_datasets: int = 20,
    level: float = 0.9,
    **sampling: Any,
) -> Coverage:
    """Draw functions from the target, fit data from each, and see how often the bands hold it.

    A prior that is the target has a coverage of `level` at every place. For a `GP` with Gaussian
    noise of a known size, the row "exact GP" shows what these same data sets allow.

    Args:
        key: A random key.
        network, priors, target: As for `compare_priors`.
        likelihood: What makes the data, and fits them. To make them, any parameters of its own take
            their starting values, and any outputs for the noise are 0.
        x: The inputs at which there are data.
        at: Where to check: points, or a dictionary of them such as `{"gap": ..., "beyond": ...}`.
            By default, x.
        num_datasets: How many functions. Each takes one run of `sample_posterior` for each prior.
        level: That of the bands, which are central intervals of the function.
        **sampling: Options of `sample_posterior`, but for those by row.

    Returns:
        A `Coverage`, which prints as a table.

    Example:
        ```python
        target, noise = fp.targets.GP(fp.kernels.RBF()), fp.likelihoods.Gaussian(0.1)
        at = {"beyond": np.linspace(4, 6, 10)}
        print(fp.check_prior(key, network, prior, target, noise, x, at=at, num_datasets=3))
        ```
    """
    if inside_transformation(checks.key(key), network, x):
        raise TypeError("check_prior is host code. Call it outside jit, vmap and grad.")
    pairs, target = named_pairs(network, priors, _EXACT), adopt("target", target, "sample")
    checks.instance("likelihood", likelihood, Likelihood, "fp.likelihoods.Gaussian(0.1)")
    count = checks.count("num_datasets", num_datasets, 2)
    if by_row := [name for name in BY_ROW if name in sampling]:
        raise ValueError(f"check_prior makes its own data, and takes no {by_row[0]}. Leave it out.")
    level, places, x = float(checks.real("level", level, 0, 1)), _places(at, x), tables.rows("x", x)
    new, width = np.concatenate(list(places.values())), network._for(x.shape[1:]).num_outputs
    # Any further outputs are for the noise.
    num_outputs = (
        width if isinstance(likelihood, ClassLikelihood) else likelihood._num_targets(width)
    )

    def draw(target: Any, key: Key, points: Array) -> Array:
        return target.sample(key, points, count, num_outputs)

    function_key, noise_key, fit_key = jax.random.split(key, 3)
    # A point that came twice would get a simulator's or a GP's jitter twice.
    points, inverse = np.unique(np.concatenate([x, new]), axis=0, return_inverse=True)
    parts = target, function_key, points
    functions = in_float64(draw, *parts) if Belief.of(target) else draw(*parts)
    seen, truths = np.split(np.asarray(functions)[:, inverse.ravel()], [len(x)], axis=1)
    ys = _observed(noise_key, likelihood, seen, width)
    tails = np.array([1 - level, 1 + level]) / 2

    def sampled(pair: tuple[Network, Prior], index: int) -> np.ndarray:
        own_key = jax.random.fold_in(fit_key, index)
        posterior = sample_posterior(own_key, *pair, likelihood, x, ys[index], **sampling)
        outputs = posterior._predict(new, None, None, density_only=True).values
        draws = np.reshape(outputs[..., :num_outputs], (-1, *truths.shape[1:]))
        return np.stack([draws.mean(axis=0), *np.quantile(draws, tails, axis=0, method="weibull")])

    def exact(index: int) -> np.ndarray:
        found = target.condition(x, ys[index], noise).predict(new)
        return (
            found.mean()
            + np.append(0, scipy.special.ndtri(tails))[:, None, None] * found.epistemic_std()
        )

    bands = {name: [sampled(pair, i) for i in range(count)] for name, pair in pairs.items()}
    noise = getattr(likelihood, "noise_std", None) if type(likelihood) is Gaussian else None
    if isinstance(target, GP) and noise is not None and not np.ndim(noise):
        bands[_EXACT] = [exact(index) for index in range(count)]
    scores = tuple(_scores(np.array(own), truths, places) for own in bands.values())
    return Coverage(tuple(bands), level, scores, tuple(places))


def _places(at: Any, x: ArrayLike) -> dict[str, np.ndarray]:
    named = at if isinstance(at, Mapping) else {"x": x} if at is None else {"at": at}
    columns, shape = column_names("x", x), tables.rows("x", x).shape[1:]
    places = {
        str(k): np.asarray(tables.rows("at", in_order("at", v, columns))) for k, v in named.items()
    }
    if not places or any(points.shape[1:] != shape for points in places.values()):
        raise ValueError(f"at must hold points with the inputs of x, of shape {shape}.")
    return places


def _observed(key: Key, likelihood: Likelihood, functions: np.ndarray, width: int) -> np.ndarray:
    """Data (data sets, rows, targets), from functions and a network of `width` outputs."""
    table = functions.reshape(-1, functions.shape[2])
    ys: Array
    if isinstance(likelihood, ClassLikelihood):
        ys = jax.random.categorical(key, all_logits(table))
    else:
        law = likelihood.distribution(likelihood.init(table.shape[1]), widened(table, width))
        ys = law.sample(key, table.shape)
    return np.asarray(ys).reshape(*functions.shape[:2], -1)


def _scores(
    bands: np.ndarray, truths: np.ndarray, places: dict[str, np.ndarray]
) -> dict[str, dict[str, float]]:
    """Of the mean and the two ends, (data sets, 3, points, outputs)."""
    mean, low, high = bands.swapaxes(0, 1)
    parts = np.stack([(low <= truths) & (truths <= high), high - low, (mean - truths) ** 2])
    ends = np.cumsum([len(points) for points in places.values()])[:-1]
    scores = {}
    for place, own in zip(places, np.split(parts, ends, axis=2), strict=True):
        held, width, squares = own.mean(axis=(2, 3))
        scores[place] = {
            "coverage": float(held.mean()),
            "standard_error": float(held.std(ddof=1) / np.sqrt(len(held))),
            "width": float(width.mean()),
            "rmse": float(np.sqrt(squares.mean())),
        }
    return scores
