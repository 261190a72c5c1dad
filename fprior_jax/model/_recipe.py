"""The record of every choice that `fit` makes."""

from typing import Any

import jax
import numpy as np

from fprior_jax import measurement, priors
from fprior_jax._core.component import Component, static
from fprior_jax._core.padding import padded
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import traced
from fprior_jax._data.scaler import Scaler
from fprior_jax._far.reversion import Reversion
from fprior_jax.likelihoods import Likelihood
from fprior_jax.matching import Matcher
from fprior_jax.matching._units import StandardPoints
from fprior_jax.model import _summary
from fprior_jax.model._calibration import held_out
from fprior_jax.networks import Network
from fprior_jax.networks._frame import Frame
from fprior_jax.networks._monotone import unconstrained

FIRST_WEIGHTS = "Dense_0/kernel"


@saved(
    prior="part",
    likelihood="part",
    target="optional",
    points="optional",
    distance="optional",
    sampler="optional",
)
class Recipe(Component):
    """What `fit` chose, from the data and its arguments, and how long its chains ran.

    Print `model.recipe` to read it. Its parts act on standardised data, and can be passed to
    `match_prior`, to `sample_posterior` or to `fit` again.

    Attributes:
        given: The names of the arguments that you passed. The rest are defaults.
        num_rows: The rows of data, less any that `mask` left out.
        scaler: The standardisation, the column names and the classes.
        network, likelihood: As they are sampled, with any directions, mean and units.
        prior: Where matching starts, or with `match=False` the prior itself.
        target: What the network is shaped by or matched to; None with `match=False`.
        distance: What matching goes by, if there is any matching.
        points: The measurement points if you passed any. Otherwise each step draws `num_points`,
            of which `uniform_share` are uniform and the others rows of x.
        matching_steps, matched_outputs: How long to match, and how many leading outputs.
        input_factors: None if sampling holds the matched scales. Otherwise it infers them, and
            these multiply the matched scale of each input; one below 1 seemed not to matter.
        scale_shape, gibbs_every: The shape of each inferred variance's inverse-gamma prior, as
            one number or by path, and the steps between two draws of it.
        sampler, num_chains, num_burnin, num_draws, thinning, batch_size, shuffle: As for
            `sample_posterior`. The sampler is None if the draws are exact.
        max_thinning, rhat_goal: The chains went on, at twice the thinning each time, until the
            median R-hat of predictions met the goal or `thinning` reached this cap.
        length_share: The share of the first fit's burn-in and thinning that a refit took; else 1.
        pads_rows: Whether the rows are padded to one of a few sizes, so that a fit to a few more
            or fewer compiles nothing. Sampling masks the padding.
        num_held_out: Rows kept out of sampling, on which the intervals are calibrated.
        num_first_rows: The rows of the first fit, among which those lie, even after a refit.
        reversion: How draws return to the target away from the data; None if nothing is added.
    """

    given: tuple[str, ...] = static()
    num_rows: int
    scaler: Scaler
    network: Network
    likelihood: Likelihood
    prior: Any
    target: Any
    distance: Any
    points: Any
    num_points: int
    uniform_share: float
    matching_steps: int
    matched_outputs: int
    input_factors: np.ndarray | None
    scale_shape: float | dict[str, float]
    gibbs_every: int
    sampler: Any
    num_chains: int
    num_burnin: int
    num_draws: int
    thinning: int
    batch_size: int | None
    shuffle: bool = static()
    max_thinning: int
    rhat_goal: float
    length_share: float
    pads_rows: bool = static()
    num_held_out: int
    num_first_rows: int
    reversion: Reversion | None

    def _matcher(self, x: np.ndarray) -> Matcher | None:
        if not self.matching_steps:
            return None
        # Directions are imposed on the matched prior, as no target has them.
        network, points, frame = unconstrained(self.network), self.points, self.network._stage
        if points is None:
            origin = np.zeros(()) if frame is None else frame.origin.reshape(x.shape[1:])
            sizes: dict[str, Any] = {"size": self.num_points, "uniform_share": self.uniform_share}
            points = measurement.around_data((padded(x) if self.pads_rows else x) - origin, **sizes)
            points = points if frame is None else measurement._Shifted(points, origin)
        if isinstance(frame, Frame) and "target" not in self.given:  # the default is of unit size
            network, points = network.replace(_stage=frame.detail), StandardPoints(points, frame)
        prior = (
            self.prior.replace(_frame=None) if isinstance(self.prior, priors.Prior) else self.prior
        )
        parts = network, prior, self.target, points
        return Matcher(*parts, distance=self.distance, num_outputs=self.matched_outputs)

    @property
    def _is_shaped(self) -> bool:
        """Whether the network is the target, so that only its last layer is left to draw."""
        return self.target is not None and not self.matching_steps

    def _prior_to_sample(self, matched: Any) -> Any:
        """The matched prior, or unknown scales around its own, as the target's are unknown too."""
        if self.input_factors is None:
            return matched
        scales, shape = jax.device_get(matched.scales), self.scale_shape
        scales[FIRST_WEIGHTS] = scales[FIRST_WEIGHTS] * self.input_factors
        shapes = shape if isinstance(shape, dict) else dict.fromkeys(scales, shape)
        rates = {path: shapes[path] * scale**2 for path, scale in scales.items()}
        return priors.hierarchical(
            self.network, shape=shape, rate=rates, per_input=True, gibbs_every=self.gibbs_every
        )

    def _held_out(self) -> np.ndarray:
        """A mask of the rows for calibration."""
        mask = held_out(self.num_first_rows, self.num_held_out)
        return np.pad(mask, (0, self.num_rows - len(mask)))

    def __repr__(self) -> str:
        if traced(self) or np.ndim(self.num_rows):
            return "<Recipe>"
        return _summary.formatted(_summary.recipe_lines(self))
