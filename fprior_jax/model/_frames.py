"""The frame that sets `fit`'s network in the units of the data, or of a stated target."""

from typing import Any

import numpy as np

from fprior_jax._core.precision import rounded
from fprior_jax._data.dataset import filled
from fprior_jax._gp.pilot import raw_mean
from fprior_jax.likelihoods import Bounded, Likelihood, Ordinal, Semicontinuous
from fprior_jax.matching.framing import (
    COMFORTABLE,
    Limits,
    far_from_unit,
    frame_for,
    input_units,
    limits_for,
    needed,
)
from fprior_jax.networks import Framed, MonotoneMLP, Network
from fprior_jax.networks.basis import Basis
from fprior_jax.networks.trend import Formula, KnownValues
from fprior_jax.tables import Rows, Scaler


def linked(likelihood: Likelihood, rows: Rows) -> np.ndarray | None:
    """y as a table on the scale of the function, if the likelihood knows that scale."""
    offset = None if rows.exposure is None else np.log(rows.exposure)[:, None]
    return likelihood._linked(filled(rows.y.reshape(len(rows), -1)), offset)


def target_shift(rows: Rows) -> Any:
    """What was taken from y that a target knows nothing of."""
    return rows.scaler.y_shift if rows.scaler.raw and np.any(rows.scaler.y_shift) else 0.0


def offset_apart(scaler: Scaler, y: np.ndarray) -> Scaler:
    """With y's mean as its shift, if float32 would blur y under the shift that it has."""
    left = filled(y) - scaler.y_shift
    if np.any(np.abs(left.mean(axis=0)) > 1e3 * left.std(axis=0)) and np.any(np.ptp(left, axis=0)):
        return scaler.replace(y_shift=np.atleast_1d(np.nanmean(y, axis=0)), rescales_y=True)
    return scaler


def unframed(network: Network) -> Network:
    return network.network if isinstance(network, Framed) else network


def in_data_frame(
    network: Network, prior: Any, likelihood: Likelihood, rows: Rows, always: bool = False
) -> Network:
    """So that a vague target, which describes functions of unit size, suits the rows."""
    if network.find(Framed) or network.find(Basis):
        return network
    units, y = input_units(rows.x, _limits(prior), network._codes(rows.x)), linked(likelihood, rows)
    count = rows.num_functions(network.num_outputs)
    level, scale = np.zeros(count), np.ones(count)
    has_own_units = isinstance(likelihood, Bounded | Ordinal | Semicontinuous)
    if y is not None and not has_own_units:
        mean, spread = y.mean(axis=0), y.std(axis=0)
        spread = np.where(spread > 0, spread, 1)
        is_off = always or far_from_unit(spread) or np.any(np.abs(mean) > 3 * spread + 3)
        level, scale = (mean, spread) if is_off or not likelihood.rescale_y else (level, scale)
    return needed(Framed(network, *units, scale, Formula(level))) or network


def in_target_frame(network: Network, prior: Any, target: Any, rows: Rows) -> Network:
    """With the target's mean, size and known values, in place of any frame that it had."""
    network = unframed(network)
    if network.find(Framed) or network.find(Basis):
        return network
    count, codes = rows.num_functions(network.num_outputs), network._codes(rows.x)
    frame = frame_for(
        target, rows.x, count, _limits(prior), codes=codes, y_shift=target_shift(rows)
    )
    if frame is not None and isinstance(network.module, MonotoneMLP):
        frame = _monotone_frame(frame, rows.x, np.array(network.module.directions))
    return network if frame is None else frame.replace(network=network)


def _limits(prior: Any) -> Limits:
    return COMFORTABLE if prior is None else limits_for(prior)


def _monotone_frame(frame: Framed, x: np.ndarray, directions: np.ndarray) -> Framed:
    """Its mean and its known values must keep the directions too."""
    if not isinstance(frame.trend, Formula):  # the mean of curves or of runs is never exactly so
        level = np.asarray(frame._mean(rounded(x - frame.origin))).mean(axis=0)
        frame = frame.replace(trend=Formula(level))
    elif frame.trend.mean is not None:
        _check_mean(frame.trend, x, directions)
    if (known := frame.known) is None or len(known.x) == 1:
        return frame.replace(kernel=None)
    if len(directions) > 1:
        raise ValueError(
            "monotonic can keep one known value, or several if x has one input, but the target is "
            f"conditioned on {len(known.x)}. Keep one, and add the others to the data."
        )
    order = np.unique(directions[0] * np.asarray(known.x)[:, 0], return_index=True)[1]
    if np.any(np.diff(known.y[order], axis=0) < 0):
        raise ValueError(
            "The values that the target is conditioned on go against monotonic. Change the "
            "direction or those values."
        )
    known = KnownValues(known.x[order], known.y[order], known.noise_std)
    return frame.replace(kernel=None, known=known, direction=int(directions[0]))


def _check_mean(trend: Formula, x: np.ndarray, directions: np.ndarray) -> None:
    rows = x[np.linspace(0, len(x) - 1, 16).astype(int)]
    steps = np.sinh(np.linspace(-6, 6, 241))[:, None, None]  # up to 200 times the data's range
    for index in np.flatnonzero(directions):
        step = (np.arange(len(directions)) == index) * (np.ptp(x[:, index]) or 1)
        lines = (rows + steps * step).reshape(-1, len(directions))
        means = raw_mean(trend, lines, check=False).reshape(len(steps), -1)
        if np.any(directions[index] * np.diff(means, axis=0) < -1e-9 * np.abs(means[1:])):
            raise ValueError(
                f"The target's mean goes against monotonic along input {index}, in the data or "
                "beyond it. Change the direction or the mean."
            )
