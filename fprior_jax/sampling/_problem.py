"""A network, a prior, a likelihood and data, checked together: the density to sample."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import Component, static
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.memory import check_fits, fits
from fprior_jax._core.numerics import in_pieces
from fprior_jax._core.padding import padded
from fprior_jax._core.random import permuted
from fprior_jax._core.tracing import float_type, traced
from fprior_jax._core.types import Array, ArrayLike, Flat, Key, PyTree
from fprior_jax._data import tables
from fprior_jax._data.columns import column_names, target_names
from fprior_jax._data.marks import Marks
from fprior_jax._run.process import num_cores
from fprior_jax.likelihoods import ClassLikelihood, Likelihood
from fprior_jax.networks import Layout, Network, check_logits, checked_network, width_of
from fprior_jax.networks.basis import Runs
from fprior_jax.posterior import Posterior
from fprior_jax.priors import Prior, prior_for
from fprior_jax.samplers import Gradient
from fprior_jax.sampling._batches import Slots, damped_gradient, slots

_Kind = TypeVar("_Kind", bound=Posterior)
BY_ROW = "x", "y", "mask", "offset", "weights", "marks"  # the data, each with a first axis of rows
_STATE_COPIES = 4  # of the parameters: position, velocity, step size and gradient statistics
_HOST_OVERHEAD = 1000  # what Python's own objects take for each chain, counted in floats


class Problem(Component):
    """A network, a prior, a likelihood and data, checked together. `Problem.of` makes one.

    A **position** is `{"network": sampled leaves by path, "likelihood": its own parameters}`. Those
    leaves are scaled so that a prior of scale 1 makes each standard, and so one step size suits
    them all. `sample_posterior` moves in these coordinates, and a loop of your own can too.

    Attributes:
        network, prior, likelihood: The parts, with the network in any frame that the prior has.
        x, y: The inputs, less any origin that the network has, and the targets as a table.
        num_rows: How many rows the mask keeps.
    """

    network: Network
    prior: Prior
    likelihood: Likelihood
    x: Array
    y: Array
    num_rows: Array
    mask: Array | None
    offset: Array | None  # added to the outputs, (rows, 1) or (rows, outputs)
    weights: Array | None  # how many times each row counts; 0 outside the mask
    flat: bool = static()
    _names: tuple[tuple[Any, ...], tuple[Any, ...]] = static()  # of the columns of x and of y
    # `_prepared` sets the rest.
    _kept: Array | None = None  # row numbers, with those that the mask keeps first
    _features: PyTree = None
    _batch_size: int | None = static(default=None)  # None for every row at once
    _shuffle: bool = static(default=False)
    _slots: Slots | None = None  # if set, a batch holds numbers of these, and not of rows
    marks: Marks | None = dataclasses.field(default=None, kw_only=True)  # censoring, error bars

    @classmethod
    def of(
        cls,
        network: Network,
        prior: Any,
        likelihood: Likelihood,
        x: ArrayLike,
        y: ArrayLike,
        *,
        mask: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        censored: ArrayLike | None = None,
        y_std: ArrayLike | None = None,
    ) -> "Problem":
        """The arguments are those of `sample_posterior`.

        Example:
            ```python
            problem = fp.Problem.of(network, prior, fp.likelihoods.Gaussian(), x, y)
            gradient = jax.grad(problem.log_density)(problem.start(key))
            posterior = fp.solvers.Chains(max_thinning=800).solve(key, problem)
            ```
        """
        by_row = {"exposure": exposure, "censored": censored, "y_std": y_std}
        tables.same_index(x, y=y, mask=mask, sample_weight=sample_weight, **by_row)
        mask, names = tables.mask(mask), (column_names("x", x), target_names(y))
        weights = None if sample_weight is None else tables.weights(sample_weight, len(x), mask)
        mask = mask if weights is None else weights > 0
        network = checked_network(network, x, mask)
        network = network.network if isinstance(network, Runs) else network  # which has no gradient
        prior = prior_for(network, prior)
        network = prior.framed(network).with_fixed(prior._fixed)
        x, (y, flat) = network._inputs(x, mask), tables.targets(y, mask, gaps=True)
        tables.same_length("x", x, "y", y)
        x, y = tables.without_masked(x, mask), tables.without_masked(y, mask)
        checks.instance("likelihood", likelihood, Likelihood, "fp.likelihoods.Gaussian()")
        likelihood._check(network.num_outputs, y)
        if isinstance(likelihood, ClassLikelihood):
            check_logits(network, x)
        count = np.array(len(x), np.int32) if mask is None else mask.sum(dtype=np.int32)
        offset = likelihood._offset(exposure, x, mask)
        likelihood._check_marks(marks := Marks.of(censored, y_std, y, mask), y)
        rows = x, y, count, mask, offset, weights
        return cls(network, prior, likelihood, *rows, flat, names, marks=marks)

    def start(self, key: Key, params: PyTree | None = None) -> PyTree:
        """The position of these parameters; or of a draw of the prior, with no layer saturated."""
        if params is None:
            units = self.network._started(key, self.prior._start(key))
        else:
            units = self.prior._start_at(key, params)
        return {"network": units, "likelihood": self.likelihood.init(self.y.shape[1])}

    def params(self, position: PyTree) -> PyTree:
        """The network's parameter tree at a position."""
        return self.prior._layout.from_units(position["network"], self.prior._fixed)

    def log_density(self, position: PyTree, rows: Array | None = None) -> Array:
        """The log posterior up to a constant, or its estimate from these row numbers.

        The estimate is unbiased if they are drawn evenly from the rows that the mask keeps, or in
        proportion to any weights.
        """
        batch = self if rows is None else self._batch(rows)
        weight = None if rows is None else self._rows_per_row(len(rows))
        log_prior = partial(self.prior._log_density, position["network"])
        return batch._log_joint(self.params(position), position["likelihood"], log_prior, weight)

    def gradient(self, rows: Array | None = None, *, damping: ArrayLike = 1.0) -> Gradient:
        """The `grad_fn` for one step of a sampler, from row numbers drawn with replacement.

        `damping` is the share to apply of the friction that balances their noise. That friction
        slows a chain that is still far from the posterior, so raise it from 0 during a burn-in.
        """
        log_density = partial(self.log_density, rows=rows)
        if rows is None or self._shuffle:
            return Gradient(log_density)
        return Gradient(log_density, partial(self._damped_gradient, rows, damping))

    def posterior(self, positions: PyTree) -> Posterior:
        """The posterior of positions whose leaves are (chains, draws, ...)."""
        parts = self.network, self.likelihood, self.params(positions), positions["likelihood"]
        return self._named(Posterior.from_draws(*parts, flat=self.flat))

    def precomputed(self) -> "Problem":
        """With the network's features computed once, which saves each step its frozen layers."""
        return self.replace(_features=_precomputed(self.network, self.x))

    def _named(self, posterior: _Kind) -> _Kind:
        return posterior.replace(_columns=self._names[0], _y_columns=self._names[1])

    def _points(self) -> Array:
        """x as it was given."""
        if (origin := self.network._origin) is None:
            return self.x
        return checks.numeric("x", self.x) + origin.reshape(self.x.shape[1:])

    def _padded(self) -> "Problem":
        """With masked copies of its rows up to one of a few sizes, which then share programs."""
        count = len(self.x)
        x, y, mask, offset, weights, marks = jax.tree.map(
            lambda rows: rows[padded(np.arange(count))],
            (self.x, self.y, self.mask, self.offset, self.weights, self.marks),
        )
        mask = (np.arange(len(x)) < count) & (True if mask is None else mask)
        weights = None if weights is None else weights * mask
        return self.replace(x=x, y=y, mask=mask, offset=offset, weights=weights, marks=marks)

    def _prepared(self, batch_size: int | None, shuffle: bool = False) -> "Problem":
        """In the working precision, with all computed that no step of a solver changes."""
        if batch_size is not None and checks.count("batch_size", batch_size) >= len(self.x):
            batch_size = None
        features = _precomputed(self.network, self.x)
        return self.replace(
            y=tables.working("y", self.y),
            weights=None if self.weights is None else self.weights.astype(float_type()),
            marks=jax.tree.map(lambda own: own.astype(float_type()), self.marks),
            _names=((), ()),
            _kept=None if self.mask is None else (~self.mask).argsort(stable=True),
            _features=features,
            _batch_size=batch_size,
            _shuffle=bool(shuffle and batch_size and self.weights is None),
        )

    def _evened(self) -> "Problem":
        """With batches that take influential rows more often, and count them for less."""
        if self._batch_size is None or self._shuffle:
            return self
        kept = np.ones(len(self.x), bool) if self.mask is None else self.mask
        weights = kept.astype(float_type()) if self.weights is None else self.weights
        found = slots(self.x, weights, self._batch_size)
        return self.replace(_slots=found if traced(found) else jax.device_get(found))  # on no mesh

    def _with_prior(self, prior: Any) -> "Problem":
        prior = prior_for(self.network, prior)
        return self.replace(network=self.network.with_fixed(prior._fixed), prior=prior)

    @property
    def _width(self) -> int:
        """The numbers computed for each row at each step."""
        return width_of(self._features, self.network._width)

    def _check_memory(self, num_chains: int, numbers_kept: int, remedy: str) -> None:
        """That so many chains fit, if each keeps so many numbers beside its sampler's state."""
        activations = (self._batch_size or len(self.x)) * self._width // 4
        each = numbers_kept + _STATE_COPIES * self.network.layout.size + _HOST_OVERHEAD
        size = num_chains * each + min(num_chains, num_cores()) * activations
        check_fits(f"Running {num_chains:,} copies of the network", size, remedy)

    def _draw_batches(self, key: Key, num_batches: int) -> Array | None:
        """Row numbers, (batches, batch size), drawn with replacement, by any weights."""
        if self._batch_size is None:
            return None
        shape = num_batches, self._batch_size
        if self._slots is not None:  # a batch that can hold them all takes each once
            drawn = jax.random.randint(key, shape, 0, self._slots.size, jnp.int32)
            return jnp.where(self._slots.size > shape[1], drawn, jnp.arange(shape[1]))
        if self.weights is not None:
            return jax.random.choice(key, len(self.x), shape, p=self.weights).astype(jnp.int32)
        return self._among_kept(jax.random.randint(key, shape, 0, self.num_rows, jnp.int32))

    def _shuffled_batches(self, key: Key, steps: Array) -> Array:
        """Those of these steps, in passes through the rows. A pass drops any last, short batch."""
        places = np.arange(cast(int, self._batch_size), dtype=np.int32)
        passes, batches = jnp.divmod(steps, jnp.maximum(self.num_rows // len(places), 1))

        def rows(which_pass: Array, batch: Array) -> Array:
            own = batch * len(places) + places
            return permuted(jax.random.fold_in(key, which_pass), own, self.num_rows)

        return self._among_kept(jax.vmap(rows)(passes, batches))

    def _among_kept(self, rows: Array) -> Array:
        if self._kept is None:
            return rows
        # A batch that can hold all the kept rows takes each of them once.
        size = rows.shape[1]
        return self._kept[jnp.where(self.num_rows > size, rows, jnp.arange(size))]

    def _batch(self, rows: Array) -> "Problem":
        def taken(tree: PyTree, rows: Array) -> PyTree:
            return jax.tree.map(
                lambda a: jnp.asarray(a).at[rows].get(mode="promise_in_bounds"), tree
            )

        rows, weights = (rows, None) if self._slots is None else taken(self._slots[:2], rows)
        names = "x", "y", "mask", "offset", "_features", "marks"
        parts = taken(tuple(getattr(self, name) for name in names), rows)
        return self.replace(**dict(zip(names, parts, strict=True)), weights=weights)

    def _rows_per_row(self, batch_size: int) -> Array:
        """How many rows each one of a batch stands for. None is taken twice to fill a batch up."""
        if self._slots is not None:
            return jnp.maximum(self._slots.size / batch_size, 1)
        if self.weights is not None:
            return self.weights.sum() / batch_size
        weight = self.num_rows / batch_size
        return weight if self._kept is None else jnp.maximum(weight, 1)

    def _damped_gradient(
        self, rows: Array, damping: Array, position: PyTree, velocity: PyTree, temperature: Array
    ) -> PyTree:
        fit = self._damped_fit(rows, damping, position, velocity, temperature)
        return jax.tree.map(jnp.add, fit, jax.grad(self._log_prior)(position))

    def _damped_fit(
        self,
        rows: Array,
        damping: Array,
        position: PyTree,
        velocity: PyTree,
        temperature: Array,
        *,
        centred: bool = False,
    ) -> PyTree:
        batch, weight = self._batch(rows), self._rows_per_row(len(rows))

        def terms(position: PyTree) -> Array:
            return weight * batch._terms(self.params(position), position["likelihood"])

        is_noisy = True if self._slots is None else weight > 1
        return damped_gradient(terms, position, velocity, is_noisy * damping / temperature, centred)

    def _log_prior(self, position: PyTree) -> Array:
        own = self.likelihood.log_prior(position["likelihood"])
        return self.prior._log_density(position["network"]) + own

    def _outputs(self, params: PyTree) -> Array:
        features = self._features
        features = self.network._uncut()._features(self.x) if features is None else features
        outputs = self.network.outputs(params, features)
        return outputs if self.offset is None else outputs + self.offset

    def _terms(self, params: PyTree, own: Flat) -> Array:
        """Each row's part of the log likelihood."""
        return self._scored(self._outputs(params), own)

    def _scored(self, outputs: Array, own: Flat) -> Array:
        """The same from the outputs, with any offset in them."""
        terms = self.likelihood._row_log_probs(own, outputs, self.y, self.marks)
        terms = terms if self.weights is None else terms * self.weights
        return terms if self.mask is None else jnp.where(self.mask, terms, 0)

    def _log_joint(
        self, params: PyTree, own: Flat, log_prior: Callable[[], Array], weight: Array | None
    ) -> Array:
        """The log likelihood of the rows, each counted `weight` times, plus both log priors."""
        # The order in which terms are traced sets the gradient's rounding, and so a key's draws.
        fit = jnp.sum(self._terms(params, own))
        fit = fit if weight is None else fit * weight
        return fit + log_prior() + self.likelihood.log_prior(own)


def kept_of(layout: Layout, position: PyTree) -> tuple[PyTree, PyTree]:
    """What a posterior keeps: the sampled leaves, and the likelihood's own parameters."""
    return layout.rescaled(position["network"]), position["likelihood"]


def _precomputed(network: Network, x: Array) -> PyTree:
    """The features, with those of frozen layers only if memory can hold them."""

    def size(network: Network) -> int:
        return sum(part.size for part in jax.tree.leaves(jax.eval_shape(_features, network, x)))

    cut = network._uncut() if network.layout.frozen and not fits(size(network)) else network
    if not cut._has_features:
        return None
    check_fits("The network's features", size(cut), "Use fp.last_layer_posterior, or fewer rows.")
    return cut._trimmed(_features(cut, x))


@jit_if_large
def _features(network: Network, x: Array) -> PyTree:
    return in_pieces(network._features, x, network._width)
