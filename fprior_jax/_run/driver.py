"""The one host loop, for matching and for sampling.

It runs a compiled loop in short calls, and between two of them there is room for Ctrl-C, the
progress bar, a checkpoint and the check for divergence.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from fprior_jax._core.types import PyTree
from fprior_jax._run.hosts import Hosts
from fprior_jax._run.progress import progress_bar

_CALL_SECONDS = 1.0  # long enough to hide a call's overhead, short enough to answer Ctrl-C
_FIRST_CALL_STEPS = 10


class Loop(Protocol):
    """A compiled loop that can stop after any step."""

    label: str
    hosts: Hosts  # those that run it together
    num_steps: int

    def furthest(self, start: int) -> int:
        """The last step that a call which begins after `start` steps can reach."""

    def advance(self, carry: Any, start: int, stop: int) -> Any:
        """Take these steps. It raises an error if the loop has diverged."""

    def snapshot(self, carry: Any, done: int) -> PyTree:
        """What a checkpoint needs in order to go on from here."""


class Saver(Protocol):
    def offer(self, done: int, snapshot: Callable[[], PyTree]) -> None:
        """Note the progress, and save it if that is due."""

    def flush(self) -> None:
        """Save the progress that was last offered."""


def drive(loop: Loop, carry: Any, done: int, saver: Saver, *, progress: bool) -> Any:
    """Take the steps that remain after `done`, and return the last carry."""
    length = _FIRST_CALL_STEPS
    try:
        with progress_bar(loop.label, loop.num_steps, done, show=progress) as bar:
            while done < loop.num_steps:
                length = loop.hosts.agreed("a call's length", length)  # each has its own clock
                stop = min(loop.num_steps, done + length, loop.furthest(done))
                began = time.perf_counter()
                carry = loop.advance(carry, done, stop)
                rate = (stop - done) / (time.perf_counter() - began)
                saver.offer(stop, partial(loop.snapshot, carry, stop))
                bar.update(stop - done)
                done, length = stop, max(1, min(50 * length, int(rate * _CALL_SECONDS)))
    finally:
        saver.flush()
    return carry
