"""`match_prior`: a scan over the matcher's steps, or the same steps under the driver."""

from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fprior_jax import measurement
from fprior_jax._core import checks
from fprior_jax._core.component import Component
from fprior_jax._core.errors import warn
from fprior_jax._core.numerics import blown_up
from fprior_jax._core.precision import rounded
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import float_type, fresh_views, inside_transformation
from fprior_jax._core.trees import same_tree
from fprior_jax._core.types import Array, ArrayLike, Key, PathLike, PyTree
from fprior_jax._run.driver import drive
from fprior_jax._run.hosts import Hosts
from fprior_jax._run.process import check_not_forked
from fprior_jax._run.progress import report_progress
from fprior_jax.distances import Distance, Wasserstein
from fprior_jax.matching._matcher import Matcher, MatchState, _Best
from fprior_jax.networks import Network
from fprior_jax.priors import Prior, as_given, prior_for
from fprior_jax.storage.checkpoint import Checkpoint
from fprior_jax.targets import Target, is_vague

_LABEL = "matching"
_DEEP = 6  # layers of weights from which a prior can lose its input


@saved(prior="part")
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
    frame: bool = True,
    check: bool = True,
    state: MatchState | None = None,
    checkpoint: PathLike | None = None,
    checkpoint_seconds: float = 10.0,
    progress: bool = False,
) -> MatchResult:
    """Tune `prior` until the network's random functions match `target` (the paper's algorithm 1).

    If the target has a mean or known values, or if it or the points are too far from unit size for
    `prior` to get there, the tuned prior carries a frame that supplies them; see `prior.framed`.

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
        frame: False sets up no frame, and leaves the mean and the units to `network` and `prior`.
        check: Whether to compare the result with the target on fresh points. If it is clearly
            further from the target's mean and covariance than at the start, the start is kept,
            though `history` is still that of the steps.
        state: Continue from an earlier result's `state`.
        checkpoint: A file in which to keep progress. After Ctrl-C or a kill, the same call
            carries on from it, to the result of an unbroken run. Any other call is refused.
        checkpoint_seconds: The time between two saves.
        progress: Show a progress bar.

    Returns:
        A `MatchResult`, with the tuned `prior`, the distance's `history` and the `state`.

    Warns:
        FitWarning: If the result misses a target other than `vague_gp`; see `correct_prior`.
        RuntimeWarning: If a deep network's functions end up ignoring their input.

    Raises:
        FloatingPointError: If the distance or the prior stops being finite.

    Example:
        ```python
        target, points = fp.targets.GP(fp.kernels.RBF(0.5)), fp.measurement.around_data(x)
        network = fp.networks.mlp(1, (100,), activation="sin")
        matched = fp.match_prior(key, network, fp.priors.gaussian(network), target, points)
        draws = fp.sample_functions(key, network, matched.prior, x, 100)
        ```

    References:
        - Tran, Milios, Rossi and Filippone, *Functional Priors for Bayesian Neural Networks through
          Wasserstein Distance Minimization to Gaussian Processes*.
    """
    check_not_forked()
    saver = Checkpoint(checkpoint, checkpoint_seconds)
    aim: dict[str, Any] = {"target": target, "frame": frame} | saver.matched_as(target, prior)
    matcher = Matcher(
        network,
        prior,
        points=points,
        distance=Wasserstein() if distance is None else distance,
        num_samples=num_samples,
        num_outputs=num_outputs,
        learning_rate=learning_rate,
        optimizer=optimizer,
        **aim,
    )
    key, num_steps = checks.key(key), checks.count("num_steps", num_steps)
    if inside_transformation(matcher, key, state):
        saver.refuse("under jit or vmap")
    if state is not None:
        state = same_tree("state", state, jax.eval_shape(_init, fresh_views(matcher), key))
    parts = {"network": network, "prior": prior, "target": target, "points": points}
    names = "distance", "num_samples", "num_outputs", "learning_rate", "optimizer"
    options = {name: getattr(matcher, name) for name in names}
    options["frame"] = None if frame else False
    saver.open(lambda: parts | options | {"key": key, "num_steps": num_steps, "state": state})
    if saver.path is not None and (used := matcher._frame) is not None:
        x = measurement.typical(matcher.points).reshape(-1, *matcher.network.input_shape)
        saver.note_computed(lambda: used._mean(rounded(x[:8] - used.origin)))
    result = _run(matcher, key, num_steps, state, saver, progress)
    if not check:
        return result
    state, fidelity = matcher.nearer(key, result.state, state)
    if fidelity is not None and fidelity.misses and not is_vague(target):
        warn(fidelity.complaint())
    return result.replace(prior=matcher.tuned_prior(state), state=state)


