"""Tune a prior over weights until the network's functions look like a target's."""

import dataclasses
import warnings
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fprior_jax import _checks, _progress, measurement
from fprior_jax._archive import PathLike
from fprior_jax._checkpoint import Checkpoint
from fprior_jax._component import Array, ArrayLike, Component, Key, PyTree, adopt, static
from fprior_jax._parallel import inside_transformation
from fprior_jax.distances import Distance, Wasserstein, energy
from fprior_jax.kernels import Periodic
from fprior_jax.networks import Network
from fprior_jax.networks._activations import FREQUENCY
from fprior_jax.networks._network import check_network
from fprior_jax.priors._base import Prior, as_given, prior_for, sample_functions
from fprior_jax.targets import Target

__all__ = ["MatchResult", "MatchState", "Matcher", "match_prior"]

_LABEL = "matching"
_DEEP = 6  # layers of weights from which a prior can lose its input


class _Best(NamedTuple):
    """Early stopping's record: the nearest prior so far, judged on the draws of one key."""

    free: PyTree
    distance: Array
    step: Array
    key: Key


class MatchState(Component):
    """Everything that matching carries from step to step. `step` counts them."""

    step: Array
    _free: PyTree
    _optimizer: PyTree
    _distance: PyTree
    _best: _Best | None


class MatchResult(Component):
    """What `match_prior` returns.

    Attributes:
        prior: The tuned prior.
        history: The distance at each step, (steps,), estimated on that step's draws.
        state: Pass it as `state=` to continue.
    """

    prior: Any
    history: Array
    state: MatchState


def checked_parts(
    network: Network, target: Any, points: Any, num_outputs: int | None
) -> tuple[Network, Any, Any, int]:
    """The same parts, each made to fit the others."""
    check_network(network)
    target = adopt("target", target, "sample")
    if isinstance(points, measurement._Cube):
        points = points.widened(network.input_shape or (1,))
    elif hasattr(points, "shape"):
        points = measurement.fixed(points)
    points = adopt("points", points, "sample")
    if network.input_shape is None:
        x = jax.eval_shape(lambda: _checks.rows("points", points.sample(jax.random.key(0))))
        network = network._for(x.shape[1:])
    available = network.num_outputs
    num_outputs = available if num_outputs is None else num_outputs
    if _checks.count("num_outputs", num_outputs) > available:
        raise ValueError(f"num_outputs is {num_outputs}, but the network has only {available}.")
    return network, target, points, num_outputs


