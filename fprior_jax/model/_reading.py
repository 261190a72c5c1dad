"""How `fit` reads the data, and the units that it puts them in."""

import dataclasses
from typing import Any

import numpy as np

from fprior_jax import likelihoods
from fprior_jax._core import checks
from fprior_jax._core.errors import warn
from fprior_jax._core.records import RECORDS
from fprior_jax._core.types import ArrayLike
from fprior_jax._data import frames
from fprior_jax._data.columns import bare, check_places, column_names
from fprior_jax._data.dataset import Dataset
from fprior_jax._data.stated import Use
from fprior_jax._data.wild import tamed
from fprior_jax.likelihoods import ClassLikelihood, Likelihood
from fprior_jax.model._arguments import Arguments
from fprior_jax.model._case import Case
from fprior_jax.model._frames import offset_apart
from fprior_jax.networks import MLP, Bare, Network, Tabular
from fprior_jax.tables import Reading, Scaler
from fprior_jax.targets import Belief, Target, check_columns, split_unknown


def read(x: ArrayLike, y: ArrayLike, by_row: dict[str, Any], given: Arguments) -> Dataset:
    """`by_row` holds any of the arguments `BY_ROW`."""
    stated, rest = split_unknown(given.target)
    has_belief = given.target is not None or given.points is not None
    is_open = given.is_open or (rest is not None and given.network is None)
    reading = Reading(
        _classifies(given),
        given.columns,
        adapts=is_open or (not has_belief and _needs_adapting(x, given)),
        selects=is_open,
        monotonic=given.monotonic,
        like=_earlier_scaler(x, given),
        uses=_uses(stated, given, rest is not None),
        rest=None if rest is None else rest.use,
    )
    data = reading.read(x, y, **by_row)
    if given.task is None and not reading.labels and _is_boolean(y):
        warn(
            "y holds True and False, and is fitted as the numbers 1 and 0. For a classifier, "
            'pass task="classification"; to silence this, task="regression".'
        )
    _check_parts(data, given)
    return data


def _uses(stated: Any, given: Arguments, has_rest: bool) -> tuple[Use, ...] | None:
    """A kernel for standardised data takes the inputs of a network, unless it names its columns."""
    uses = stated._uses() if isinstance(stated, Target) else None
    if given.standardizes and any(use.in_days for use in uses or ()):
        raise ValueError(
            "The target has a length of time, but with standardize=True its columns have no units. "
            "Leave standardize out, and state the target in the data's own units."
        )
    if has_rest:
        return tuple(
            uses if uses is not None else [Use("the target", is_kernel=False)] * bool(stated)
        )
    if uses is None or (given.standardizes and not any(u.columns or u.compares for u in uses)):
        return None
    takes_all = given.network or given.prior or given.monotonic or given.points is not None
    return (*uses, *[Use("the network", is_kernel=False)] * bool(takes_all or not uses))


def _classifies(given: Arguments) -> bool:
    of_labels = isinstance(given.likelihood, ClassLikelihood)
    task = given.task or ("classification" if of_labels else "regression")
    checks.one_of("task", task, ("regression", "classification"))
    is_built_in = of_labels or any(kind in RECORDS for kind in type(given.likelihood).__mro__)
    if is_built_in and of_labels != (task == "classification"):
        raise ValueError(
            f"likelihood is {type(given.likelihood).__name__}, which does not suit task={task!r}. "
            "Labels need Bernoulli or Categorical, and numbers one of the others."
        )
    return task == "classification"


def _is_boolean(y: ArrayLike) -> bool:
    return any(isinstance(value, bool | np.bool_) for value in frames.objects("y", y).flat[:100])


def _needs_adapting(x: ArrayLike, given: Arguments) -> bool:
    """A network of the user's takes numbers by position. A perceptron may be an earlier fit's."""
    network = given.network
    if network is not None and type(network.module) is not MLP:
        return False
    if network is not None and (network.find(Tabular) or _is_widened(network)):
        return True
    return frames.is_table(x) and any(c.kind != "number" for c in frames.read_columns("x", x))


