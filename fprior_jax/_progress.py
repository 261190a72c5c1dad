"""Progress bars, driven from the host or from inside a caller's compiled program."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
from tqdm import tqdm  # its text bar: the widget warns in a notebook without ipywidgets

from fprior_jax._component import Array

_SPAN_SECONDS = 1.0  # long enough to hide a call's overhead, short enough to answer Ctrl-C
_open_bars: dict[str, Any] = {}


def bar(label: str, total: int, done: int = 0, *, show: bool = True) -> Any:
    return tqdm(desc=label, total=total, initial=done, unit="step", disable=not show)


def spans(
    label: str, done: int, total: int, furthest: Callable[[int], int], *, show: bool
) -> Iterator[tuple[int, int]]:
    """Cut the steps from `done` to `total` into (start, stop) spans that take about a second each.

    A span that begins at `start` ends at `furthest(start)` or earlier.
    """
    length = 10
    with bar(label, total, done, show=show) as progress:
        while done < total:
            stop, began = min(total, done + length, furthest(done)), time.perf_counter()
            yield done, stop
            rate = (stop - done) / (time.perf_counter() - began)
            length = max(1, min(50 * length, int(rate * _SPAN_SECONDS)))
            progress.update(stop - done)
            done = stop


def report(label: str, done: Array, total: int) -> None:
    """Move a bar from compiled code. `done` must not be batched, or every lane would call."""
    jax.debug.callback(partial(_move, label, total), done)


def _move(label: str, total: int, done: Array) -> None:
    progress = _open_bars.get(label)
    if progress is None or progress.total != total or progress.n > done:
        progress = _open_bars[label] = bar(label, total)
    progress.update(int(done) - progress.n)
    if done >= total:
        _open_bars.pop(label).close()
