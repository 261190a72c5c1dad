"""One entry to every method of inference."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import jax

from fprior_jax._core import checks
from fprior_jax._core.types import Key
from fprior_jax.programs import _exact
from fprior_jax.programs._errors import InferenceError
from fprior_jax.programs._handlers import handler_stack
from fprior_jax.programs._importance import importance
from fprior_jax.programs._runtime import Traced, current

_CONTINUOUS = ("nuts", "svi", "map")


def infer(
    model: Callable[..., Any],
    *args: Any,
    method: str = "exact",
    key: Key | None = None,
    **options: Any,
) -> Any:
    """The law of what `model(*args)` returns, given all that it conditions on and observes.

    An `infer` inside a program is on its own: its draws and conditions do not reach the outer one.

    | method | for | options, with their defaults |
    |---|---|---|
    | "exact" | finitely many paths | `max_paths=1_000_000`, `max_depth=1000` draws on a path |
    | "importance" | any program | `num_samples=10_000` |
    | "nuts" | continuous draws, fixed structure | `num_samples=2000` in each of `num_chains=2`, `num_warmup=1000`, `target_accept_prob=0.8` |
    | "svi" | the same | `num_samples=4000`, `num_steps=5000`, `learning_rate=0.05`, `guide` (a class of `numpyro.infer.autoguide`) |
    | "map" | the same | `num_steps=5000` |

    Args:
        model: A function that draws only with this module's primitives.
        *args: Its arguments.
        method: One of the above.
        key: A random key, for every method but "exact".
        **options: The method's options.

    Returns:
        A `Distribution`, in float64 whatever JAX's setting, or else `Samples`.

    Raises:
        InferenceError: If the conditions are impossible, or the method does not suit the program.

    Example:
        ```python
        from fprior_jax.programs import condition, flip, infer


        def two_coins():
            first, second = flip(), flip()
            condition(first or second)
            return first


        print(infer(two_coins).prob(True))  # 2/3
        ```
    """  # noqa: E501
    if not callable(model):
        raise TypeError(
            f"model must be a function, but got {type(model).__name__}. "
            "Write infer(model, argument), and not infer(model(argument))."
        )
    checks.one_of("method", method, ["exact", "importance", *_CONTINUOUS])
    run_method = _method(method)
    known = [
        name for name in inspect.signature(run_method).parameters if name not in ("run", "key")
    ]
    for name in options:
        checks.one_of(f"each option of method {method!r}", name, known)
    if method != "exact":
        options["key"] = checks.key(key)
    try:
        with _apart(method):
            return run_method(functools.partial(model, *args), **options)
    except RecursionError:
        raise InferenceError(_exact.UNBOUNDED.format(", or is too deep for Python")) from None


def _method(name: str) -> Any:
    if name not in _CONTINUOUS:
        return _exact.exact if name == "exact" else importance
    try:
        from fprior_jax.programs import _continuous, _variational
    except ImportError as error:
        raise ImportError(f"method={name!r} needs NumPyro: pip install numpyro") from error
    return {"nuts": _continuous.nuts, "svi": _variational.svi, "map": _continuous.maximise}[name]


@contextlib.contextmanager
def _apart(method: str) -> Iterator[None]:
    """Shut out the handlers and the tracing of an outer inference."""
    numpyro = sys.modules.get("numpyro")  # a program that uses it has imported it
    with contextlib.ExitStack() as stack:
        if numpyro is not None:
            handler_stack()  # from here on, each thread has its own
            hide = None if method in _CONTINUOUS else _refuse_sites
            stack.enter_context(numpyro.handlers.block(hide_fn=hide))
        if method not in _CONTINUOUS:
            if isinstance(current.get(), Traced):
                stack.enter_context(jax.ensure_compile_time_eval())
            stack.enter_context(jax.enable_x64())
        yield


def _refuse_sites(site: dict[str, Any]) -> bool:
    if site["type"] == "sample":
        raise InferenceError(
            f"The program calls NumPyro's own sample or factor (site {site['name']!r}), which "
            "this method cannot see. Use those of fprior_jax.programs, and observe for obs=."
        )
    return True
