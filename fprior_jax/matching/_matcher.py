"""Matching as a pure `init` and `step`."""

import dataclasses
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fprior_jax import measurement
from fprior_jax._core import checks
from fprior_jax._core.component import Component, assembled, static
from fprior_jax._core.errors import warn
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import fresh_views, traced
from fprior_jax._core.trees import adopt
from fprior_jax._core.types import Array, ArrayLike, Key, PyTree, Scalar
from fprior_jax._data import tables
from fprior_jax.distances import Distance, Wasserstein, energy
from fprior_jax.kernels import Periodic
from fprior_jax.matching._fidelity import NUM_COMPARED, Fidelity, clearly_further
from fprior_jax.matching.framing import StandardPoints, frame_for, limits_for, standard_target
from fprior_jax.networks import FREQUENCY, Framed, Network, checked_network
from fprior_jax.networks.basis import Basis
from fprior_jax.priors import Prior, as_given, prior_for, sample_functions, uncorrected
from fprior_jax.targets import KEY_IGNORED, Target, ignores_key

_ANY_KEY = jax.ShapeDtypeStruct((2,), np.uint32)

saved()(optax.ScaleByAdamState)
saved()(optax.EmptyState)


@saved(free="state")
class _Best(NamedTuple):
    """Early stopping's record: the nearest prior so far, judged on the draws of one key."""

    free: PyTree
    distance: Array
    step: Array
    key: Key


@saved(_free="state", _optimizer="state", _distance="state")
class MatchState(Component):
    """Everything that matching carries from step to step. `step` counts them."""

    step: Array
    _free: PyTree
    _optimizer: PyTree
    _distance: PyTree
    _best: _Best | None

    @property
    def _chosen(self) -> PyTree:
        return self._best.free if self._best else self._free


def checked_parts(
    network: Network, target: Any, points: Any, num_outputs: int | None
) -> tuple[Network, Any, Any, int]:
    """The same parts, each made to fit the others."""
    checked_network(network)
    target = adopt("target", target, "sample")
    if isinstance(points, measurement.Cube):
        points = points.widened(network.input_shape or (1,))
    elif hasattr(points, "shape"):
        points = measurement.fixed(points)
    points = adopt("points", points, "sample")
    if network.input_shape is None:
        x = jax.eval_shape(lambda: tables.rows("points", points.sample(jax.random.key(0))))
        network = network._for(x.shape[1:])
    available = network.num_outputs
    num_outputs = available if num_outputs is None else num_outputs
    if checks.count("num_outputs", num_outputs) > available:
        raise ValueError(f"num_outputs is {num_outputs}, but the network has only {available}.")
    return network, target, points, num_outputs


