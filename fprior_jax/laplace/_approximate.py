"""`laplace_posterior`: check the arguments, find the mode if need be, and draw around it."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax import priors
from fprior_jax._core import checks
from fprior_jax._core.component import static
from fprior_jax._core.errors import DivergenceError, warn
from fprior_jax._core.memory import check_fits
from fprior_jax._core.numerics import blown_up
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import ArrayLike, Key, PyTree
from fprior_jax._data import tables
from fprior_jax._run.process import check_not_forked
from fprior_jax.estimation import optimise
from fprior_jax.laplace._draws import Plan, drawn
from fprior_jax.laplace._values_prior import ValuesPrior, values_prior
from fprior_jax.likelihoods import ClassLikelihood, Likelihood
from fprior_jax.networks import Linearised, Network, checked_network
from fprior_jax.posterior import Posterior
from fprior_jax.sampling import Problem, Solver
from fprior_jax.targets import GP, Target

_MIN_RANK, _MAX_RANK = 100, 2048
_WORK, _BASIS_SIZE = 2**35, 2**27  # multiplications and numbers that the default rank may take
_BATCH_SIZE, _NUM_STEPS, _LEARNING_RATE = 256, 3000, 0.05  # of the search for the mode


def laplace_posterior(
    key: Key,
    network: Network,
    prior: priors.Prior | GP | None,
    likelihood: Likelihood,
    x: ArrayLike,
    y: ArrayLike,
    *,
    init: PyTree | None = None,
    num_draws: int = 100,
    rank: int | None = None,
    points: Any = None,
    mask: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    censored: ArrayLike | None = None,
    y_std: ArrayLike | None = None,
) -> Posterior:
    """A Gaussian posterior around trained weights, for the network linearised at them.

    Its precision is the prior's plus `J' F J`, with the Jacobian J of the outputs and the
    likelihood's Fisher information F. Only products with J are formed. The likelihood's own
    parameters, such as the noise, are held at their mode: given `init`, or else with the weights
    integrated out.

    Args:
        key, network, likelihood, x, y, mask, sample_weight, exposure, censored, y_std: As for
            `sample_posterior`. To treat only some layers, freeze the others.
        prior: A prior over the weights, matched or not; one that is not Gaussian counts as a
            Gaussian of its size. Or a `targets.GP`, which is a prior on the network's values at
            `points`. Or None, for a Gaussian whose scale is chosen from the training rows.
        init: The trained parameter tree, on which the draws are centred, and from which frozen
            leaves are taken too. Without it, the mode is found first.
        num_draws: How many independent draws.
        rank: How many directions in weight space the data may narrow. The others keep their
            prior, so too low a rank errs on the wide side. Time and memory grow in proportion. By
            default it is all of them for up to 2,048 weights, and otherwise 100 or more.
        points: For a GP, an array or one of `fp.measurement`. By default 256 around the data.

    Returns:
        A `Posterior` of one chain, whose `network` is the linearised one. Apply that to its draws,
        and not the original, under which they fit badly.

    Warns:
        FitWarning: If the data would narrow more directions than `rank` holds.

    Example:
        ```python
        likelihood = fp.likelihoods.Gaussian(0.1)
        trained = fp.map_estimate(key, network, prior, likelihood, x, y).draw()
        posterior = fp.laplace_posterior(key, network, None, likelihood, x, y, init=trained)
        print(posterior.predict([0.0, 9.0]).epistemic_std())
        ```

    References:
        - MacKay (1992), *A Practical Bayesian Framework for Backpropagation Networks*.
        - Immer, Korzepa and Bauer (2021), *Improving Predictions of Bayesian Neural Nets via Local
          Linearization*.
        - Cinquin, Pförtner, Fortuin, Hennig and Bamler (2024), *FSP-Laplace*.
    """
    check_not_forked()
    key, mode_key, points_key = jax.random.split(checks.key(key), 3)
    mask = tables.mask(mask)
    network, chooses_scale = checked_network(network, x, mask), prior is None
    if init is not None:
        leaves = network.layout.flatten(init, "init")
        network = network.with_fixed({path: leaves[path] for path in network.fixed})
    if isinstance(prior, GP):
        has_labels = isinstance(likelihood, ClassLikelihood)
        count = network.num_outputs if has_labels else _num_targets(y)
        rows = tables.without_masked(tables.rows("x", x, mask), mask)
        prior = values_prior(points_key, network, prior, points, rows, count)
    elif isinstance(prior, Target):
        raise TypeError(
            f"prior is a {type(prior).__name__}, but of the targets only a GP can stand as a "
            "prior. Match a prior to it with fp.match_prior, and pass that."
        )
    elif points is not None:
        raise ValueError("points is for a GP, but prior is not one. Leave it out.")
    prior = priors.gaussian(network) if prior is None else prior
    by_row: dict[str, Any] = {"mask": mask, "sample_weight": sample_weight, "exposure": exposure}
    by_row |= {"censored": censored, "y_std": y_std}
    problem = Problem.of(network, prior, likelihood, x, y, **by_row)
    return _solve(key, mode_key, problem, init, num_draws, rank, chooses_scale)


@saved()
class Laplace(Solver):
    """The solver that draws as `laplace_posterior` does, around a mode that it finds first.

    Args:
        num_draws, rank: As for `laplace_posterior`.
    """

    _: dataclasses.KW_ONLY
    num_draws: int = static(default=100)
    rank: int | None = static(default=None)

    def solve(self, key: Key, problem: Problem) -> Posterior:
        key, mode_key, _ = jax.random.split(checks.key(key), 3)
        return _solve(key, mode_key, problem, None, self.num_draws, self.rank, False)


def _solve(
    key: Key,
    mode_key: Key,
    given: Problem,
    init: PyTree | None,
    num_draws: int,
    rank: int | None,
    chooses_scale: bool,
) -> Posterior:
    problem, network = given._prepared(_BATCH_SIZE), given.network
    num_draws = checks.count("num_draws", num_draws)
    plan = Plan(*_rank(problem, rank), num_draws, chooses_scale, is_trained=init is not None)
    size = (2 * plan.rank + num_draws) * network.layout.size
    check_fits("The directions and draws", size, "Lower rank or num_draws, or freeze some layers.")

    if init is None and chooses_scale:
        scale = drawn(key, problem, _mode(mode_key, problem), plan).scale
        problem = problem._with_prior(priors.gaussian(network, scale))
    position = _mode(mode_key, problem) if init is None else problem.start(key, init)
    found = drawn(key, problem, position, plan)

    if not traced(diverged := blown_up(found)):
        _check(bool(diverged), float(found.least_ratio), plan)
    draws = jax.tree.map(lambda leaf: leaf[None], found.draws)
    own = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (1, num_draws, *leaf.shape)), found.own)
    network = Linearised(problem.network, found.centre)
    posterior = Posterior(network, given.likelihood, draws, own, diverged[None], None, problem.flat)
    return given._named(posterior)


def _num_targets(y: ArrayLike) -> int:
    return 1 if np.ndim(y) == 1 else np.shape(y)[1]


def _rank(problem: Problem, given: int | None) -> tuple[int, bool]:
    """The rank, and whether that is enough for all that the data can say."""
    size, rows = problem.network.layout.size, len(problem.x)
    rows += len(problem.prior.whitener) if isinstance(problem.prior, ValuesPrior) else 0
    whole = min(size, rows * problem.network.num_outputs + 10)  # spare ones steady the QR
    affordable = min(_WORK // (rows * (size + 2 * problem._width)), int((_WORK / size) ** 0.5))
    default = min(int(np.clip(affordable, _MIN_RANK, _MAX_RANK)), max(_BASIS_SIZE // size, 10))
    default = size if size <= _MAX_RANK else default
    rank = min(whole, default if given is None else checks.count("rank", given))
    return rank, rank == whole


def _mode(key: Key, problem: Problem) -> PyTree:
    found = optimise(key, problem, 1, _NUM_STEPS, _LEARNING_RATE)
    own = jax.tree.map(lambda leaf: leaf[0, 0], found.likelihood_params)
    return problem.start(key, found.draw()) | {"likelihood": own}


def _check(diverged: bool, least_ratio: float, plan: Plan) -> None:
    if diverged:
        raise DivergenceError(
            "The curvature is not finite. Check that init holds trained weights with no NaN, and "
            "that x and y are on the scale on which they were trained."
        )
    if not plan.is_whole and least_ratio > 1:
        warn(
            f"rank is {plan.rank}, but the data would narrow more directions than that, so the "
            "posterior is wider than it should be. Raise rank, or freeze some layers.",
        )
