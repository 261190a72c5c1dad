"""The library's own errors and warnings."""

import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


class DivergenceError(FloatingPointError):
    """A chain or an optimiser blew up."""


class FitWarning(UserWarning):
    """The fit finished, but its predictions should not be trusted as they are."""


def warn(message: str, category: type[Warning] = FitWarning) -> None:
    """At the line of the user's own code that led here."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_unused(names: Sequence[str], cause: str) -> None:
    """That options were passed which have no effect."""
    if names:
        verb, them = ("is", "it") if len(names) == 1 else ("are", "them")
        warn(f"{', '.join(names)} {verb} not used, as {cause}. Leave {them} out.")
