"""A network, a prior, a likelihood and data, checked together: the density to sample."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import Component, static
from fprior_jax._core.memory import check_fits, fits
from fprior_jax._core.numerics import in_pieces
from fprior_jax._core.random import permuted
from fprior_jax._core.tracing import float_type
from fprior_jax._core.types import Array, ArrayLike, Key, PyTree
from fprior_jax._data import tables
from fprior_jax._run.process import num_cores
from fprior_jax.likelihoods import Likelihood
from fprior_jax.likelihoods._base import Params, check_likelihood
from fprior_jax.networks import Network
from fprior_jax.networks._basis import basis_of
from fprior_jax.networks._frozen import width_of
from fprior_jax.networks._network import network_for
from fprior_jax.priors._base import Prior, prior_for

_STATE_COPIES = 4  # of the parameters: position, velocity, step size and gradient statistics
_HOST_OVERHEAD = 1000  # what Python's own objects take for each chain, counted in floats


class Problem(Component):
    """Its positions are `{"network": sampled leaves in units, "likelihood": own parameters}`."""

    network: Network
    prior: Prior
    likelihood: Likelihood
    x: Array
    y: Array
    mask: Array | None
    kept: Array | None  # row numbers, with those that the mask keeps first
    num_rows: Array
    batch_size: int | None = static()  # None for every row at once
    flat: bool = static()
    offset: Array | None = None  # added to the outputs, (rows, 1) or (rows, outputs)
    features: PyTree = (
        None  # what the network's stage and its frozen layers make of x, if it has any
    )
    weights: Array | None = None  # how many times each row counts; 0 outside the mask
    shuffle: bool = static(default=False)

    @classmethod
    def checked(
        cls,
        network: Network,
        prior: Any,
        likelihood: Likelihood,
        x: ArrayLike,
        y: ArrayLike,
        mask: ArrayLike | None,
        batch_size: int | None,
        exposure: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> "Problem":
        mask = tables.mask(mask)
        weights = None if sample_weight is None else tables.weights(sample_weight, len(x), mask)
        mask = mask if weights is None else weights > 0
        network = network_for(network, x, mask)
        prior = prior_for(network, prior)
        network = prior.framed(network)
        x, (y, flat) = network._inputs(x, mask), tables.targets(y, mask, gaps=True)
        tables.same_length("x", x, "y", y)
        x, y = tables.without_masked(x, mask), tables.without_masked(y, mask)
        check_likelihood(likelihood)
        likelihood._check(network.num_outputs, y)
        if batch_size is not None and checks.count("batch_size", batch_size) >= len(x):
            batch_size = None
        kept = None
        num_rows: Array = np.array(len(x), np.int32)
        if mask is not None:
            kept, num_rows = (~mask).argsort(stable=True), mask.sum(dtype=np.int32)
        y = tables.working("y", y)
        network = network.replace(_fixed=prior._fixed)
        problem = cls(network, prior, likelihood, x, y, mask, kept, num_rows, batch_size, flat)
        features = _precomputed(network, x)
        offset = likelihood._offset(exposure, x, mask)
        weights = None if weights is None else weights.astype(float_type())
        return problem.replace(offset=offset, features=features, weights=weights)

    def with_prior(self, prior: Any) -> "Problem":
        prior = prior_for(self.network, prior)
        return self.replace(network=self.network.replace(_fixed=prior._fixed), prior=prior)

    @property
    def width(self) -> int:
        """The numbers computed for each row at each step."""
        return width_of(self.features, self.network._width)

    def check_memory(self, num_chains: int, numbers_kept: int, remedy: str) -> None:
        """That so many chains fit, if each keeps so many numbers beside its sampler's state."""
        activations = (self.batch_size or len(self.x)) * self.width // 4
        each = numbers_kept + _STATE_COPIES * self.network._layout.size + _HOST_OVERHEAD
        size = num_chains * each + min(num_chains, num_cores()) * activations
        check_fits(f"Running {num_chains:,} copies of the network", size, remedy)

    def start(self, key: Key, params: PyTree | None = None) -> PyTree:
        units = self.prior._start(key) if params is None else self.prior._layout.to_units(params)
        return {"network": units, "likelihood": self.likelihood.init(self.y.shape[1])}

    def params(self, position: PyTree) -> PyTree:
        return self.prior._layout.from_units(position["network"], self.prior._fixed)

    def draw(self, position: PyTree) -> tuple[PyTree, PyTree]:
        """What a posterior keeps: the sampled leaves, and the likelihood's own parameters."""
        return self.prior._layout.rescaled(position["network"]), position["likelihood"]

    def draw_batches(self, key: Key, num_batches: int) -> Array | None:
        """Row numbers, (batches, batch size), drawn with replacement, by any weights."""
        if self.batch_size is None:
            return None
        shape = num_batches, self.batch_size
        if self.weights is not None:
            return jax.random.choice(key, len(self.x), shape, p=self.weights).astype(jnp.int32)
        return self._among_kept(jax.random.randint(key, shape, 0, self.num_rows, jnp.int32))

    def shuffled_batches(self, key: Key, steps: Array) -> Array:
        """Those of these steps, in passes through the rows. A pass drops any last, short batch."""
        places = np.arange(cast(int, self.batch_size), dtype=np.int32)
        passes, batches = jnp.divmod(steps, jnp.maximum(self.num_rows // len(places), 1))

        def rows(which_pass: Array, batch: Array) -> Array:
            own = batch * len(places) + places
            return permuted(jax.random.fold_in(key, which_pass), own, self.num_rows)

        return self._among_kept(jax.vmap(rows)(passes, batches))

    def _among_kept(self, rows: Array) -> Array:
        if self.kept is None:
            return rows
        # A batch that can hold all the kept rows takes each of them once.
        size = rows.shape[1]
        return self.kept[jnp.where(self.num_rows > size, rows, jnp.arange(size))]

    def log_density(
        self, position: PyTree, rows: Array | None, prior: Prior | None = None
    ) -> Array:
        """The log posterior up to a constant, estimated from `rows` if they are given."""
        batch = self if rows is None else self._batch(rows)
        weight = None if rows is None else jnp.maximum(self.num_rows / len(rows), 1)
        if rows is not None and self.weights is not None:
            weight = self.weights.sum() / len(rows)
        log_prior = partial((prior or self.prior)._log_density, position["network"])
        return batch._log_joint(self.params(position), position["likelihood"], log_prior, weight)

    def _batch(self, rows: Array) -> "Problem":
        x, y, mask, offset, features = jax.tree.map(
            lambda a: a.at[rows].get(mode="promise_in_bounds"),
            (self.x, self.y, self.mask, self.offset, self.features),
        )
        return self.replace(x=x, y=y, mask=mask, offset=offset, features=features, weights=None)

    def _outputs(self, params: PyTree) -> Array:
        outputs = self.network._outputs(params, self.x if self.features is None else self.features)
        return outputs if self.offset is None else outputs + self.offset

    def _log_joint(
        self, params: PyTree, own: Params, log_prior: Callable[[], Array], weight: Array | None
    ) -> Array:
        """The log likelihood of the rows, each counted `weight` times, plus both log priors."""
        # The order in which terms are traced sets the gradient's rounding, and so a key's draws.
        terms = self.likelihood._row_log_probs(own, self._outputs(params), self.y)
        terms = terms if self.weights is None else terms * self.weights
        fit = jnp.sum(terms if self.mask is None else jnp.where(self.mask, terms, 0))
        fit = fit if weight is None else fit * weight
        return fit + log_prior() + self.likelihood.log_prior(own)


def _precomputed(network: Network, x: Array) -> PyTree:
    """All that no step of a sampler changes, if there is any and memory can hold it."""
    if network._layout.frozen:
        parts = jax.tree.leaves(_features.eval_shape(network, x, True))
        if fits(sum(part.size for part in parts)):
            return _features(network, x, True)
    if network._stage is None:
        return None
    size = len(x) * (network._width if basis_of(network) else x[0].size)
    check_fits("The network's units", size, "Use fp.last_layer_posterior, or fewer rows.")
    return _features(network, x, False)


@partial(jax.jit, static_argnums=2)
def _features(network: Network, x: Array, encoded: bool) -> PyTree:
    return in_pieces(network._encoded if encoded else network._features, x, network._width)


def log_posterior(
    network: Network, prior: Prior, likelihood: Likelihood, num_rows: ArrayLike
) -> Callable[[PyTree, tuple[ArrayLike, ArrayLike]], Array]:
    """The unnormalised log posterior as a function `(params, (x, y)) -> scalar`, for any sampler.

    The batch's log likelihood is scaled up to `num_rows`, so a minibatch gives an unbiased
    estimate. `params` is the network's parameter tree. If the likelihood has parameters too,
    as inferred noise does, pass `{"network": tree, "likelihood": likelihood.init(num_targets)}`.

    Returns:
        A function that `jit` and `grad` can transform.

    Example:
        ```python
        log_density = fp.log_posterior(network, prior, fp.likelihoods.Gaussian(0.1), len(x))
        gradient = jax.grad(log_density)(prior.sample(key), (x[:32], y[:32]))
        ```
    """
    prior, num_rows = prior_for(network, prior), checks.positive("num_rows", num_rows)
    check_likelihood(likelihood)

    def log_density(params: PyTree, batch: tuple[ArrayLike, ArrayLike]) -> Array:
        problem = Problem.checked(network, prior, likelihood, *batch, None, None)
        own = likelihood.init(problem.y.shape[1])
        if isinstance(params, dict) and params.keys() == {"network", "likelihood"}:
            params, own = params["network"], params["likelihood"]
        elif own:
            raise ValueError(
                f"params lacks the likelihood's own parameters {list(own)}. Fix the noise, or pass "
                "{'network': params, 'likelihood': likelihood.init(num_targets)}."
            )
        network._layout.flatten(params)
        log_prior = partial(prior.log_prob, params)
        return problem._log_joint(params, own, log_prior, num_rows / len(problem.x))

    return log_density
