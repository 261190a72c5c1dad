"""The inference that is running, to which a program's primitives speak."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

from jax.extend.core import get_opaque_trace_state

from fprior_jax.programs._errors import InferenceError
from fprior_jax.programs._handlers import handler_stack

Table = tuple[Sequence[Any], Sequence[float]]  # the possible values, and their log probabilities


class Handler:
    """One method of inference. This base class stands for none."""

    # Nested inferences that `@marginal` remembers, shared by all within the outermost.
    memory: dict[Any, Any]
    trace: Any  # which of JAX's transformations were at work when the run began
    depth: int  # and how many of NumPyro's handlers

    def pick(self, table: Callable[..., Table], *args: Any) -> Any:
        """One of finitely many values. `table(*args)` lists them, and is called only if needed."""
        self._refuse()

    def draw(self, distribution: Any) -> Any:
        """A value from a NumPyro distribution."""
        self._refuse()

    def weigh(self, log_weights: Callable[..., Any], *args: Any) -> None:
        """Add to this run's log probability all that `log_weights(handlers, *args)` returns."""
        self._refuse()

    def _surroundings(self) -> list[Any]:
        """The NumPyro handlers that the program has opened around the present call."""
        if get_opaque_trace_state() != self.trace:
            raise InferenceError(
                "The program draws or observes inside jit, vmap or a JAX loop, whose body runs "
                "only once. Use a Python loop, or draw and observe whole arrays outside it."
            )
        return handler_stack()[self.depth :]

    def _refuse(self) -> NoReturn:
        raise InferenceError(
            "flip, choice, binomial, sample, observe, condition, factor and @marginal functions "
            "work only inside infer. Put this call in a function, and pass that to infer(model)."
        )


class Traced(Handler):
    """A method under which JAX traces the program."""


_OUTSIDE = Handler()
current: ContextVar[Handler] = ContextVar("handler", default=_OUTSIDE)


@contextlib.contextmanager
def handling(handler: Handler) -> Iterator[None]:
    handler.memory, handler.trace = getattr(current.get(), "memory", {}), get_opaque_trace_state()
    handler.depth = len(handler_stack())
    token = current.set(handler)
    try:
        yield
    finally:
        current.reset(token)
