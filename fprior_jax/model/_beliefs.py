"""The choices that keep a stated belief: a network shaped by it, or a frame and directions."""

from typing import Any

import numpy as np

from fprior_jax import measurement
from fprior_jax._core.precision import rounded
from fprior_jax._core.trees import adopt
from fprior_jax._data.dataset import filled
from fprior_jax.last_layer._pilot import at_mode, is_conjugate, pilot, raw_mean
from fprior_jax.last_layer._solve import checked_rows
from fprior_jax.likelihoods import Bounded, Likelihood, Ordinal
from fprior_jax.matching._units import (
    COMFORTABLE,
    far_from_unit,
    frame_for,
    input_units,
    limits_for,
    needed,
)
from fprior_jax.model._case import Case
from fprior_jax.networks import Network, monotone
from fprior_jax.networks._anchors import with_anchors
from fprior_jax.networks._basis import Basis
from fprior_jax.networks._frame import Frame
from fprior_jax.networks._monotone import MonotoneMLP
from fprior_jax.networks._shaping import curve_units, kernel_units
from fprior_jax.networks._stage import Formula, Pins
from fprior_jax.priors import Prior
from fprior_jax.targets._hierarchical import Belief

_NOISE_MARGIN = 9  # an inferred noise's variance may prove this much smaller than the pilot's


def linked(case: Case, likelihood: Likelihood, y: np.ndarray) -> np.ndarray | None:
    """y as a table on the scale of the function, if the likelihood knows that scale."""
    exposure = case.data.exposure
    offset = None if exposure is None else np.log(exposure)[:, None]
    return likelihood._linked(filled(y.reshape(len(y), -1)), offset)


def spread_of(values: np.ndarray) -> np.ndarray:
    """Of each column. One that never varies gets its own size, or 1."""
    spread = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.abs(values[0]))
    return np.where(spread > 0, spread, 1)


def shaped_network(
    case: Case,
    likelihood: Likelihood,
    x: np.ndarray,
    y: np.ndarray,
    sizes: tuple[int, int],
    y_shift: Any,
) -> Network | None:
    """The network that is the target, if there is one. `sizes` counts its targets and outputs."""
    given, defaults = case.given, case.defaults
    points = None if given.points is None else measurement._typical(given.points)
    if (belief := Belief.of(case.belief)) is None:
        units = curve_units(given.target, x, *sizes, points)
        return None if units is None else units.network(x.shape[1:])
    basis = kernel_units(belief, x, *sizes, y_shift)
    relative = rounded(x.reshape(len(x), -1) - basis.origin)
    rows = checked_rows(
        relative, likelihood, sizes[1], y.reshape(len(y), -1), case.data.exposure, case.data.weights
    )
    first, limit = pilot(basis, likelihood, rows), defaults.max_units
    basis = at_mode(basis, first.mode, rows.x)
    if not is_conjugate(likelihood) or "sampler" in given.sampling:
        limit = int(np.clip(defaults.max_sampled_size // len(x), 64, limit))
    noise_variance = first.noise_variance / (1 if first.evidence is None else _NOISE_MARGIN)
    noise_variance /= rows.weights.mean()
    return with_anchors(basis, x, noise_variance, limit, points).network(x.shape[1:])


def network_of(prior: Any) -> Network | None:
    """The prior of a shaped network carries it, as the weights mean nothing without the units."""
    basis = prior._frame if isinstance(prior, Prior) else None
    return basis.network(basis.origin.shape) if isinstance(basis, Basis) else None


def framed_network(
    case: Case,
    network: Network,
    likelihood: Likelihood,
    x: np.ndarray,
    y: np.ndarray,
    num_targets: int,
    y_shift: Any,
) -> Network:
    """`network` with the directions, and set in the units of the target or else of the data."""
    given = case.given
    if case.directions:
        network = monotone(network, dict(enumerate(case.directions)), num_outputs=num_targets)
    if not given.match and isinstance(given.prior, Prior):
        return given.prior.framed(network)
    if not (given.match and case.defaults.honours_beliefs) or network._stage is not None:
        return network
    codes, limits = (
        network._codes(x),
        COMFORTABLE if given.prior is None else limits_for(given.prior),
    )
    if given.target is None:
        units = input_units(x, limits, codes)
        frame = _data_frame(units, linked(case, likelihood, y), likelihood, num_targets)
    else:
        target = adopt("target", given.target, "sample")
        frame = frame_for(target, x, num_targets, limits, codes=codes, y_shift=y_shift)
    if frame is not None and isinstance(network.module, MonotoneMLP):
        frame = _monotone_frame(frame, x, np.array(network.module.directions))
    return network if frame is None else network.replace(_stage=frame)


def _data_frame(
    x_units: tuple[np.ndarray, np.ndarray],
    y: np.ndarray | None,
    likelihood: Likelihood,
    num_targets: int,
) -> Frame | None:
    """The default target describes functions of unit size."""
    level, scale = np.zeros(num_targets), np.ones(num_targets)
    if y is not None and not isinstance(likelihood, Bounded | Ordinal):  # those are of unit size
        mean, spread = y.mean(axis=0), y.std(axis=0)
        spread = np.where(spread > 0, spread, 1)
        if (
            not likelihood.rescale_y
            or far_from_unit(spread)
            or np.any(np.abs(mean) > 3 * spread + 3)
        ):
            level, scale = mean, spread
    return needed(Frame(*x_units, scale, Formula(level)))


def _monotone_frame(frame: Frame, x: np.ndarray, directions: np.ndarray) -> Frame:
    """Its mean and its pins must keep the directions too."""
    if not isinstance(frame.trend, Formula):  # the mean of curves or of runs is never exactly so
        level = np.asarray(frame.mean(rounded(x - frame.origin))).mean(axis=0)
        frame = frame.replace(trend=Formula(level))
    elif frame.trend.mean is not None:
        _check_mean(frame.trend, x, directions)
    if (pins := frame.pins) is None or len(pins.x) == 1:
        return frame.replace(kernel=None)
    if len(directions) > 1:
        raise ValueError(
            "monotonic can keep one known value, or several if x has one input, but the target is "
            f"conditioned on {len(pins.x)}. Keep one, and add the others to the data."
        )
    order = np.unique(directions[0] * np.asarray(pins.x)[:, 0], return_index=True)[1]
    if np.any(np.diff(pins.y[order], axis=0) < 0):
        raise ValueError(
            "The values that the target is conditioned on go against monotonic. Change the "
            "direction or those values."
        )
    pins = Pins(pins.x[order], pins.y[order], pins.noise_std)
    return frame.replace(kernel=None, pins=pins, direction=int(directions[0]))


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
