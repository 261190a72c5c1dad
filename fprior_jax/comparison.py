"""How near priors are to a target, on points and draws that matching never saw."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax import distances, measurement, plots
from fprior_jax._core import checks
from fprior_jax._core.component import Component, static
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.numerics import matmul
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, Key
from fprior_jax.matching import Correction, checked_parts
from fprior_jax.networks import Network
from fprior_jax.priors import Prior, sample_functions
from fprior_jax.targets import Target

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["Comparison", "compare_priors"]

_ITSELF = "target itself"
_HEADINGS = {
    "energy": "energy distance",
    "gaussian_wasserstein": "Gaussian Wasserstein",
    "covariance_error": "covariance error",
    "std_ratio": "spread / target's",
}


class Comparison(Component):
    """What `compare_priors` returns. Print it for a table, or index it by a prior's name.

    Each score is a mean over the sets of points. The row "target itself" scores new draws of the
    target, and so shows what sampling error alone gives.

    | score | is |
    |---|---|
    | `energy`, `gaussian_wasserstein` | the functions of `fp.distances` |
    | `covariance_error` | the Frobenius norm of the covariances' difference, over the target's |
    | `std_ratio` | the functions' standard deviation over the target's |
    """

    names: tuple[str, ...] = static()
    _scores: list[dict[str, Array]]
    _covariances: list[Array]  # on the first set, in the order of `names`

    def __getitem__(self, name: str) -> dict[str, Array]:
        checks.one_of("name", name, self.names)
        return self._scores[self.names.index(name)]

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Each prior's covariance against the target's, for pairs of points."""
        named = dict(zip(self.names[:-1], self._covariances, strict=False))
        return plots.covariances(named, self._covariances[-1], ax=ax)

    def __repr__(self) -> str:
        if traced(self) or np.ndim(self._scores[0]["energy"]):
            return f"<Comparison of {list(self.names[:-1])}>"
        rows = ([name, *(f"{self[name][key]:.3f}" for key in _HEADINGS)] for name in self.names)
        return tabulated([["", *_HEADINGS.values()], *rows])


def tabulated(rows: list[list[str]]) -> str:
    """With the first column to the left, and the others to the right."""
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in rows
    )


def named_pairs(network: Network, priors: Any, reserved: str) -> dict[str, Any]:
    """A network and a prior for each name."""
    given = dict(priors) if isinstance(priors, Mapping) else {"prior": priors}
    if not given or reserved in given:
        raise ValueError(f"priors must hold at least one prior, and none named {reserved!r}.")
    own = {
        str(k): value.prior if isinstance(value, Correction) else value
        for k, value in given.items()
    }
    return {
        name: value if type(value) is tuple else (network, value) for name, value in own.items()
    }


def compare_priors(
    key: Key,
    network: Network,
    priors: Prior | Mapping[str, Prior | tuple[Network, Prior]],
    target: Target,
    points: measurement.Points,
    *,
    num_samples: int = 1000,
    num_sets: int = 3,
    num_outputs: int | None = None,
) -> Comparison:
    """Score one prior, or several by name, against the target.

    Args:
        key: A random key other than the one used for matching.
        network, target, points, num_outputs: As for `match_prior`.
        priors: A prior, which is named "prior", or a dictionary such as
            `{"fixed": prior, "matched": matched.prior}`. A value may be `(network, prior)`.
        num_samples: Functions drawn from each side on each set.
        num_sets: Sets of points to draw.

    Returns:
        A `Comparison`, which prints as a table.

    Example:
        ```python
        target, points = fp.targets.GP(fp.kernels.RBF()), fp.measurement.uniform(-3, 3)
        priors = {"narrow": prior, "wide": fp.priors.gaussian(network, 3.0)}
        print(fp.compare_priors(key, network, priors, target, points))
        ```
    """
    names, pairs = zip(*named_pairs(network, priors, _ITSELF).items(), strict=True)
    network, target, points, num_outputs = checked_parts(network, target, points, num_outputs)
    num_samples = checks.count("num_samples", num_samples, 2)

    def on_one_set(key: Key) -> list[tuple[dict[str, Array], Array]]:
        points_key, target_key, other_key = jax.random.split(key, 3)
        x = points.sample(points_key)
        draws = [sample_functions(other_key, own, prior, x, num_samples) for own, prior in pairs]
        wanted, again = (
            target.sample(key, x, num_samples, num_outputs) for key in (target_key, other_key)
        )
        return [_score(f[..., :num_outputs], wanted) for f in (*draws, again)]

    keys = jax.random.split(checks.key(key), checks.count("num_sets", num_sets))
    sets = [on_one_set(key) for key in keys]
    scores = [[score for score, _ in rows] for rows in sets]
    means = jax.tree.map(lambda *values: sum(values) / num_sets, *scores)
    return Comparison((*names, _ITSELF), means, [matrix for _, matrix in sets[0]])


@jit_if_large
def _score(draws: Array, wanted: Array) -> tuple[dict[str, Any], Array]:
    def covariance(f: Array) -> Array:  # over points, and averaged over outputs
        centred = (f - f.mean(axis=0)).swapaxes(0, 1).reshape(f.shape[1], -1)
        return matmul(centred, centred.T) / ((len(f) - 1) * f.shape[2])

    ours, theirs = covariance(draws), covariance(wanted)
    return {
        "energy": distances.energy(draws, wanted),
        "gaussian_wasserstein": distances.gaussian_wasserstein(draws, wanted),
        "covariance_error": jnp.linalg.norm(ours - theirs) / jnp.linalg.norm(theirs),
        "std_ratio": jnp.sqrt(jnp.trace(ours) / jnp.trace(theirs)),
    }, ours
