"""Draws of a network's parameters, and the predictions that they make."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.component import Component, static
from fprior_jax._core.errors import DivergenceError
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.memory import check_fits
from fprior_jax._core.numerics import blown_up, widened
from fprior_jax._core.records import saved
from fprior_jax._core.tracing import fresh_views, traced
from fprior_jax._core.types import Array, ArrayLike, Flat, PyTree
from fprior_jax._data.columns import column_names, in_order, target_names
from fprior_jax._data.encoder import Unknowns
from fprior_jax._far.reversion import Residual
from fprior_jax._run.process import check_not_forked
from fprior_jax.likelihoods import Likelihood
from fprior_jax.networks import Leaf, Network, Summed, checked_network
from fprior_jax.prediction import DensityPrediction, Moments, Prediction, RegressionPrediction

__all__ = ["DivergenceError", "Posterior"]


def divergence_message(count: int) -> str:
    return (
        f"The sampler made a divergent transition before {count} of the draws, so it may miss part "
        "of the posterior. Raise target_acceptance_rate; sample_stats['diverging'] marks them."
    )


class Outputs(NamedTuple):
    """Each draw's outputs, (draws, points, outputs)."""

    values: Array
    moments: Moments | None = None  # their law, if it is known
    sampled: Array | None = None  # the same without any independent draws of the prior


