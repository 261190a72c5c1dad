"""How near a matched prior came to its target, on points that matching never saw."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax import measurement
from fprior_jax._core.component import Component
from fprior_jax._core.numerics import matmul
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import in_float64
from fprior_jax._core.types import Array, Key
from fprior_jax.networks import Network
from fprior_jax.priors import Prior, sample_functions
from fprior_jax.targets import Belief

NUM_COMPARED = 1024  # draws of each side
_NUM_POINTS, _MOST_NUMBERS = 100, 2**23
_WORK, _MOST_DRAWS = 2**32, 16_384  # numbers computed for all the draws
_FAINTEST = 1e-4  # the least variance, relative to the largest, of a pattern that is checked
_MAX_MEAN_ERROR, _MAX_COVARIANCE_ERROR, _MIN_DETAIL = 0.3, 0.5, 0.1


@saved()
class Fidelity(Component):
    """A perfect match has errors of 0 and a detail of 1.

    Attributes:
        mean_error: The root mean square gap between the means, over the target's spread.
        covariance_error: The norm of the gap between the covariances, over that of the target's.
        detail: Over the target's principal patterns, the least ratio of the prior's variance to
            the target's. It shows a missing season, which is too small beside a trend for the
            covariance's norm to notice.
    """

    mean_error: float
    covariance_error: float
    detail: float

    @classmethod
    def of(cls, draws: np.ndarray, wanted: np.ndarray) -> "Fidelity":
        """Of (draws, points) from the prior and from the target."""
        theirs = _covariance(wanted)
        # The halves' errors are independent, so their product is free of the sampling noise.
        first, second = (
            _covariance(draws[half]) - _covariance(wanted[half]) for half in _halves(draws)
        )
        gap = np.sum((draws.mean(axis=0) - wanted.mean(axis=0)) ** 2)
        patterns = np.linalg.eigh(theirs)[1]
        # By the median, as a hierarchical target's faint patterns come from a few rough draws.
        both = draws, wanted
        found, sizes = (np.median(((f - f.mean(0)) @ patterns) ** 2, axis=0) for f in both)
        checked = sizes > _FAINTEST * sizes.max()
        ratios = found[checked] / sizes[checked]
        return cls(
            float(np.sqrt(gap / np.trace(theirs))),
            float(np.sqrt(max(np.sum(first * second), 0)) / np.linalg.norm(theirs)),
            float(ratios.min(initial=1)),
        )

    @classmethod
    def measured(
        cls,
        key: Key,
        network: Network,
        prior: Prior,
        target: Any,
        points: Any,
        num_outputs: int,
        y_shift: Any = 0.0,
    ) -> "Fidelity":
        """On one new set of points, in the target's own units."""
        points_key, target_key, prior_key = jax.random.split(key, 3)
        x = measurement.spread(points_key, points, 1)[1][:_NUM_POINTS]
        x = x.reshape(-1, *network.input_shape)
        x = x.round() if network._tokens else x

        count = min(affordable_draws(network, len(x)), _MOST_NUMBERS // (len(x) * num_outputs))

        def draw(target: Any, key: Key, x: Any) -> Any:
            return target.sample(key, x, count, num_outputs)

        parts = target, target_key, x
        wanted = in_float64(draw, *parts) if Belief.of(target) else draw(*parts)
        draws = sample_functions(prior_key, network, prior, x, count)[..., :num_outputs]
        both = np.asarray(draws, float) + y_shift, np.asarray(wanted, float)
        return cls.of(*(part.reshape(count, -1) for part in both))

    @property
    def misses(self) -> bool:
        return not (
            self.mean_error <= _MAX_MEAN_ERROR
            and self.covariance_error <= _MAX_COVARIANCE_ERROR
            and self.detail >= _MIN_DETAIL
        )

    def complaint(self) -> str:
        """The text of a warning that the prior misses."""
        return (
            f"The prior misses the target: {self}. If it is uncorrected, use fp.correct_prior or "
            "fit's correct=True. Under a direction, which rules that out, use a wider network."
        )

    def __str__(self) -> str:
        return (
            f"the mean is off by {self.mean_error:.2f} standard deviations and the covariance by "
            f"{self.covariance_error:.0%}; the worst pattern has {self.detail:.0%} of its variance"
        )


def clearly_further(draws: Array, others: Array, wanted: Array) -> Array:
    """Whether their second moments about the target's mean are, in each quarter of the draws."""

    def errors(own: Array) -> Array:
        a, b = (
            jnp.reshape(f - wanted.mean(axis=0), (4, -1, f.shape[1])) / size for f in (own, wanted)
        )
        # The squared norm of a'a - b'b, from products of draws, which are fewer than the values.
        aa, ab, bb = (
            jnp.sum(matmul(p, q.mT) ** 2, axis=(1, 2)) for p, q in ((a, a), (a, b), (b, b))
        )
        return jnp.nan_to_num(aa - 2 * ab + bb, nan=jnp.inf)

    size = jnp.sqrt(jnp.sum(wanted.var(axis=0)))
    return jnp.all(errors(draws) > errors(others))


def affordable_draws(network: Network, num_points: int) -> int:
    """How many draws of a network at so many points take a few seconds, within limits."""
    work = 20 * network.layout.size + num_points * network._width  # a random number costs 20
    return int(np.clip(_WORK // work, NUM_COMPARED, _MOST_DRAWS))


def _covariance(draws: np.ndarray) -> np.ndarray:
    return np.atleast_2d(np.cov(draws, rowvar=False))


def _halves(draws: np.ndarray) -> tuple[slice, slice]:
    return slice(len(draws) // 2), slice(len(draws) // 2, None)