def _is_widened(network: Network) -> bool:
    return (bare := network.find(Bare)) is not None and bare.input_shape != network.input_shape


def _earlier_scaler(x: ArrayLike, given: Arguments) -> Scaler | None:
    """That of the prior's fit, if its weights go with inputs that are not just the columns."""
    scaler = None if given.source is None or given.columns is not None else given.source.scaler
    if scaler is None or scaler.encoder is None or scaler.encoder.keeps_columns:
        return None
    names = column_names("x", x)
    is_same = {*map(bare, names)} == {*map(bare, scaler.columns)}
    return scaler if is_same or not names or not scaler.columns else None


def _check_parts(data: Dataset, given: Arguments) -> None:
    """The arguments that are tables too, or that take the table's columns by position."""
    check_columns(given.target, data.columns, data.y_columns)
    if hasattr(given.points, "shape"):
        check_places("points", column_names("points", given.points), data.columns)
    shape = getattr(given.network, "input_shape", None)
    data = data.without_stated()
    if data.encoder and not data.encoder.keeps_columns and shape not in (None, data.x.shape[1:]):
        raise ValueError(
            f"network takes inputs of shape {shape}, but x has text or missing values, and is "
            f"encoded as {data.x.shape[1]} inputs. Build the network with that many, or pass "
            "hidden= in its place."
        )


def default_scaler(case: Case, network: Network | None) -> Scaler:
    given, standardize = case.given, case.given.standardizes
    codes = False if network is None else network._codes(case.data.x)
    rescale_y = (
        standardize and not (case.has_labels or case.is_term) and _may_rescale_y(given.likelihood)
    )
    rescale_y &= given.likelihood is not None or not case.pilot.keeps_units
    data = case.data
    if rescale_y and given.likelihood is None and case.belief is network is None:
        # The default noise has heavy tails, so outliers need not set the scale.
        data = dataclasses.replace(data, y=tamed(data.y, data.cells))
    scaler = Scaler._for(data, inputs=np.logical_not(codes) & standardize, targets=rescale_y)
    if standardize and not case.is_term:
        return scaler
    scaler, earlier = scaler.replace(raw=True), getattr(given.source, "scaler", scaler)
    if earlier.raw and earlier.rescales_y and not given.match:  # the prior's mean lacks this shift
        return scaler.replace(y_shift=earlier.y_shift, rescales_y=True)
    return offset_apart(scaler, case.data.y) if _may_shift_y(case) else scaler


def _may_shift_y(case: Case) -> bool:
    """Whether an offset can be taken out of y, and out of the target too."""
    given = case.given
    is_additive = not case.has_labels and (given.likelihood or likelihoods.Gaussian()).rescale_y
    follows = given.match and (given.target is None or Belief.of(given.target) is not None)
    return bool(is_additive and not case.pilot.keeps_units and follows)


def _may_rescale_y(likelihood: Likelihood | None) -> bool:
    if likelihood is None:
        return True
    if likelihood._has_predict() and likelihood.rescale_y is None:
        warn(
            f"The likelihood {type(likelihood).__name__} does not say whether y may be rescaled, "
            "so fit standardises y, which is wrong for counts or positive amounts. In its class, "
            "set rescale_y = True or rescale_y = False."
        )
        return True
    return likelihood._has_predict() and bool(likelihood.rescale_y)


def with_stated(scaler: Scaler, data: Dataset) -> Scaler:
    """For a sum's stated inputs too. They lose only a whole number, so whole ones stay exact."""
    stated = data.x[:, len(scaler.x_shift) :]
    shift, scale = np.round(np.median(stated, axis=0)), np.ones(stated.shape[1])
    x_shift, x_scale = np.r_[scaler.x_shift, shift], np.r_[scaler.x_scale, scale]
    return scaler.replace(x_shift=x_shift, x_scale=x_scale, encoder=data.encoder)
