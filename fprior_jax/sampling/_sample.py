"""`sample_posterior`: chains of a fixed length, in one call."""

from typing import Any, Literal

from jax.sharding import Mesh

from fprior_jax._core import checks
from fprior_jax._core.errors import warn
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import ArrayLike, Key, PathLike, PyTree
from fprior_jax.likelihoods import Likelihood
from fprior_jax.networks import Network
from fprior_jax.posterior import Posterior, divergence_message
from fprior_jax.priors import Prior
from fprior_jax.samplers import SGHMC, Sampler
from fprior_jax.sampling._batches import enough_rows
from fprior_jax.sampling._chains import Chains, digests
from fprior_jax.sampling._plan import SamplingState
from fprior_jax.sampling._problem import Problem
from fprior_jax.storage.checkpoint import Checkpoint

_LEAST_BATCH, _STEPS_IN_A_PASS = 32, 200


def sample_posterior(
    key: Key,
    network: Network,
    prior: Prior,
    likelihood: Likelihood,
    x: ArrayLike,
    y: ArrayLike,
    *,
    sampler: Sampler | None = None,
    num_chains: int | None = None,
    num_burnin: int | None = None,
    num_draws: int = 30,
    thinning: int = 200,
    batch_size: int | Literal["auto"] | None = "auto",
    shuffle: bool = False,
    mask: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    censored: ArrayLike | None = None,
    y_std: ArrayLike | None = None,
    init: PyTree | None = None,
    state: SamplingState | None = None,
    mesh: Mesh | None = None,
    checkpoint: PathLike | None = None,
    checkpoint_seconds: float = 10.0,
    progress: bool = False,
) -> Posterior:
    """Draw the network's parameters from their posterior.

    Each chain takes `num_burnin + num_draws * thinning` steps. On a CPU the chains run on all
    the cores; on an accelerator, or under a caller's `jit` or `vmap`, they run as one batch.

    Args:
        key: A random key.
        network: The network.
        prior: A prior over its parameters, such as `match_prior(...).prior`.
        likelihood: One of `fp.likelihoods`.
        x: Inputs, (rows, inputs). They are used as given, so standardise them first.
        y: Targets, (rows,) or (rows, outputs); likewise. Some of several may be NaN.
        sampler: One of `fp.samplers`; `SGHMC()` by default.
        num_chains: Independent chains: 4, or as many as `state` has.
        num_burnin: Steps to discard, during which the sampler adapts. By default 5000 on
            minibatches, 2000 on all the rows, and 0 with `state`.
        num_draws: Draws kept from each chain. No other step is stored.
        thinning: Steps from one draw to the next.
        batch_size: Rows for each gradient. None, or at least all the rows, uses each row once.
            "auto" is from 32 for a large network to 1,024 for a small one, and at least a 200th of
            the rows: an independent draw takes about one pass. Heavy weights raise it to 2,048.
        shuffle: Go through the rows in a new order at each pass, in place of drawing them with
            replacement. The noise of one pass then cancels, but what is left of it gets no
            friction, and widens the posterior. It does not apply to weighted rows.
        mask: Booleans (rows,). Rows marked False are left out, whatever they hold.
        sample_weight: How many times each row counts. Minibatches draw rows in proportion.
        exposure: For counts, a number or one for each row, which multiplies the rate.
        censored: For each row, True or 1 if the truth is at least y, as for a life that has not
            ended; -1 if it is at most y, as under a limit of detection; and otherwise 0.
        y_std: Known error bars: a standard deviation, or one for each row, which adds in squares
            to the likelihood's noise.
        init: One parameter tree at which all chains start, in place of random ones.
        state: Continue from an earlier posterior's `state`, on the same data or on new.
        mesh: Devices, on one host or on several. An axis named "rows" shares out the rows, and
            each minibatch with them; the other axes share out the chains. Every host passes the
            same key and all the data, and gets all the draws.
        checkpoint: A file in which to keep progress. After Ctrl-C or a kill, the same call
            carries on from it, to the result of an unbroken run. Any other call is refused.
            Of several hosts, only the first reads and writes it.
        checkpoint_seconds: The time between two saves.
        progress: Show a progress bar.

    Returns:
        A `Posterior`, whose leaves are (chains, draws, ...).

    Warns:
        FitWarning: If HMC or NUTS made divergent transitions.

    Raises:
        DivergenceError: If a chain blows up. Under `jit`, check `posterior.diverged` instead.

    Example:
        ```python
        posterior = fp.sample_posterior(key, network, prior, fp.likelihoods.Gaussian(), x, y)
        low, high = posterior.predict(x).interval(0.9)
        ```

    References:
        - Chen, Fox and Guestrin (2014), *Stochastic Gradient Hamiltonian Monte Carlo*.
        - Springenberg, Klein, Falkner and Hutter (2016), *Bayesian Optimization with Robust
          Bayesian Neural Networks*.
    """
    by_row: dict[str, Any] = {"mask": mask, "sample_weight": sample_weight, "exposure": exposure}
    by_row |= {"censored": censored, "y_std": y_std}
    saver = Checkpoint(checkpoint, checkpoint_seconds, lambda: arguments())
    options: dict[str, Any] = {
        "sampler": SGHMC() if sampler is None else sampler,
        "num_chains": num_chains,
        "num_burnin": 0 if num_burnin is None and state is not None else num_burnin,
        "num_draws": num_draws,
        "thinning": thinning,
        "batch_size": batch_size,
        "init": init,
    }

    def arguments() -> dict[str, Any]:
        plan = chains._plan(key, problem, state, mesh)
        parts = {"key": key, "network": network, "prior": prior, "likelihood": likelihood}
        parts |= {"num_chains": plan.num_chains, "state": plan.state, "shuffle": shuffle or None}
        return options | parts | digests(problem)

    with saver.shared(mesh):
        problem = Problem.of(network, prior, likelihood, x, y, **by_row)
        options = _with_defaults(saver.sampled_as(options), problem)
        chains = Chains(**options, shuffle=bool(shuffle), warm_burnin=options["num_burnin"])
        posterior = chains.solve(
            key, problem, state=state, checkpoint=saver, mesh=mesh, progress=progress
        )
    if not traced(posterior.diverged) and (count := posterior._num_divergent()):
        warn(divergence_message(count))
    return posterior


def _with_defaults(options: dict[str, Any], problem: Problem) -> dict[str, Any]:
    size = options["batch_size"]
    if isinstance(size, str):
        checks.one_of("batch_size", size, ["auto"])
        enough = enough_rows(problem.network, len(problem.x), problem.weights, _STEPS_IN_A_PASS)
        size = max(_LEAST_BATCH, enough)
    is_batched = size is not None and checks.count("batch_size", size) < len(problem.x)
    is_batched &= not getattr(options["sampler"], "exact", False)
    burnin = (
        (5000 if is_batched else 2000) if options["num_burnin"] is None else options["num_burnin"]
    )
    return options | {"batch_size": size, "num_burnin": burnin}
