"""What this process may do: how many cores it has, and whether it can use JAX at all."""

import os

from jax._src import xla_bridge  # no public function tells of a backend without starting one

_inherited_backend = False


def num_cores() -> int:
    """The cores that this process may run on, which can be fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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
