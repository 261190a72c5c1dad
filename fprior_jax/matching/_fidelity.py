"""How near a matched prior came to its target, on points that matching never saw."""

import numpy as np

from fprior_jax._core.component import Component
from fprior_jax._core.records import saved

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
        ours, theirs = (np.atleast_2d(np.cov(part, rowvar=False)) for part in (draws, wanted))
        gap = np.sum((draws.mean(axis=0) - wanted.mean(axis=0)) ** 2)
        patterns = np.linalg.eigh(theirs)[1]
        # By the median, as a hierarchical target's faint patterns come from a few rough draws.
        both = draws, wanted
        found, sizes = (np.median(((f - f.mean(0)) @ patterns) ** 2, axis=0) for f in both)
        checked = sizes > _FAINTEST * sizes.max()
        ratios = found[checked] / sizes[checked]
        return cls(
            float(np.sqrt(gap / np.trace(theirs))),
            float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)),
            float(ratios.min(initial=1)),
        )

    @property
    def misses(self) -> bool:
        return not (
            self.mean_error <= _MAX_MEAN_ERROR
            and self.covariance_error <= _MAX_COVARIANCE_ERROR
            and self.detail >= _MIN_DETAIL
        )

    def __str__(self) -> str:
        return (
            f"the mean is off by {self.mean_error:.2f} standard deviations and the covariance by "
            f"{self.covariance_error:.0%}; the worst pattern has {self.detail:.0%} of its variance"
        )
