"""A law with named parameters as a target.

Each parameter is a rising function of one standard normal shock, kept as a table of its prior's
quantiles. So every solver that suits a network's weights suits the parameters too.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from fprior_jax._core import checks
from fprior_jax._core.component import static
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.tracing import float_type, host_float64, traced
from fprior_jax._core.types import Array, Key
from fprior_jax._data.stated import Inputs, Use
from fprior_jax.targets._base import Target

_REACH = 6.0  # of the shocks; a prior has a billionth of its mass beyond
_SHOCKS = np.linspace(-_REACH, _REACH, 2401)


class Parametric(Target):
    """What `from_parameters` returns.

    Attributes:
        quantiles: By name, a parameter's value at each of some shocks, (..., shocks).
        constants: Those that were given as numbers.
    """

    law: Callable[..., Any] = static()
    quantiles: dict[str, Array]
    constants: dict[str, Array]
    num_inputs: int | None = static(default=None)  # any further ones only mark gaps

    @property
    def size(self) -> int:
        """How many numbers are unknown."""
        return sum(math.prod(table.shape[:-1]) for table in self.quantiles.values())

    def parameters(self, shocks: Array) -> dict[str, Array]:
        """From standard normal shocks (..., size)."""
        xp: Any = jnp if traced(self, shocks) else np
        steps = (xp.clip(shocks, -_REACH, _REACH) + _REACH) * ((len(_SHOCKS) - 1) / (2 * _REACH))
        lower = xp.minimum(steps.astype(int), len(_SHOCKS) - 2)
        names = sorted(self.quantiles)
        table = xp.vstack([self.quantiles[name].reshape(-1, len(_SHOCKS)) for name in names])
        low, high = (table[np.arange(self.size), place] for place in (lower, lower + 1))
        values = low + (steps - lower) * (high - low)
        shapes = [self.quantiles[name].shape[:-1] for name in names]
        pieces = xp.split(values, np.cumsum([*map(math.prod, shapes)])[:-1], axis=-1)
        return {
            name: piece.reshape((*shocks.shape[:-1], *shape))
            for name, piece, shape in zip(names, pieces, shapes, strict=True)
        }

    def values(self, shocks: Array, x: Array) -> Array:
        """The function (points, outputs) of one vector of shocks."""
        x = jnp.asarray(x)[:, : self.num_inputs]
        order = jnp.lexsort(jax.lax.stop_gradient(x).T[::-1])
        return self._called(self.parameters(jnp.asarray(shocks)), x[order])[jnp.argsort(order)]

    def _called(self, parameters: dict[str, Array], x: Array) -> Array:
        given = jax.tree.map(jnp.asarray, parameters | self.constants)
        try:
            values = jnp.asarray(self.law(given, x), float)
        except KeyError as error:
            raise ValueError(
                f"law reads the parameter {error}, which has no prior. from_parameters was given "
                f"{sorted(given)}: add it, or mend its spelling."
            ) from None
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
            raise TypeError("law cannot be traced by JAX. Write it with jax.numpy.") from error
        if values.shape[:1] != (len(x),) or values.ndim > 2:
            raise ValueError(
                f"law returned shape {values.shape} for x of shape {x.shape}. It must return "
                "(points,) or (points, outputs); take a column of x as x[:, 0]."
            )
        return values.reshape(len(x), -1)

    def checked_outputs(self, x: Array) -> int:
        """How many outputs it has at rows like x, once it is seen to read every parameter."""
        points = jax.ShapeDtypeStruct((7, *x[:, : self.num_inputs].shape[1:]), float_type())
        middle = {name: table[..., len(_SHOCKS) // 2] for name, table in self.quantiles.items()}
        count = jax.eval_shape(self._called, middle, points).shape[1]
        for name in (name for name in middle if self._ignores(name, middle, points)):
            raise ValueError(
                f"from_parameters has a prior for {name!r}, but law has no such parameter: it "
                "never reads it. Drop that prior, or mend its spelling."
            )
        return int(count)

    def _ignores(self, name: str, middle: dict[str, Array], points: Any) -> bool:
        """`vmap` can leave a result unbatched only if nothing in it depends on that argument."""

        def each(values: dict[str, Array], x: Array) -> Array:
            batched = jax.vmap(lambda own: self._called(values | {name: own}, x), out_axes=None)
            return batched(values[name][None])

        try:
            jax.eval_shape(each, middle, points)
        except ValueError:
            return False
        return True

    def _uses(self) -> list[Use]:
        return [Use("law", is_kernel=False)]

    def _bound(self, inputs: Inputs) -> Target:
        count = len(inputs.encoder.quantities)
        return self.replace(num_inputs=count) if count < inputs.x.shape[1] else self

    def _merged(self, other: Target) -> None:
        if isinstance(other, Parametric):
            raise ValueError("A sum may have only one law. Write one that returns their sum.")

    def _draw(self, key: Key, x: Array, num_samples: int, num_outputs: int) -> Array:
        if (count := self.checked_outputs(x)) != num_outputs:
            raise ValueError(f"law has {count} outputs, but {num_outputs} were asked for.")
        shocks = jax.random.normal(key, (num_samples, self.size))
        return jax.vmap(self.values, (0, None))(shocks, x)

    def __repr__(self) -> str:
        name = getattr(self.law, "__name__", "law")
        return f"from_parameters({', '.join([name, *self.quantiles])})"


def from_parameters(law: Callable[..., Any], /, **priors: Any) -> Target:
    """A target whose functions follow a law, such as an ODE, with a prior for each parameter.

    `fit` infers the parameters by tempered sequential Monte Carlo, which finds several modes, and
    `model.hyperparameters` has their draws by name. Add a `GP` to give the law a discrepancy.

    Args:
        law: `law(parameters, x)` takes a dictionary and points (points, inputs) in increasing
            order, and returns (points,) or (points, outputs). It is written in JAX, and its value
            at a point may not depend on the other points.
        **priors: Continuous distributions, from NumPyro or frozen ones from `scipy.stats`. One with
            a batch shape is an array of independent parameters, and a number is a constant.

    Example:
        ```python
        import numpyro.distributions as dist


        def wave(parameters, x):
            return parameters["height"] * jnp.sin(parameters["rate"] * x[:, 0])


        target = fp.targets.from_parameters(wave, height=dist.HalfNormal(2), rate=dist.Gamma(2, 1))
        print(fp.fit(key, x, y, target=target).hyperparameters["rate"].mean())
        ```
    """
    if not callable(law):
        raise TypeError(f"law must be a function law(parameters, x), but got {type(law).__name__}.")
    unknowns = {k: v for k, v in priors.items() if hasattr(v, "log_prob") or hasattr(v, "ppf")}
    if not unknowns:
        raise ValueError(
            "from_parameters needs a prior for some parameter, as in rate=dist.LogNormal(0, 1). A "
            "law with no unknowns can be the mean of a GP."
        )
    remedy = "Give a distribution of NumPyro or of scipy.stats, or a number."
    constants = {k: checks.numeric(k, v, remedy) for k, v in priors.items() if k not in unknowns}
    return Parametric(law, {k: _quantiles(k, v) for k, v in unknowns.items()}, constants)


def _quantiles(name: str, prior: Any) -> np.ndarray:
    if hasattr(prior, "pmf") or getattr(getattr(prior, "support", None), "is_discrete", False):
        raise ValueError(f"The prior of {name!r} is discrete. For such a law, use from_sampler.")
    if hasattr(prior, "ppf"):
        table = prior.ppf(scipy.special.ndtr(_SHOCKS).reshape(-1, *[1] * np.ndim(prior.ppf(0.5))))
    else:
        with host_float64():
            table = _integrated(name, prior)
    if not np.isfinite(table).all():
        raise ValueError(f"The prior of {name!r} has no finite quantiles. Check its arguments.")
    return np.moveaxis(table, 0, -1)


def _integrated(name: str, prior: Any) -> np.ndarray:
    """Few of NumPyro's have an inverse distribution function, but all have a density."""
    from numpyro.distributions import Independent, biject_to

    while isinstance(prior, Independent):
        prior = prior.base_dist
    if prior.event_shape:
        raise ValueError(
            f"The prior of {name!r} ties several numbers together. Give independent ones their "
            "priors, and combine them inside the law."
        )
    to_value = biject_to(prior.support)

    @jit_if_large  # one small program, in place of dozens
    def on_grid(key: Key, steps: Array) -> tuple[Array, Array]:
        free = to_value.inv(prior.sample(key, (101,)).astype(float))
        low, centre, high = jnp.quantile(free, jnp.array([0.25, 0.5, 0.75]), axis=0)
        free = centre + (high - low) * steps
        values = to_value(free)
        logs = prior.log_prob(values) + to_value.log_abs_det_jacobian(free, values)
        is_inside = values != to_value(jnp.sign(steps) * jnp.inf + 0 * free)
        return values, jnp.where(is_inside, logs, -jnp.inf)

    steps = np.sinh(np.linspace(-22, 22, 40_000))
    shaped = steps.reshape(-1, *[1] * len(prior.batch_shape))
    values, logs = (
        np.reshape(part, (len(steps), -1)).T for part in on_grid(jax.random.key(0), shaped)
    )
    density = np.exp(np.nan_to_num(logs, nan=-np.inf, posinf=-np.inf))
    mass = scipy.integrate.cumulative_trapezoid(density, steps, initial=0)
    with np.errstate(invalid="ignore"):
        shocks = scipy.special.ndtri(mass / mass[:, -1:]).clip(-9, 9)
    table = [np.interp(_SHOCKS, own, value) for own, value in zip(shocks, values, strict=True)]
    return np.transpose(table).reshape(-1, *prior.batch_shape)