@saved(network="part", likelihood="part")
class Posterior(Component):
    """Draws from a posterior. MAP estimates and ensembles have one draw in each chain.

    Attributes:
        network: The network.
        likelihood: The likelihood.
        likelihood_params: Draws of the likelihood's own parameters, such as "log_noise".
        diverged: For each chain, whether it blew up. Outside `jit` that raises an error instead.
        state: Pass it to `sample_posterior` as `state=` to continue the chains.
        sample_stats: Under HMC or NUTS, `{"diverging": (chains, draws)}`: whether a transition
            diverged since the draw before. Otherwise None.
        report: What the solver has to tell, by name, such as the "thinning" at which it stopped.
    """

    network: Network
    likelihood: Likelihood
    _draws: Flat  # the sampled leaves; the network holds the others, once
    likelihood_params: dict[str, Array]
    diverged: Array
    state: Any
    _flat: bool = static()
    _columns: tuple[Any, ...] = static(default=())  # of the DataFrames that were fitted
    _y_columns: tuple[Any, ...] = static(default=())
    sample_stats: dict[str, Array] | None = None
    _residual: Residual | None = None  # what takes over from the network away from the data
    report: dict[str, Any] | None = None

    @classmethod
    def from_draws(
        cls,
        network: Network,
        likelihood: Likelihood,
        params: PyTree,
        likelihood_params: Mapping[str, ArrayLike] | None = None,
        *,
        flat: bool | None = None,
    ) -> "Posterior":
        """The posterior of draws from a loop of your own.

        Args:
            network: The network. If its prior has a frame, pass `prior.framed(network)`.
            likelihood: The likelihood.
            params: The network's parameter tree, with leaves (chains, draws, ...). It may be
                `{"network": tree, "likelihood": likelihood_params}`, as `log_posterior` takes it.
            likelihood_params: Draws of the likelihood's own parameters, if it has any.
            flat: Whether y is a vector, and so each summary. By default it is, for one target.

        Example:
            ```python
            draws = jax.vmap(jax.vmap(prior.sample))(jax.random.split(key, (2, 50)))
            posterior = fp.Posterior.from_draws(network, fp.likelihoods.Gaussian(0.1), draws)
            print(posterior.predict([0.0]).interval(0.9))
            ```
        """
        layout = checked_network(network).layout
        checks.instance("likelihood", likelihood, Likelihood, "fp.likelihoods.Gaussian()")
        if isinstance(params, dict) and params.keys() == {"network", "likelihood"}:
            params, likelihood_params = params["network"], params["likelihood"]
        leaves, lead = layout.flatten_draws(params)
        count = likelihood._num_targets(network.num_outputs or 1)
        own: Flat = {name: jnp.asarray(value) for name, value in (likelihood_params or {}).items()}
        wanted = {
            k: (*lead, *v.shape) for k, v in jax.eval_shape(lambda: likelihood.init(count)).items()
        }
        if (found := {name: value.shape for name, value in own.items()}) != wanted:
            raise ValueError(
                f"likelihood_params has the shapes {found}, but {type(likelihood).__name__} needs "
                f"{wanted}. Pass the draws of its parameters, or give it fixed values."
            )
        draws = {leaf.path: leaves[leaf.path] for leaf in layout.sampled}
        diverged = jax.vmap(blown_up)((draws, own))
        if not traced(diverged) and diverged.any():
            raise DivergenceError(
                f"params is not finite in chain {int(diverged.argmax())}. Start the chains at "
                "`Problem.start`, and lower their step size."
            )
        network = network.with_fixed({leaf.path: leaves[leaf.path] for leaf in layout.fixed})
        flat = count == 1 if flat is None else flat
        return Posterior(network, likelihood, draws, own, diverged, None, flat)

    @property
    def params(self) -> PyTree:
        """The network's parameter tree, with leaves (chains, draws, ...).

        A leaf that was not sampled is a read-only view of its one value.
        """
        layout, fixed = self.network.layout, self.network.fixed
        first = layout.sampled[0]
        lead = self._draws[first.path].shape[: -len(first.shape) or None]  # with any axes of vmap

        def repeated(leaf: Leaf) -> Array:
            xp, value = jnp if traced(fixed) else np, fixed[leaf.path]
            outer = value.shape[: -len(leaf.shape) or None]
            shape = (*outer, *[1] * (len(lead) - len(outer)), *leaf.shape)
            return xp.broadcast_to(xp.asarray(value).reshape(shape), (*lead, *leaf.shape))

        return layout.unflatten({leaf.path: repeated(leaf) for leaf in layout.fixed} | self._draws)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of chains, and of draws in each."""
        return jax.tree.leaves(self._draws)[0].shape[:2]

    def draw(self, chain: int = 0, index: int = -1) -> PyTree:
        """One parameter tree, ready for `network.apply` or the Flax module's."""
        for name, value, size in zip(("chain", "index"), (chain, index), self.shape, strict=True):
            if not traced(value) and not -size <= value < size:
                raise IndexError(f"{name} is {value}, but must be below {size}.")
        return self._whole(jax.tree.map(lambda leaf: leaf[chain, index], self._draws))

    def _named(self, x: ArrayLike, y: ArrayLike) -> Self:
        return self.replace(_columns=column_names("x", x), _y_columns=target_names(y))

    def _num_divergent(self) -> int:
        return int(np.sum(np.asarray(self.sample_stats["diverging"]))) if self.sample_stats else 0

    def _check_loaded(self) -> None:
        lead = np.shape(self.diverged)
        for leaf in self.network.layout.sampled:
            shape = self._draws[leaf.path].shape
            if (shape[: len(lead)], shape[len(lead) + 1 :]) != (lead, leaf.shape):
                raise ValueError(f"the draws of {leaf.path!r} have shape {shape}")

    def _whole(self, sampled: Flat) -> PyTree:
        return self.network.layout.unflatten(self.network.fixed | sampled)

    def predict(self, x: ArrayLike, *, exposure: ArrayLike | None = None) -> Any:
        """The predictive distribution at x (points, inputs), computed in pieces.

        Args:
            x: The points.
            exposure: For counts, a number or one for each point. By default it is 1.

        Returns:
            A `RegressionPrediction`, a `ClassPrediction`, or whatever else the likelihood makes.
        """
        return self._predict(x, None, exposure)

    def _draw_log_probs(
        self, x: ArrayLike, y: ArrayLike, exposure: ArrayLike = None, **marks: ArrayLike
    ) -> Array:
        """Each draw's log likelihood of each row, (chains, draws, rows), as sampling scored it."""
        return self._predict(x, None, exposure, density_only=True)._draw_log_probs(y, **marks)

    def _parameters(self) -> dict[str, Array]:
        """Draws of those of a kernel or of a law, by name."""
        return self.network._parameters(self._draws)

    def _bare(self) -> Self:
        """Without what no prediction needs, and what would only keep programs from being shared."""
        return self.replace(state=None, sample_stats=None, report=None, _columns=(), _y_columns=())

    def _predict(
        self,
        x: ArrayLike,
        unknowns: Unknowns | None,
        exposure: ArrayLike | None,
        detail: Array | None = None,
        *,
        density_only: bool = False,
    ) -> Any:
        """`detail` is added to x once the network has taken its origin from that."""
        check_not_forked()
        x = self.network._inputs(in_order("x", x, self._columns))
        x = x if detail is None else x + detail
        size = math.prod(self.shape) * len(x) * self.network.num_outputs
        check_fits("The prediction", size, "Predict on pieces of x in turn.")
        if not traced(x, self.network):
            self.network._check_reach(x)
        if unknowns is not None:
            unknowns = unknowns._replace(stand_ins=self.network._inputs(unknowns.stand_ins))
        offset = self.likelihood._offset(exposure, x)
        prediction = _prediction(fresh_views(self._bare()), x, unknowns, offset, density_only)
        if not traced(prediction) and not np.isfinite(prediction.values).all():
            raise FloatingPointError(
                "The network's outputs at x are not finite. Check `posterior.diverged`, and that "
                f"x is on the scale of the training inputs.{self.network._also_check()}"
            )
        prediction = prediction if density_only else self.likelihood._exactly(prediction)
        named = self._y_columns and isinstance(prediction, RegressionPrediction | DensityPrediction)
        return prediction.replace(columns=self._y_columns) if named else prediction

    def _functions(self, x: Array, unknowns: Unknowns | None) -> Outputs:
        """The outputs, with any return to the prior, which leaves a stated part as it is."""
        found = self._outputs(x) if unknowns is None else self._outputs_over(x, unknowns)
        if self._residual is None:
            return found
        lasting: Any = 0
        if (summed := self.network.find(Summed)) is not None:
            stated = self.replace(network=summed.stated, _residual=None)._functions(x, unknowns)
            lasting = jax.vmap(partial(widened, num_outputs=summed.num_outputs))(stated.values)
        free = found.values if summed is None else found.values - lasting
        blended = self._residual.blended(self.network, x, free)
        return Outputs(
            blended if summed is None else blended + lasting, found.moments, found.values
        )

    def _outputs(self, x: Array) -> Outputs:
        draws = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), self._draws)
        return Outputs(self.network._outputs_of_each(self._whole, draws, x))

    def _outputs_over(self, x: Array, unknowns: Unknowns) -> Outputs:
        """The same, where each draw takes its own stand-ins for the unknown inputs."""
        draws = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), self._draws)
        turns = np.arange(math.prod(self.shape)) % len(unknowns.stand_ins)

        def one(own: tuple[Flat, Array]) -> Array:
            draw = jax.tree.map(lambda leaf: leaf[None], own[0])
            inputs = jnp.where(unknowns.where, own[1], x)
            return self.network._outputs_of_each(self._whole, draw, inputs)[0]

        return Outputs(jax.lax.map(one, (draws, unknowns.stand_ins[turns])))

    def __repr__(self) -> str:
        chains, draws = self.shape
        size = self.network.layout.size
        return f"<Posterior: {chains} chains x {draws} draws of {size:,} parameters>"


@partial(jit_if_large, static_argnums=4)
def _prediction(
    posterior: Posterior,
    x: Array,
    unknowns: Unknowns | None,
    offset: Array | None,
    density_only: bool,
) -> Any:
    likelihood, params = posterior.likelihood, posterior.likelihood_params
    outputs, moments, sampled = posterior._functions(x, unknowns)
    shape = *posterior.shape, *outputs.shape[1:]
    outputs = outputs.reshape(shape)
    if density_only:
        return DensityPrediction(
            outputs if offset is None else outputs + offset, likelihood, params
        )
    prediction: Any = likelihood.predict(params, outputs, posterior._flat)
    if sampled is not None and isinstance(prediction, Prediction):
        plain = likelihood.predict(params, sampled.reshape(shape), posterior._flat)
        # Where nothing is left of the sampled part, the independent draws are all that there is.
        is_left = jnp.ptp(own := plain._identified(), axis=(0, 1)) > 0
        prediction._set(_sampled=jnp.where(is_left, own, prediction._identified()))
    prediction = prediction if moments is None else prediction.replace(moments=moments)
    return prediction if offset is None else prediction.replace(offset=offset)