def _run(
    matcher: Matcher,
    key: Key,
    num_steps: int,
    state: MatchState | None,
    saver: Checkpoint,
    progress: bool,
) -> MatchResult:
    network, matcher = matcher.network, fresh_views(matcher)
    if state is None:
        first = _init(matcher, key)
    else:
        first = state if state._best is None else _reopen(matcher, state)
    fractions = np.arange(num_steps) / num_steps
    if inside_transformation(matcher, key, first):
        return _scan(matcher, key, first, fractions, progress)
    loop = _Loop(jax.device_put(matcher), key, fractions)
    result = drive(loop, loop.first(first, saver), saver.done, saver, progress=progress)
    if sum(leaf.role == "weight" for leaf in network.layout.leaves) >= _DEEP:
        _warn_if_flat(*jax.jit(Matcher._both_draws)(matcher, key, result.state._free))
    prior = as_given(prior_for(network, result.prior))  # which shares the network's frozen leaves
    return MatchResult(prior, jax.device_put(result.history), result.state)


class _Loop:
    """Matching as the driver sees it. Its carry is the result so far."""

    label, hosts = _LABEL, Hosts()

    def __init__(self, matcher: Matcher, key: Key, fractions: np.ndarray) -> None:
        self.matcher, self.key, self.fractions = matcher, key, fractions
        self.num_steps = len(fractions)

    def furthest(self, start: int) -> int:
        return start + 1  # one length of scan, and so one compilation

    def advance(self, carry: MatchResult, start: int, stop: int) -> MatchResult:
        result = _scan(self.matcher, self.key, carry.state, self.fractions[start:stop], False)
        if blown_up(result.history, result.prior, result.state._free):
            raise FloatingPointError(
                f"Matching diverged by step {stop}. Lower learning_rate, and check "
                "that the target's draws are finite and its kernel positive definite."
            )
        return result.replace(history=np.concatenate([carry.history, result.history]))

    def snapshot(self, carry: MatchResult, done: int) -> MatchResult:
        return carry

    def first(self, state: MatchState, saver: Checkpoint) -> MatchResult:
        """No steps yet, or as many as the checkpoint has."""
        fresh = MatchResult(as_given(self.matcher.prior), np.zeros(0, float_type()), state)

        def probe() -> PyTree:  # two steps, as Adam's first has one size whatever the gradient
            second = self.advance(self.advance(fresh, 0, 1), 0, 1)
            return second.history[1:], second.state._free

        saver.check_code(probe)
        if not saver.is_resumed:
            return fresh
        if saver.done > self.num_steps:
            saver.reject()
        like = fresh.replace(history=np.zeros(saver.done))
        return same_tree("checkpoint", saver.progress(lambda: (like, probe())), like)


def _warn_if_flat(draws: Array, wanted: Array) -> None:
    ours, theirs = (np.std(np.asarray(f), axis=1).mean() for f in (draws, wanted))
    if ours < 0.05 * theirs:
        warn(
            f"The matched network's functions are flat: they vary {ours / theirs:.1%} as much as "
            "the target's. So many layers lose the input, and matching then has no gradient to "
            "follow. Start from a prior with scales near 1.5 for weights and 0.2 for biases.",
            RuntimeWarning,
        )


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
            report_progress(_LABEL, xs[0] + 1, len(fractions))
        # Keys 0 and 1 of this sequence are the ones that `init` splits off.
        return matcher.step(jax.random.fold_in(key, state.step + 2), state, xs[1])

    state, history = jax.lax.scan(step, state, (jnp.arange(len(fractions)), fractions))
    return MatchResult(matcher.tuned_prior(state), history, state)
