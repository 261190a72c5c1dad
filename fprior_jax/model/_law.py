"""Checks of a law against the rows: its outputs, and what it makes of their columns."""

from typing import Any

import numpy as np

from fprior_jax._core.errors import warn
from fprior_jax._core.interpreter import jit_if_large
from fprior_jax._core.precision import rounded
from fprior_jax.tables import Rows
from fprior_jax.targets import Parametric

_NUM_PROBED = 16
_law_values = jit_if_large(Parametric.values)


def checked_law(law: Parametric, sizes: tuple[int, int], rows: Rows) -> tuple[tuple[int, str], ...]:
    """It returns the inputs whose levels the law reads, each with its column's name."""
    x = rows._stated_x
    if (count := law.checked_outputs(x)) != sizes[0] or sizes[1] != sizes[0]:
        raise ValueError(
            f"law has {count} output{'s' * (count > 1)}, but y and the likelihood need {sizes[1]}. "
            "Return a column for each target; and for noise that depends on x, add unknown()."
        )
    points = np.unique(x, axis=0)
    points = rounded(points[np.linspace(0, len(points) - 1, _NUM_PROBED).astype(int)])
    shocks = rounded(np.linspace(0.3, 0.9, law.size))  # the prior's median may switch a term off
    usual = np.asarray(_law_values(law, shocks, points))

    def differs(other: np.ndarray, expected: np.ndarray) -> bool:
        found, size = np.asarray(_law_values(law, shocks, other)), np.ptp(usual, axis=0)
        return bool(np.any(abs(found - expected) > 0.01 * size + 1e-4 * abs(expected)))

    later = np.maximum(np.arange(_NUM_PROBED), _NUM_PROBED // 2)
    if differs(points[later], usual[later]):
        raise ValueError(
            "law's value at a point depends on the other points, so its forecasts would be wrong. "
            "If it solves an ODE, start that at a fixed time, as by jnp.append(-1e-6, x[:, 0])."
        )
    encoder: Any = rows.scaler.encoder
    encoder = encoder.stated or encoder
    categories = []
    for place, column in enumerate(encoder.quantities.tolist()):
        name = repr(rows.scaler.columns[column] if rows.scaler.columns else column)
        kind, is_own = encoder.kinds[column], np.arange(x.shape[1]) == place
        ends = (rounded(np.where(is_own, end(x, axis=0), points)) for end in (np.min, np.max))
        is_read = any(differs(own, usual) for own in ends)
        if is_read and (
            column in encoder.flagged or (kind == "category" and x[:, place].min() < 0)
        ):
            raise ValueError(f"law reads the column {name}, which has gaps. Fill those in.")
        categories += [(place, name)] * (is_read and kind == "category")
        if kind == "date" and not np.any(np.ptp(usual, axis=0) > 0.05 * abs(usual).max(axis=0)):
            warn(
                f"law hardly changes over the rows. It gets {name} as days since 1970, about "
                f"{x[0, place]:,.0f}. If it counts from a start, subtract that from the dates."
            )
    return tuple(categories)
