"""What this process may do: how many cores it has, and whether it can use JAX at all."""

import contextlib
import importlib
import os
from collections.abc import Iterator

from jax._src import xla_bridge  # no public function tells of a backend without starting one
from threadpoolctl import threadpool_limits

_inherited_backend = False


def num_cores() -> int:
    """The cores that this process may run on, which can be fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """For many small factorisations, whose threads on a busy machine would mostly wait."""
    importlib.import_module("scipy.linalg")  # only a library that is loaded can be limited
    with threadpool_limits(1, "blas"):
        yield


def check_not_forked() -> None:
    """A fork copies JAX's runtime without its threads, and the child waits for them for ever."""
    if _inherited_backend:
        raise RuntimeError(
            "This process was forked from one that had already used JAX, and JAX hangs in such a "
            'process. Start workers with "spawn", as in multiprocessing.get_context("spawn").'
        )


def _note_fork() -> None:
    global _inherited_backend
    _inherited_backend = bool(xla_bridge._backends)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
