"""A program as a NumPyro model."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import handlers
from numpyro.infer import init_to_uniform

from fprior_jax._core import checks
from fprior_jax._core.tracing import traced
from fprior_jax._core.types import Array, Key
from fprior_jax.programs._densities import is_improper
from fprior_jax.programs._errors import InferenceError
from fprior_jax.programs._handlers import under, without
from fprior_jax.programs._runtime import Table, Traced, handling

_DISCRETE = (
    "The program makes a discrete draw, along which no gradient can move. Use "
    'method="importance", or sum that draw out, as with a NumPyro mixture.'
)
Latents = dict[str, Array]


class _Translation(Traced):
    """Names each call by its place in the run, which a fixed structure keeps the same."""

    def __init__(self, model: "NumPyroModel") -> None:
        self.model, self.names = model, map("site_{}".format, itertools.count())

    def pick(self, table: Callable[..., Table], *args: Any) -> Any:
        raise InferenceError(_DISCRETE)

    def draw(self, distribution: Any) -> Any:
        if distribution.is_discrete:
            raise InferenceError(_DISCRETE)
        around = self._surroundings()
        under(around, distribution)  # which refuses a handler that would hide or replace the draw
        # Inside a plate, or under a scale or a mask, the batch's axes are theirs.
        return numpyro.sample(next(self.names), distribution if around else distribution.to_event())

    def weigh(self, log_weights: Callable[..., Any], *args: Any) -> None:
        name, around = next(self.names), self._surroundings()
        if name in self.model.constants:
            return
        may_be_constant = self.model.size == 0 and not traced(args)
        with jax.ensure_compile_time_eval() if may_be_constant else contextlib.nullcontext():
            terms = log_weights(around, *args)
        if may_be_constant and not traced(terms) and np.isfinite(terms).all():
            self.model.constants[name] = float(np.sum(np.asarray(terms, float)))
            return
        with without(around):
            numpyro.factor(name, jnp.sum(terms))


class NumPyroModel:
    """Call it to run the program. It is traced once first, which shows if its structure is fixed.

    Attributes:
        size: How many numbers the program draws.
        constants: The log weights that depend on no draw. They are left out of the model, because
            in float32 a large one would swallow the others.
    """

    def __init__(self, run: Callable[[], Any], key: Key) -> None:
        self.run, self.constants = run, dict[str, float]()
        self.size = 0  # until the first trace, in which every draw is a tracer, has ended
        try:
            draws = jax.eval_shape(self._checked_draws, checks.key(key))
        except jax.errors.JAXTypeError as error:
            raise InferenceError(
                "This method needs a program of fixed structure, written with jax.numpy, but this "
                "one passes a draw to Python's if, a loop, math or NumPy. Use jnp.where and jnp "
                'functions, or method="importance".'
            ) from error
        self.size = sum(value.size for value in draws.values())
        if not self.size:
            raise InferenceError('The program makes no continuous draw. Use method="exact".')

    def __call__(self) -> Any:
        with handling(_Translation(self)):
            return self.run()

    def prior_draw(self, key: Key) -> tuple[Latents, Any]:
        """One run's draws, and what it returns. An improper distribution gives values near 0."""

        def stand_in(site: dict[str, Any]) -> Any:
            return init_to_uniform(site) if is_improper(site.get("fn")) else None

        with handlers.trace() as sites, handlers.substitute(substitute_fn=stand_in):
            returned = handlers.seed(self, key)()
        drawn = (name for name, site in sites.items() if not site.get("is_observed", True))
        return {name: sites[name]["value"] for name in drawn}, returned

    def _checked_draws(self, key: Key) -> Latents:
        latents, returned = self.prior_draw(key)
        for leaf in jax.tree.leaves(returned):
            if not isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float):
                raise InferenceError(
                    f"The program returns {leaf!r:.40}, but this method needs numbers or arrays, "
                    "alone or in a tuple or a dictionary."
                )
        return latents
