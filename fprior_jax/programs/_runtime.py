"""The inference that is running, to which a program's primitives speak."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

from jax.extend.core import get_opaque_trace_state

Table = tuple[Sequence[Any], Sequence[float]]  # the possible values, and their log probabilities


class InferenceError(ValueError):
    """A program cannot be run, or cannot be inferred by the chosen method."""


class InferenceWarning(UserWarning):
    """Inference finished, but its answer should not be trusted as it is."""


class Impossible(BaseException):
    """Ends a run whose probability has become zero. A program's `except Exception` misses it."""


class Handler:
    """One method of inference. This base class stands for none."""

    # Nested inferences that `@marginal` remembers, shared by all within the outermost.
    memory: dict[Any, Any]
    trace: Any  # which of JAX's transformations were at work when the run began

    def pick(self, table: Callable[..., Table], *args: Any) -> Any:
        """One of finitely many values. `table(*args)` lists them, and is called only if needed."""
        self._refuse()

    def draw(self, distribution: Any) -> Any:
        """A value from a NumPyro distribution."""
        self._refuse()

    def weigh(self, log_weight: Callable[..., float], *args: Any) -> None:
        """Multiply this run's probability by `exp(log_weight(*args))`."""
        self._refuse()

    def _check_untransformed(self) -> None:
        if get_opaque_trace_state() != self.trace:
            raise InferenceError(
                "The program draws or observes inside jit, vmap or a JAX loop, whose body runs "
                "only once. Use a Python loop, or draw and observe whole arrays outside it."
            )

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
    token = current.set(handler)
    try:
        yield
    finally:
        current.reset(token)


def possible(log_weight: Any) -> float:
    """A log weight as a number. If the weight is zero, the run ends here."""
    log_weight = float(log_weight)
    if log_weight == -math.inf:
        raise Impossible
    if not math.isfinite(log_weight):
        raise InferenceError(
            f"factor or observe gave a log weight of {log_weight}. Check for a missing value, "
            "and that the distribution's parameters are valid."
        )
    return log_weight


def log_sum(logs: Sequence[float]) -> float:
    if len(logs) == 1:
        return logs[0]
    top = max(logs)
    return top + math.log(math.fsum(math.exp(log - top) for log in logs))
