"""Ctrl-C for compiled work that cannot be cut into short calls, such as BlackJAX's adaptation.

Python can stop waiting for such a call, but XLA would compute on, and the process could not exit.
So the work asks the host now and then whether it is still wanted.
"""

import contextlib
import itertools
import logging
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from fprior_jax._core.numerics import least
from fprior_jax._core.tracing import has_cpu
from fprior_jax._core.types import Array, PyTree

_POLL_EVERY = 61  # calls of `poll`, on average: asking the host costs as much as a small gradient
_tickets = itertools.count()
_wanted: set[int] = set()


class _Abandoned(Exception):
    """Ends a compiled call that nobody waits for any more."""


@contextlib.contextmanager
def interruptible() -> Iterator[Array]:
    """A ticket for `poll`. Work that holds it is abandoned when this block ends."""
    ticket = next(_tickets)
    _wanted.add(ticket)
    try:
        yield np.array(ticket, np.int32)
    finally:
        _wanted.discard(ticket)


def poll(ticket: Array, position: PyTree) -> None:
    """Call this often from compiled code. The bits of the moving `position` say when to ask."""
    if not has_cpu():
        return
    first = jax.lax.stop_gradient(jnp.ravel(jax.tree.leaves(position)[0])[0])
    bits = jax.lax.bitcast_convert_type(first.astype(jnp.float32), jnp.uint32)
    due = least(jnp.isfinite(first) & (bits % _POLL_EVERY > 0)) == 0
    jax.lax.cond(due, lambda: jax.debug.callback(_check, ticket), lambda: None)


def _check(ticket: Array) -> None:
    if int(ticket) not in _wanted:
        logging.getLogger("jax._src.debugging").addFilter(_is_no_abandonment)
        raise _Abandoned


def _is_no_abandonment(record: logging.LogRecord) -> bool:
    """JAX logs every exception of a callback, with its traceback. This one is no failure."""
    return not (record.exc_info and record.exc_info[0] is _Abandoned)
