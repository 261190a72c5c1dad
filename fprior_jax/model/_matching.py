"""The steps of a recipe that turn its target into a prior over weights."""

import dataclasses
from typing import Any

import jax
import numpy as np

from fprior_jax import measurement, priors
from fprior_jax._core.component import Component, static
from fprior_jax._core.padding import padded
from fprior_jax._core.records import saved
from fprior_jax._core.trees import adopt
from fprior_jax._core.types import Array, Key
from fprior_jax._far.reversion import Reversion
from fprior_jax.distances import Energy
from fprior_jax.likelihoods import Bernoulli, ClassLikelihood, Likelihood
from fprior_jax.matching import (
    Fidelity,
    Matcher,
    can_correct,
    correction,
    has_wide_limit,
    match_in_wide_limit,
    match_prior,
)
from fprior_jax.matching.framing import StandardPoints
from fprior_jax.model._frames import in_data_frame, in_target_frame, target_shift
from fprior_jax.networks import Framed, Network, unconstrained
from fprior_jax.tables import Rows, Scaler
from fprior_jax.targets import is_vague


@saved(network="part", prior="part")
class Matched(Component):
    """A network, and a prior under which its functions are like the target's.

    Attributes:
        network, prior: What a solver takes.
        history: The distance at each step of matching, if there was any.
        fidelity: How near it came, if the target was a stated one.
        reversion: How draws return to the target away from the data, if they need to be made to.
    """

    network: Network
    prior: Any
    history: Array | None = None
    fidelity: Fidelity | None = None
    reversion: Reversion | None = None


@saved(network="optional")
class Source(Component):
    """What a model's prior keeps of its fit, so that it means the same in another."""

    scaler: Scaler
    network: Network | None  # if `fit` chose it
    reversion: Reversion | None


@saved(target="optional", distance="optional", points="optional")
class Matching(Component):
    """Tune the recipe's prior by `match_prior`, at points around the rows.

    A stated target gives the network a frame with its mean and its size. A vague one is matched
    inside a frame with those of the rows, unless they are of unit size or the network has one.

    Args:
        target: The prior over functions.
        distance: What to match by. With None, a Gaussian prior on a tanh or ReLU perceptron meets a
            vague target in closed form, in the limit of width; all else is matched by `Energy`.
        points: The measurement points. By default each step draws `num_points`, of which
            `uniform_share` are uniform and the others rows of x.
        num_steps: Updates of the prior, of which the closed form needs only a few. With 0 it stays
            as it is, in the target's frame.
        correct: Whether `correct_prior` follows. It never does for a vague target, or for a
            monotone network.
        frame: False adds no frame.
        pads_rows: Whether to repeat rows up to one of a few sizes, which share their programs.
    """

    target: Any
    distance: Any = dataclasses.field(default_factory=Energy)
    _: dataclasses.KW_ONLY
    points: Any = None
    num_steps: int = 100
    num_points: int = 100
    uniform_share: float = 0.3
    correct: bool = static(default=True)
    frame: bool = static(default=True)
    pads_rows: bool = static(default=False)

    def run(
        self,
        key: Key,
        network: Network | None,
        prior: Any,
        likelihood: Likelihood,
        rows: Rows,
        *,
        progress: bool = False,
    ) -> Matched:
        """From this prior, or with None from `priors.gaussian(network)`."""
        if network is None:
            raise ValueError("Matching needs a network, but the recipe has none. Give it one.")
        target = self._target(rows)
        matched = self.unmatched(network, prior, likelihood, rows)
        if int(self.num_steps):
            matched = self._matched(key, matched, target, rows, progress)
        return self.corrected(key, matched, rows) if self.corrects(network) else matched

    def unmatched(
        self, network: Network, prior: Any, likelihood: Likelihood, rows: Rows
    ) -> Matched:
        """Where it starts: the network in its frame, and the prior."""
        network, prior = priors.uncorrected(network, prior)
        target = self._target(rows)
        if self.frame and is_vague(target):
            network = in_data_frame(network, prior, likelihood, rows)
        elif self.frame:
            network = in_target_frame(network, prior, target, rows)
        prior = priors.gaussian(network) if prior is None else prior
        return Matched(
            network, prior.replace(_frame=None) if isinstance(prior, priors.Prior) else prior
        )

    def corrects(self, network: Network) -> bool:
        """Whether matching this network ends in a correction."""
        return self.correct and not is_vague(self.target) and can_correct(network)

    def corrected(self, key: Key, matched: Matched, rows: Rows) -> Matched:
        """The same with a correction for these rows, in place of any that it had."""
        network, prior = priors.uncorrected(matched.network, matched.prior)
        target, count = self._target(rows), rows.num_functions(network.num_outputs)
        points, shift = self._points(network, rows.x), target_shift(rows)
        key, check_key = jax.random.split(jax.random.fold_in(key, 2**31 - 2))
        found = correction(key, network, prior, target, points, count, x=rows.x, y_shift=shift)
        parts = found.network, found.prior, target, points, count, shift
        fidelity = Fidelity.measured(check_key, *parts)
        return matched.replace(network=found.network, prior=found.prior, fidelity=fidelity)

    def _target(self, rows: Rows) -> Any:
        return rows._bound(adopt("target", self.target, "sample"))

    def _matched(
        self, key: Key, start: Matched, target: Any, rows: Rows, progress: bool
    ) -> Matched:
        network, prior = start.network, start.prior
        # Directions are imposed on the matched prior, as no target has them.
        free, points = unconstrained(network), self._points(network, rows.x)
        if isinstance(free, Framed) and is_vague(target):
            points = StandardPoints(points, free.replace(network=None))
            free = free.network
        parts, steps = (free, prior, target, points), int(self.num_steps)
        if self.distance is None and has_wide_limit(free, prior, target):
            tuned, history = match_in_wide_limit(key, *parts, steps)
            return Matched(network, tuned, history)
        count = rows.num_functions(network.num_outputs)
        distance = Energy() if self.distance is None else self.distance
        options: dict[str, Any] = {"distance": distance, "num_outputs": count, "frame": False}
        result = match_prior(
            key, *parts, **options, num_steps=steps, check=False, progress=progress
        )
        if is_vague(target):
            return Matched(network, result.prior, result.history)
        matcher = Matcher(*parts, **options)
        state, fidelity = matcher.nearer(key, result.state)
        return Matched(network, matcher.tuned_prior(state), result.history, fidelity)

    def _points(self, network: Network, x: np.ndarray) -> Any:
        if self.points is not None:
            return as_points(self.points)
        origin = np.zeros(()) if network._origin is None else network._origin.reshape(x.shape[1:])
        x, size = (padded(x) if self.pads_rows else x) - origin, int(self.num_points)
        points = measurement.around_data(x, size=size, uniform_share=self.uniform_share)
        return points if network._origin is None else measurement.Shifted(points, origin)


def as_points(points: Any) -> Any:
    """An array as fixed points, and anything else as the sampler of points that it must be."""
    if hasattr(points, "shape"):
        return measurement.fixed(points)
    return None if points is None else adopt("points", points, "sample")


def needed_outputs(likelihood: Likelihood, rows: Rows) -> int:
    """How many a network must have."""
    if (classes := rows.scaler.classes) is None or not isinstance(likelihood, ClassLikelihood):
        return likelihood.num_outputs(rows.y[0].size)
    if isinstance(likelihood, Bernoulli) and len(classes) > 2:
        raise ValueError(f"y has {len(classes)} classes, but Bernoulli has two. Use Categorical.")
    return 1 if isinstance(likelihood, Bernoulli) else len(classes)
