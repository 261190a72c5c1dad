"""What likelihoods and predictions ask of a distribution."""

from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr

from fprior_jax._core.component import Component, static
from fprior_jax._core.numerics import cholesky, matmul
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, ArrayLike, Key
from fprior_jax._data.outcomes import places_of
from fprior_jax.distributions._quantiles import continuous_quantile, discrete_quantile

_LEAST_TAIL = 1e-15  # float32 must hold its square, in a second derivative


class Support(Component):
    """The values that y can take.

    Args:
        low, high: The least and the greatest, or infinities. They broadcast against y.
        discrete: Whether they are only the whole numbers between those, or only `outcomes`.
        outcomes: A rising vector of all of them, if they are discrete but not whole numbers.
        atoms: If they are continuous, any that have a probability of their own, and how near to
            each a y must be to count as it. Both are (values, targets), and the first rises.
    """

    low: ArrayLike = -np.inf
    high: ArrayLike = np.inf
    discrete: bool = static(default=False)
    outcomes: Array | None = None
    atoms: tuple[Array, Array] | None = None

    @property
    def is_real_line(self) -> bool:
        """Whether every number is known to be possible. A traced end counts as finite."""
        if self.discrete or self.atoms is not None or traced(self):
            return False
        return bool(np.isinf(self.low).all() and np.isinf(self.high).all())

    def excludes(self, y: Array) -> Array:
        """Whether each y is impossible. NaN is not."""
        if self.outcomes is not None:
            return ~places_of(y, self.outcomes)[1] & (y == y)
        outside = (y < self.low) | (y > self.high)
        return outside | (y % 1 > 0) if self.discrete else outside

    def filled(self, y: Array, where: Array) -> Array:
        """y with a possible value in these places, so that no gradient there is NaN."""
        xp: Any = jnp if traced(self) else np
        step = xp.minimum(1, (self.high - self.low) / 2)
        inside = xp.clip(0.0, self.low + step, self.high - step)
        return jnp.where(where, xp.floor(inside) if self.discrete else inside, y)


class Distribution(Component):
    """A distribution for each target at each point.

    Its methods work element by element, and its fields broadcast against y, whose shape is
    (..., points, targets). A subclass needs `log_prob`, `cdf` and `moments`, and `support` unless
    y can be any number. The other methods follow from those.

    Example:
        ```python
        class Logistic(fp.distributions.Distribution):
            loc: jax.Array
            scale: jax.Array

            def log_prob(self, y):
                return jax.scipy.stats.logistic.logpdf(y, self.loc, self.scale)

            def cdf(self, y):
                return jax.nn.sigmoid((y - self.loc) / self.scale)

            def moments(self):
                return self.loc, self.scale * np.pi / 3**0.5


        upper_quartile = Logistic(0.0, 2.0).quantile(0.75)
        ```
    """

    @property
    def support(self) -> Support:
        """The values that y can take; by default, all numbers."""
        return Support()

    def log_prob(self, y: Array) -> Array:
        """The log density at y or, at a value with a probability of its own, the log of that."""
        self._lacks("log_prob(self, y)", "the log density of each y")

    def cdf(self, y: Array) -> Array:
        """The probability of at most y."""
        self._lacks("cdf(self, y)", "the probability of at most each y")

    def moments(self) -> tuple[Array, Array]:
        """The mean and the standard deviation."""
        self._lacks("moments(self)", "the mean and the standard deviation")

    def has_mass(self, y: Array) -> Array:
        """Whether `log_prob` at each y is that of a probability, and not of a density."""
        return np.asarray(self.support.discrete)

    def density(self, y: Array) -> Array:
        """The exponential of `log_prob`."""
        return jnp.exp(self.log_prob(y))

    def survival(self, y: Array) -> Array:
        """The probability of more than y. The default, `1 - cdf`, rounds to 0 far in the tail."""
        return 1 - self.cdf(y)

    def tail(self, y: Array, upper: ArrayLike) -> Array:
        """`survival` where `upper` is true, and `cdf` elsewhere."""
        return jnp.where(upper, self.survival(y), self.cdf(y))

    def log_tail(self, y: Array, upper: ArrayLike) -> Array:
        """The log probability of at least y where `upper` is true, and of at most y elsewhere.

        Where the tail is too small for the precision, `log_prob` stands in, as it falls as fast.
        """
        tail, at_y = self.tail(y, upper), self.log_prob(y)
        logs = jnp.log(jnp.where(is_resolved := tail > _LEAST_TAIL, tail, 1))
        if traced(has_mass := self.has_mass(y)) or np.any(has_mass):
            logs = jnp.where(has_mass & upper, jnp.logaddexp(logs, at_y), logs)
        return jnp.where(is_resolved, logs, at_y)

    def widened(self, std: Array) -> "Distribution":
        """That of y measured with a further, independent error of this size."""
        raise ValueError(
            f"y_std adds to a Gaussian or a Student's t noise, and not to {type(self).__name__}. "
            "Use the likelihood Gaussian, StudentT or Heteroscedastic, or leave y_std out."
        )

    def quantile(self, level: ArrayLike, upper: ArrayLike = False) -> Array:
        """The least y whose `cdf` reaches `level`; or where `upper` is true, `1 - level`."""
        search = discrete_quantile if self.support.discrete else continuous_quantile
        return search(self, jnp.asarray(level, float), upper)

    def sample(self, key: Key, shape: tuple[int, ...]) -> Array:
        """Draws of this shape, to which the fields must broadcast. The default inverts `cdf`."""
        scores, correlations = jax.random.normal(key, shape), self.correlations()
        if correlations is not None:
            scores = matmul(
                scores, jnp.vectorize(cholesky, signature="(n,n)->(n,n)")(correlations).mT
            )
        return self.quantile(ndtr(-jnp.abs(scores)), scores >= 0)

    def correlations(self) -> Array | None:
        """Those of the Gaussian copula between a row's targets, or None if they are independent."""
        return None

    def joint_log_prob(self, y: Array) -> Array:
        """The log density (..., points) of each row's targets together, less any that are NaN."""
        gaps = jnp.isnan(y)
        terms = self.log_prob(self.support.filled(y, gaps))
        if terms.shape[-1] != y.shape[-1]:
            raise ValueError(
                f"{type(self).__name__}.log_prob returned shape {terms.shape} for y {y.shape}. Its "
                "fields must be (points, targets): take outputs[:, :1], and not outputs[:, 0]."
            )
        return jnp.where(gaps, 0, terms).sum(axis=-1)

    def _lacks(self, method: str, result: str) -> NoReturn:
        raise NotImplementedError(
            f"The distribution {type(self).__name__} has no {method.partition('(')[0]}. Give it "
            f"the method {method}, which returns {result}."
        )


class FromTails(Distribution):
    """A distribution that computes either tail in one pass."""

    def cdf(self, y: Array) -> Array:
        return self.tail(y, False)

    def survival(self, y: Array) -> Array:
        return self.tail(y, True)
