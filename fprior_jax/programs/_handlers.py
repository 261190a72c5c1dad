"""NumPyro's effect handlers: kept apart by thread, and applied to this package's primitives.

`plate`, `scale` and `mask` mean for `sample`, `observe` and `factor` what they mean for NumPyro's
own. Any other handler that would change one of those is refused.
"""

import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from fprior_jax._core.tracing import traced
from fprior_jax.programs._errors import InferenceError

_lock = threading.Lock()


class _ThreadStack(threading.local):
    """Takes the place of NumPyro's one list of handlers, which threads would scramble."""

    def __init__(self) -> None:
        self.items: list[Any] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self.items, name)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        return self.items[index]


def handler_stack() -> list[Any]:
    """This thread's active handlers, the outermost first."""
    primitives: Any = sys.modules.get("numpyro.primitives")  # whoever has one has imported it
    if (stack := getattr(primitives, "_PYRO_STACK", None)) is None:
        return []
    if not isinstance(stack, _ThreadStack):
        import numpyro  # noqa: F401  (waits if another thread is still importing it)

        with _lock:
            if primitives._PYRO_STACK is stack:
                own = _ThreadStack()
                own.items = stack
                for name, module in list(sys.modules.items()):
                    if name.startswith("numpyro.") and vars(module).get("_PYRO_STACK") is stack:
                        vars(module)["_PYRO_STACK"] = own
    return primitives._PYRO_STACK.items


@contextlib.contextmanager
def without(handlers: list[Any]) -> Iterator[None]:
    """Lift the innermost handlers, whose effects have been applied already."""
    stack = handler_stack()
    del stack[len(stack) - len(handlers) :]
    try:
        yield
    finally:
        stack.extend(handlers)


def under(handlers: list[Any], distribution: Any, value: Any = None) -> tuple[Any, Any]:
    """The distribution as plates expand it, and what multiplies each log probability, or None."""
    if not handlers:
        return distribution, None
    import numpyro

    site = {
        "type": "sample",
        "name": "",
        "fn": distribution,
        "args": (),
        "kwargs": {"rng_key": None, "sample_shape": ()},
        "value": value,
        "is_observed": value is not None,
        "scale": None,
        "intermediates": [],
        "cond_indep_stack": [],
        "infer": {},
    }
    for handler in reversed(handlers):
        before, is_plate = site["fn"], isinstance(handler, numpyro.plate)
        if isinstance(handler, numpyro.handlers.mask):
            site["scale"] = 1.0 * handler.mask * (1 if site["scale"] is None else site["scale"])
        elif not isinstance(handler, numpyro.handlers.seed):  # inference has its own key
            handler.process_message(site)
        changed = site.get("stop") or site["value"] is not value or site["fn"] is not before
        if handler.subsample_size != handler.size if is_plate else changed:
            kind = "plate with subsample_size" if is_plate else type(handler).__name__
            raise InferenceError(
                f"The program draws or observes inside NumPyro's {kind}, which infer cannot "
                "follow. Of its handlers, use only plate, scale and mask around these primitives."
            )
    return site["fn"], site["scale"]


def plates_and_scale(handlers: list[Any], log_weight: Any) -> tuple[tuple[int, ...], Any]:
    """The shape of the plates around a factor, and its scale."""
    from numpyro.distributions import Unit

    unit, scale = under(handlers, Unit(0.0), log_weight)
    return unit.batch_shape, scale


def unweighted(handlers: list[Any], distribution: Any = None) -> Any:
    """The distribution as plates expand it, for a method that must draw from it as it is."""
    from numpyro.distributions import Unit

    distribution, scale = under(handlers, Unit(0.0) if distribution is None else distribution)
    if scale is not None:
        raise InferenceError(
            "The program draws inside NumPyro's scale or mask, which this method cannot follow. "
            "Make the draw outside it, and keep only observe and factor inside."
        )
    return distribution


def scaled(terms: Any, scale: Any) -> Any:
    """Log probabilities times a scale. Those under a scale of 0 are left out, whatever they are."""
    if scale is None:
        return terms
    if np.broadcast_shapes(np.shape(scale), np.shape(terms)) != np.shape(terms):
        raise ValueError(
            f"NumPyro's scale or mask has shape {np.shape(scale)}, but there are {np.shape(terms)} "
            "log probabilities. Give it one entry, or one for each."
        )
    where: Any = jnp.where if traced(terms, scale) else np.where
    return where(scale == 0, 0, terms) * scale
