"""`last_layer_posterior`: infer the kernel if it is unknown, then draw the weights."""

import math
import warnings
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.memory import check_fits
from fprior_jax._core.precision import in_double, rounded
from fprior_jax._core.random import host_generator
from fprior_jax._core.tracing import inside_transformation
from fprior_jax._core.types import Array, ArrayLike, Key, PyTree
from fprior_jax._data import tables
from fprior_jax._run.process import check_not_forked
from fprior_jax.last_layer._evidence import draw_shocks
from fprior_jax.last_layer._exact import Drawn, draw_exactly, standard_draws
from fprior_jax.last_layer._pilot import Pilot, Rows, is_conjugate, pilot
from fprior_jax.last_layer._posterior import LastLayerPosterior
from fprior_jax.last_layer._whitened import draw_by_chains
from fprior_jax.likelihoods import Likelihood
from fprior_jax.likelihoods._base import check_likelihood, refuse
from fprior_jax.networks import Network
from fprior_jax.networks._basis import RESIDUAL, SHOCKS, WEIGHTS, basis_of
from fprior_jax.networks._kernel_units import KernelUnits
from fprior_jax.networks._network import check_network
from fprior_jax.posterior import FitWarning, divergence_message
from fprior_jax.samplers import SGHMC, Gradient, Sampler
from fprior_jax.samplers._base import as_sampler
from fprior_jax.samplers._stock import StockNUTS
from fprior_jax.sampling import SamplingState
from fprior_jax.sampling._chain import Chain
from fprior_jax.storage._checkpoint import Checkpoint
from fprior_jax.targets._hierarchical import by_path

DEFAULT_SAMPLER = StockNUTS(0.3)


class Solved(NamedTuple):
    posterior: LastLayerPosterior
    history: np.ndarray  # the root mean square of what the units miss at the data, as each is added
    missed: float  # the last one's square, over the noise's variance


def last_layer_posterior(
    key: Key,
    network: Network,
    likelihood: Likelihood,
    x: ArrayLike,
    y: ArrayLike,
    *,
    exposure: ArrayLike | None = None,
    sampler: Sampler | None = None,
    num_chains: int = 4,
    num_burnin: int = 150,
    num_draws: int = 100,
    thinning: int = 1,
    batch_size: int | None = None,
    progress: bool = False,
) -> LastLayerPosterior:
    """The posterior of a network from `networks.from_target`, under its prior of N(0, 1).

    Under `Gaussian` or `LogNormal` the draws are exact, and so are the predictions' moments. Under
    any other likelihood NUTS draws them, whitened by a Gaussian approximation. The unknown
    parameters of a `HierarchicalGP` are inferred too. This is host code, like `fit`; under `jit`
    or `vmap`, give the same network to `sample_posterior`.

    Args:
        key, likelihood, exposure, num_chains, num_draws, progress: As for `sample_posterior`.
        network: What `networks.from_target` returns.
        x, y: The data, in the target's units.
        sampler: One of `fp.samplers`, to use in place of NUTS or of exact draws.
        num_burnin, thinning, batch_size: The sampler's, if there is one.

    Returns:
        A `Posterior`, which also has `kernel_params`.

    References:
        - Wilson, Borovitskiy, Terenin, Mostowsky and Deisenroth (2020), *Efficiently Sampling
          Functions from Gaussian Process Posteriors*.
    """
    check_not_forked()
    check_network(network)
    check_likelihood(likelihood)
    if basis_of(network) is None:
        raise TypeError(
            "network must be what fp.networks.from_target returns. For any other, use "
            "sample_posterior."
        )
    if inside_transformation(checks.key(key), network, likelihood, x, y):
        raise TypeError(
            "last_layer_posterior is host code. Under jit or vmap, use sample_posterior."
        )
    options = {
        "sampler": sampler or (None if is_conjugate(likelihood) else DEFAULT_SAMPLER),
        "num_chains": checks.count("num_chains", num_chains),
        "num_burnin": num_burnin,
        "num_draws": checks.count("num_draws", num_draws),
        "thinning": thinning,
        "batch_size": batch_size,
        "mesh": None,
    }
    parts = key, network, likelihood, x, y, exposure, None
    posterior = solve(*parts, options, sampler, Checkpoint(None, 0), progress).posterior
    if count := posterior._num_divergent():
        warnings.warn(divergence_message(count), FitWarning, stacklevel=2)
    return posterior._named(x, y)


