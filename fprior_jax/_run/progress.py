"""Progress bars, moved from the host or from inside a caller's compiled program."""

import sys
from functools import partial
from typing import Any

import jax
from tqdm import tqdm  # its text bar: the widget warns in a notebook without ipywidgets

from fprior_jax._core.tracing import has_cpu
from fprior_jax._core.types import Array

_LOG_SECONDS = 60.0  # between two updates of a bar that goes to a file or a pipe
_open_bars: dict[str, Any] = {}


def progress_bar(label: str, total: int, done: int = 0, *, show: bool = True) -> Any:
    stream = sys.stderr  # None in a program without a console
    in_notebook = type(stream).__module__.startswith("ipykernel")
    redraws = in_notebook or getattr(stream, "isatty", bool)()
    pace: Any = {} if redraws else {"mininterval": _LOG_SECONDS, "maxinterval": _LOG_SECONDS}
    hidden = not show or stream is None
    return tqdm(desc=label, total=total, initial=done, unit="step", disable=hidden, **pace)


def report_progress(label: str, done: Array, total: int) -> None:
    """Move a bar from compiled code. `done` must not be batched, or every lane would call."""
    if has_cpu():
        jax.debug.callback(partial(_move, label, total), done)


def _move(label: str, total: int, done: Array) -> None:
    bar = _open_bars.get(label)
    if bar is None or bar.total != total or bar.n > done:
        bar = _open_bars[label] = progress_bar(label, total)
    bar.update(int(done) - bar.n)
    if done >= total:
        _open_bars.pop(label).close()