class Matcher(Component):
    """The pure `init` and `step` that `match_prior` scans over. Its arguments are the same."""

    network: Network
    prior: Any
    target: Any
    points: Any
    _: dataclasses.KW_ONLY
    distance: Distance = dataclasses.field(default_factory=Wasserstein)
    num_samples: int = static(default=64)
    num_outputs: int | None = static(default=None)
    learning_rate: ArrayLike = 0.4
    optimizer: optax.GradientTransformation | None = static(default=None)

    def __post_init__(self) -> None:
        prior = prior_for(self.network, self.prior)
        _checks.instance("distance", self.distance, Distance, "fp.distances.Wasserstein()")
        _checks.count("num_samples", self.num_samples, 2)
        network, target, points, num_outputs = checked_parts(
            self.network, self.target, self.points, self.num_outputs
        )
        if not jax.tree.leaves(jax.eval_shape(type(prior)._tunable, prior)):
            raise ValueError(
                "prior has nothing to tune. Use one such as fp.priors.gaussian(network)."
            )
        self._set(
            network=network,
            prior=prior,
            target=target._for_matching() if isinstance(target, Target) else target,
            points=points,
            num_outputs=num_outputs,
            learning_rate=_checks.positive("learning_rate", self.learning_rate),
        )

    def init(self, key: Key) -> MatchState:
        """The state before the first step."""
        distance_key, best_key = jax.random.split(key)
        x = jax.eval_shape(self._sample_points, key)
        jax.eval_shape(lambda x: self.target.sample(key, x, 2, self.num_outputs), x)  # fail early
        free = jax.tree.map(
            lambda value: jnp.asarray(value, float) + jnp.zeros(()), self._first_prior()._tunable()
        )
        step, best = jnp.zeros((), jnp.int32), None
        if getattr(self.distance, "patience", None):
            best = _Best(free, self._validate(best_key, free), step, best_key)
        distance = self.distance.init(distance_key, self.target, x.shape[0] * self.num_outputs)
        return MatchState(step, free, self._optimizer(0.0).init(free), distance, best)

    def step(
        self, key: Key, state: MatchState, fraction: ArrayLike = 0.0
    ) -> tuple[MatchState, Array]:
        """Train the critic if there is one, update the prior once, and report the distance.

        As `fraction` of the run goes from 0 to 1, the default learning rate decays to zero.
        """
        if state._best is None:
            return self._descend(key, state, fraction)
        best = state._best

        def descend() -> tuple[MatchState, Array]:
            new, reported = self._descend(key, state, fraction)
            now = _Best(new._free, self._validate(best.key, new._free), new.step, best.key)
            nearest = jax.lax.cond(now.distance < best.distance, lambda: now, lambda: best)
            return new.replace(_best=nearest), reported

        patient = state.step - best.step < getattr(self.distance, "patience")  # noqa: B009
        return jax.lax.cond(patient, descend, lambda: (state, best.distance))

    def tuned_prior(self, state: MatchState) -> Any:
        """The prior that a state stands for."""
        return as_given(self.prior._tuned(state._best.free if state._best else state._free))

    def _first_prior(self) -> Prior:
        """A learned activation starts at the target's period, which descent alone would miss."""
        fixed, kernel = self.prior._fixed, getattr(self.target, "kernel", None)
        parts = jax.tree.leaves(kernel, lambda part: isinstance(part, Periodic))
        periods = [part.period for part in parts if isinstance(part, Periodic)]
        if not periods or FREQUENCY not in fixed:
            return self.prior
        frequency = jnp.where(fixed[FREQUENCY] == 0, 2 * np.pi / periods[0], fixed[FREQUENCY])
        return self.prior.replace(_fixed=fixed | {FREQUENCY: frequency})

    def _descend(self, key: Key, state: MatchState, fraction: Array) -> tuple[MatchState, Array]:
        points_key, target_key, train_key, critic_key, prior_key = jax.random.split(key, 5)
        x, n = self._sample_points(points_key), self.num_samples
        # Both batches of target draws come from one call, which factorises a covariance once.
        wanted = self.target.sample(target_key, x, n * (1 + self.distance.learns), self.num_outputs)
        critic = state._distance
        if self.distance.learns:
            draws = self._draws(train_key, state._free, x)
            critic = self.distance.train(critic_key, critic, draws, wanted[n:])

        def loss(free: PyTree) -> tuple[Array, Array]:
            draws = self._draws(prior_key, free, x)
            return self.distance.loss(critic, draws, wanted[:n], self.target, x)

        gradient, reported = jax.grad(loss, has_aux=True)(state._free)
        updates, optimizer = self._optimizer(fraction).update(
            gradient, state._optimizer, state._free
        )
        free = optax.apply_updates(state._free, updates)
        return MatchState(state.step + 1, free, optimizer, critic, state._best), reported

    def _optimizer(self, fraction: Array) -> optax.GradientTransformation:
        # Little momentum and a long, slow finish: the critic lags, and the two would oscillate.
        rate = self.learning_rate * (1 - fraction) ** 2
        return self.optimizer or optax.adam(rate, b1=0.5, b2=0.99)

    def _sample_points(self, key: Key) -> Array:
        return self.network._inputs(self.points.sample(key), name="points")

    def _draws(self, key: Key, free: PyTree, x: Array) -> Array:
        draws = sample_functions(key, self.network, self.prior._tuned(free), x, self.num_samples)
        return draws[..., : self.num_outputs]

    def _both_draws(self, key: Key, free: PyTree) -> tuple[Array, Array]:
        """The network's functions and the target's, on one new set of points."""
        points_key, target_key, prior_key = jax.random.split(key, 3)
        x = self._sample_points(points_key)
        wanted = self.target.sample(target_key, x, self.num_samples, self.num_outputs)
        return self._draws(prior_key, free, x), wanted

    def _validate(self, key: Key, free: PyTree) -> Array:
        return energy(*self._both_draws(key, free))