def solve(
    key: Key,
    network: Network,
    likelihood: Likelihood,
    x: ArrayLike,
    y: ArrayLike,
    exposure: ArrayLike | None,
    weights: np.ndarray | None,
    options: dict[str, Any],
    resumes_with: Any,
    saver: Checkpoint,
    progress: bool,
) -> Solved:
    """With no sampler among `options`, the draws are exact.

    The posterior's `state` suits `resumes_with`, or if that is None `sample_posterior`'s default.
    """
    shape, (table, flat) = (options["num_chains"], options["num_draws"]), tables.targets(y)
    rows = checked_rows(
        network._inputs(x), likelihood, network.num_outputs, table, exposure, weights
    )
    check_fits("The draws", 4 * math.prod(shape) * network._layout.size, "Lower num_draws.")
    basis: Any = in_double(basis_of(network)).replace(rotation=None)
    first = pilot(basis, likelihood, rows) if isinstance(basis, KernelUnits) else Pilot(math.inf)
    random, shocks = host_generator(key), None
    if basis.sizes[2] and first.evidence is not None and first.mode is not None:
        basis = basis.replace(typical=rounded(first.mode[: basis.sizes[2]]).astype(float))
        shocks = draw_shocks(key, first.evidence, first.mode)[:, : basis.sizes[2]]
        shocks = rounded(shocks).astype(float)

    if options["sampler"] is None:
        parts = basis, likelihood, rows, first.noise_variance, shocks
        drawn = draw_exactly(random, *parts, math.prod(shape))
    else:
        drawn = draw_by_chains(key, basis, likelihood, rows, options, saver, progress)

    draws, num_kernels = {WEIGHTS: drawn.weights}, 1 if drawn.shocks is None else len(drawn.shocks)
    size = len(drawn.weights), basis.sizes[1], network.num_outputs
    draws[RESIDUAL] = standard_draws(random, num_kernels, size)
    if drawn.shocks is not None:
        draws[SHOCKS] = np.repeat(drawn.shocks, size[0] // num_kernels, axis=0)
    draws, params, named = jax.tree.map(
        lambda leaf: rounded(leaf).reshape(*shape, *leaf.shape[1:]),
        (draws, drawn.likelihood_params, _kernel_params(basis, shocks, size[0])),
    )
    network = network.replace(_stage=rounded(basis.replace(rotation=drawn.rotation)))
    state = _state(key, as_sampler(resumes_with or SGHMC()), draws, params, drawn, len(rows.x))
    posterior = LastLayerPosterior(
        network,
        likelihood,
        jax.device_put(draws),
        jax.device_put(params),
        jax.device_put(np.zeros(shape[0], bool)),
        state,
        flat,
        sample_stats=drawn.sample_stats,
        kernel_params=named,
        exact=options["sampler"] is None,
        _num_kernels=num_kernels,
        _law=rounded(drawn.law),
    )
    remaining = np.cumsum(drawn.carried[::-1])[::-1][1:]
    # On noiseless data an inferred noise falls to the size of the units' rounding errors.
    noise_variance = max(first.noise_variance, 1e-8 * drawn.carried.sum())
    return Solved(posterior, np.sqrt(remaining), float(remaining[-1] / noise_variance))


def checked_rows(
    x: Array,
    likelihood: Likelihood,
    num_outputs: int,
    y: Array,
    exposure: ArrayLike | None,
    weights: np.ndarray | None,
) -> Rows:
    """x is relative to the basis's origin already, and y is a table."""
    tables.same_length("x", x, "y", y)
    likelihood._check(num_outputs, y)
    needs = "a network shaped by its target needs every target"
    refuse(y, y != y, needs, "Fit each target alone, or pass hidden= to match a network.")
    offset = likelihood._offset(exposure, x)
    offset = np.zeros((len(x), 1)) if offset is None else np.asarray(offset)
    return Rows(
        np.asarray(x, float).reshape(len(x), -1),
        np.asarray(y, float),
        offset,
        np.ones(len(x)) if weights is None else weights,
    )


def _kernel_params(basis: Any, shocks: np.ndarray | None, total: int) -> dict[str, np.ndarray]:
    if shocks is None:
        return {}
    logs = basis.spreads * shocks[np.arange(total) * len(shocks) // total]
    named, start = {}, 0
    for name, median in by_path(basis.kernel).items():
        factors = np.exp(logs[:, start : (start := start + median.size)])
        named[name] = median * factors.reshape(total, *median.shape)
    return named


def _state(
    key: Key, sampler: Sampler, draws: PyTree, params: PyTree, drawn: Drawn, num_rows: int
) -> SamplingState:
    """Chains at the last draws, adapted to the posterior, from which `sample_posterior` goes on."""
    positions = jax.tree.map(lambda leaf: leaf[:, -1], {"network": draws, "likelihood": params})
    precisions = jax.tree.map(lambda leaf: np.full(leaf.shape[1:], num_rows), positions)
    precisions["network"] |= {
        WEIGHTS: drawn.precisions,
        RESIDUAL: np.ones(draws[RESIDUAL].shape[2:]),
    }
    precisions = rounded(jax.tree.map(lambda leaf: leaf.astype(float), precisions))
    return SamplingState(np.zeros((), np.int32), _chains(key, sampler, positions, precisions))


@jax.jit
def _chains(key: Key, sampler: Sampler, positions: PyTree, precisions: PyTree) -> Chain:
    def one(position: PyTree) -> Any:
        state = sampler._adapted_to(sampler.init(key, position), precisions)
        return sampler.tune(key, state, Gradient(lambda _: jnp.zeros(())), 0)

    indices = jnp.arange(len(positions["network"][WEIGHTS]), dtype=jnp.int32)
    return Chain(indices, jax.vmap(one)(positions), None)