class Matcher(Component):
    """The pure `init` and `step` that `match_prior` scans over. Its arguments are the same.

    `tuned_prior` gives a state's prior, with the frame that keeps the target's mean and units.
    """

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
    frame: bool = static(default=True)
    _in_float64: bool | None = static(default=None)

    def __post_init__(self) -> None:
        network, prior = uncorrected(self.network, self.prior)
        prior = prior_for(network, prior)
        prior._layout.check_fits()
        checks.instance("distance", self.distance, Distance, "fp.distances.Wasserstein()")
        checks.count("num_samples", self.num_samples, 2)
        network, target, points, num_outputs = checked_parts(
            network, self.target, self.points, self.num_outputs
        )
        network = prior.framed(network) if isinstance(prior._frame, Basis) else network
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
            learning_rate=checks.positive("learning_rate", self.learning_rate),
        )
        if self.frame and not (network.find(Framed) or network.find(Basis)):
            self._set(prior=prior.replace(_frame=None))
            self._set(prior=prior.replace(_frame=self._needed_frame(target)))
        # Not every device has float64, so a frame that is traced asks for it only under an offset.
        origin = 0 if self._frame is None or traced(self._frame.origin) else self._frame.origin
        self._set(_in_float64=not traced(self._frame) or bool(np.any(origin)))

    def _needed_frame(self, target: Any) -> Framed | None:
        jax.eval_shape(self._sample_points, _ANY_KEY)  # a mistake shows before anything compiles
        with jax.ensure_compile_time_eval():
            x = measurement.typical(self.points).reshape(-1, *self.network.input_shape)
            if ignores_key(target, x):
                warn(KEY_IGNORED, RuntimeWarning)
                return None
            count, limits = cast(int, self.num_outputs), limits_for(self.prior)
            return frame_for(target, x, count, limits, codes=self.network._codes(x))

    def init(self, key: Key) -> MatchState:
        """The state before the first step."""
        distance_key, best_key = jax.random.split(key)
        x = jax.eval_shape(self._sample_points, key)
        jax.eval_shape(lambda x: self._aim.sample(key, x, 2, self.num_outputs), x)  # fail early
        free, step, best = self._first_free(), jnp.zeros((), jnp.int32), None
        if getattr(self.distance, "patience", None):
            best = _Best(free, self._validate(best_key, free), step, best_key)
        distance = self.distance.init(distance_key, self._aim, x.shape[0] * self.num_outputs)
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
        return as_given(self.prior._tuned(state._chosen))

    def nearer(
        self, key: Key, state: MatchState, first: MatchState | None = None
    ) -> tuple[MatchState, Fidelity | None]:
        """`state`, unless its mean and covariance are clearly further off than those of `first`.

        Then it has the prior of `first`, which by default is the starting one. The result's
        `Fidelity` comes with it, by 1,024 draws on fresh points; under `jit` that is None.
        """
        state, draws = _nearer(fresh_views(self), key, state, first)
        if traced(draws):
            return state, None
        return state, Fidelity.of(*(np.asarray(part, float) for part in draws))

    def _first_free(self) -> PyTree:
        tunable = self._first_prior()._tunable()
        return jax.tree.map(lambda value: jnp.asarray(value, float) + jnp.zeros(()), tunable)

    def _first_prior(self) -> Prior:
        """A learned activation starts at the target's period, which descent alone would miss."""
        fixed, kernel = self.prior._fixed, getattr(self.target, "kernel", None)
        parts = jax.tree.leaves(kernel, lambda part: isinstance(part, Periodic))
        periods = [part.period for part in parts if isinstance(part, Periodic)]
        if not periods or FREQUENCY not in fixed:
            return self.prior
        period = periods[0] if self._frame is None else periods[0] / self._frame.x_scale
        frequency = jnp.where(fixed[FREQUENCY] == 0, 2 * np.pi / period, fixed[FREQUENCY])
        return self.prior.replace(_fixed=fixed | {FREQUENCY: frequency})

    def _descend(self, key: Key, state: MatchState, fraction: Array) -> tuple[MatchState, Array]:
        points_key, target_key, train_key, critic_key, prior_key = jax.random.split(key, 5)
        x, n = self._sample_points(points_key), self.num_samples
        # Both batches of target draws come from one call, which factorises a covariance once.
        wanted = self._aim.sample(target_key, x, n * (1 + self.distance.learns), self.num_outputs)
        critic = state._distance
        if self.distance.learns:
            draws = self._draws(train_key, state._free, x)
            critic = self.distance.train(critic_key, critic, draws, wanted[n:])

        takes_key = checks.accepts(self.distance.loss, "key")
        options = {"key": jax.random.fold_in(critic_key, 2**31 - 1)} if takes_key else {}

        def loss(free: PyTree) -> tuple[Array, Array]:
            draws = self._draws(prior_key, free, x)
            return self.distance.loss(critic, draws, wanted[:n], self._aim, x, **options)

        gradient, reported = jax.grad(loss, has_aux=True)(state._free)
        updates, optimizer = self._optimizer(fraction).update(
            gradient, state._optimizer, state._free
        )
        free = optax.apply_updates(state._free, updates)
        return MatchState(state.step + 1, free, optimizer, critic, state._best), reported

    def _optimizer(self, fraction: Scalar) -> optax.GradientTransformation:
        # Little momentum and a long, slow finish: the critic lags, and the two would oscillate.
        rate = self.learning_rate * (1 - fraction) ** 2
        return self.optimizer or optax.adam(rate, b1=0.5, b2=0.99)

    def _sample_points(self, key: Key) -> Array:
        points = self.points if self._frame is None else StandardPoints(self.points, self._frame)
        return self._inner._inputs(points.sample(key), name="points")

    @property
    def _frame(self) -> Framed | None:
        """If there is one, points and functions are compared in the standard units inside it."""
        if isinstance(self.prior._frame, Framed):
            return self.prior._frame if self.network.find(Framed) in (None, self.network) else None
        return None

    @property
    def _inner(self) -> Network:
        return self.network.network if isinstance(self.network, Framed) else self.network

    @property
    def _aim(self) -> Any:
        if self._frame is None:
            return self.target
        return standard_target(self.target, self._frame, bool(self._in_float64))

    def _draws(self, key: Key, free: PyTree, x: Array) -> Array:
        prior = self.prior._tuned(free).replace(_frame=None)
        draws = sample_functions(key, self._inner, prior, x, self.num_samples)
        return draws[..., : self.num_outputs]

    def _both_draws(self, key: Key, free: PyTree) -> tuple[Array, Array]:
        """The network's functions and the target's, on one new set of points."""
        points_key, target_key, prior_key = jax.random.split(key, 3)
        x = self._sample_points(points_key)
        wanted = self._aim.sample(target_key, x, self.num_samples, self.num_outputs)
        return self._draws(prior_key, free, x), wanted

    def _validate(self, key: Key, free: PyTree) -> Array:
        return energy(*self._both_draws(key, free))


@jit_if_large
def _nearer(
    matcher: Matcher, key: Key, state: MatchState, first: MatchState | None
) -> tuple[MatchState, tuple[Array, Array]]:
    """With draws (draws, values) of its prior and of the target."""
    many = assembled(type(matcher), vars(matcher) | {"num_samples": NUM_COMPARED})
    points_key, target_key, prior_key = jax.random.split(jax.random.fold_in(key, 2**31 - 1), 3)
    x, began = many._sample_points(points_key), first._chosen if first else many._first_free()
    wanted = many._aim.sample(target_key, x, NUM_COMPARED, many.num_outputs)
    both = jax.tree.map(lambda *leaves: jnp.stack(leaves), state._chosen, began)
    draws = jax.lax.map(lambda free: many._draws(prior_key, free, x), both)
    draws, wanted = draws.reshape(2, NUM_COMPARED, -1), wanted.reshape(NUM_COMPARED, -1)
    is_worse = clearly_further(draws[0], draws[1], wanted)

    def kept(free: PyTree) -> PyTree:
        return jax.tree.map(partial(jnp.where, is_worse), began, free)

    best = state._best and state._best._replace(free=kept(state._best.free))
    state = state.replace(_free=kept(state._free), _best=best)
    return state, (jnp.where(is_worse, draws[1], draws[0]), wanted)