def match_prior(
    key: Key,
    network: Network,
    prior: Prior,
    target: Target,
    points: measurement.Points,
    *,
    distance: Distance | None = None,
    num_steps: int = 100,
    num_samples: int = 64,
    num_outputs: int | None = None,
    learning_rate: ArrayLike = 0.4,
    optimizer: optax.GradientTransformation | None = None,
    state: MatchState | None = None,
    checkpoint: PathLike | None = None,
    checkpoint_seconds: float = 10.0,
    progress: bool = False,
) -> MatchResult:
    """Tune `prior` until the network's random functions match `target` (the paper's algorithm 1).

    Args:
        key: A random key.
        network: The network.
        prior: The starting prior, such as `fp.priors.gaussian(network)`.
        target: The distribution over functions to imitate.
        points: Where to compare the two; a new set is drawn at each step.
        distance: One of `fp.distances`; `Wasserstein()` by default.
        num_steps: Updates of the prior.
        num_samples: Functions drawn from each side for each update.
        num_outputs: Match only this many leading outputs, which leaves noise outputs out.
        learning_rate: Where the prior's Adam starts; it decays to zero over `num_steps`.
        optimizer: An Optax optimiser to use in place of that Adam and its decay.
        state: Continue from an earlier result's `state`.
        checkpoint: A file in which to keep progress. After Ctrl-C or a kill, the same call
            carries on from it, to the result of an unbroken run. Any other call is refused.
        checkpoint_seconds: The time between two saves.
        progress: Show a progress bar.

    Warns:
        RuntimeWarning: If a deep network's functions end up ignoring their input.

    Raises:
        FloatingPointError: If the distance or the prior stops being finite.
    """
    matcher = Matcher(
        network,
        prior,
        target,
        points,
        distance=Wasserstein() if distance is None else distance,
        num_samples=num_samples,
        num_outputs=num_outputs,
        learning_rate=learning_rate,
        optimizer=optimizer,
    )
    key, num_steps = _checks.key(key), _checks.count("num_steps", num_steps)
    matcher, saver = _checks.unseen(matcher), Checkpoint(checkpoint, checkpoint_seconds)
    if state is None:
        state = _init(matcher, key)
    else:
        state = _checks.same_tree("state", state, jax.eval_shape(_init, matcher, key))
        state = state if state._best is None else _reopen(matcher, state)
    fractions = np.arange(num_steps) / num_steps
    if inside_transformation(matcher, key, state):
        saver.refuse("under jit or vmap")
        return _scan(matcher, key, state, fractions, progress)
    with saver:
        result = _step_by_step(jax.device_put(matcher), key, state, fractions, progress, saver)
    if sum(leaf.role == "weight" for leaf in network._layout.leaves) >= _DEEP:
        _warn_if_flat(*jax.jit(Matcher._both_draws)(matcher, key, result.state._free))
    return result.replace(prior=as_given(prior_for(network, result.prior)))  # shares frozen leaves


def _warn_if_flat(draws: Array, wanted: Array) -> None:
    ours, theirs = (np.std(np.asarray(f), axis=1).mean() for f in (draws, wanted))
    if ours < 0.05 * theirs:
        warnings.warn(
            f"The matched network's functions are flat: they vary {ours / theirs:.1%} as much as "
            "the target's. So many layers lose the input, and matching then has no gradient to "
            "follow. Start from a prior with scales near 1.5 for weights and 0.2 for biases.",
            RuntimeWarning,
            stacklevel=3,
        )


def _step_by_step(
    matcher: Matcher,
    key: Key,
    state: MatchState,
    fractions: np.ndarray,
    progress: bool,
    saver: Checkpoint,
) -> MatchResult:
    """One call for each step, which leaves room for Ctrl-C and the bar."""

    def advance(state: MatchState, step: int) -> MatchResult:
        return _scan(matcher, key, state, fractions[step : step + 1], False)

    def probe() -> PyTree:  # Adam's first step has the same size whatever the gradient
        second = advance(advance(state, 0).state, 0)
        return second.history, second.state._free

    fresh = MatchResult(as_given(matcher.prior), np.zeros(0, _checks.float_type()), state)
    done, result = saver.resume((matcher, key, state, fractions), probe, fresh)
    with _progress.bar(_LABEL, len(fractions), done, show=progress) as bar:
        for step in range(done, len(fractions)):
            history, result = result.history, advance(result.state, step)
            result = result.replace(history=np.concatenate([history, result.history]))
            if _checks.blown_up(result.history, result.prior, result.state._free):
                raise FloatingPointError(
                    f"Matching diverged by step {step + 1}. Lower learning_rate, and check "
                    "that the target's draws are finite and its kernel positive definite."
                )
            saver.offer(step + 1, result.replace)
            bar.update()
    return result.replace(history=jax.device_put(result.history))


_init = jax.jit(Matcher.init)


@jax.jit
def _reopen(matcher: Matcher, state: MatchState) -> MatchState:
    """Go on from the best prior with new patience, since the target may be a new one."""
    free, _, _, key = cast(_Best, state._best)
    return state.replace(
        _free=free, _best=_Best(free, matcher._validate(key, free), state.step, key)
    )


@partial(jax.jit, static_argnums=4)
def _scan(
    matcher: Matcher, key: Key, state: MatchState, fractions: Array, progress: bool
) -> MatchResult:
    def step(state: MatchState, xs: tuple[Array, Array]) -> tuple[MatchState, Array]:
        if progress:
            _progress.report(_LABEL, xs[0] + 1, len(fractions))
        # Keys 0 and 1 of this sequence are the ones that `init` splits off.
        return matcher.step(jax.random.fold_in(key, state.step + 2), state, xs[1])

    state, history = jax.lax.scan(step, state, (jnp.arange(len(fractions)), fractions))
    return MatchResult(matcher.tuned_prior(state), history, state)
