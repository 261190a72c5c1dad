"""`fit`'s first step: the user's data as a `Dataset`, with a warning for anything odd in it."""

import dataclasses
import functools
import warnings
from typing import Any

import numpy as np

from fprior_jax import measurement
from fprior_jax._core import checks
from fprior_jax._core.types import ArrayLike
from fprior_jax._data import frames, tables, wild
from fprior_jax._data.columns import check_places, column_names, in_order, target_names
from fprior_jax._data.dataset import Dataset, filled
from fprior_jax._data.encoder import NEW, Encoder
from fprior_jax._data.labels import class_array, encode_labels, missing_labels, read_labels
from fprior_jax._data.reading import (
    choose_encoder,
    overruled,
    with_effects,
    with_effects_again,
    with_new_limits,
)
from fprior_jax._data.scaler import Scaler
from fprior_jax._data.screening import screened
from fprior_jax.likelihoods import Gaussian, Ordinal
from fprior_jax.likelihoods._classes import ClassLikelihood
from fprior_jax.likelihoods._noise import AdditiveNoise
from fprior_jax.likelihoods._positive import CountLikelihood
from fprior_jax.likelihoods._shaped import Bounded, Correlated
from fprior_jax.model._arguments import Arguments
from fprior_jax.model._defaults import Defaults
from fprior_jax.networks._monotone import signs_of
from fprior_jax.posterior import FitWarning
from fprior_jax.targets._base import check_columns

_BUILT_IN = ClassLikelihood, AdditiveNoise, CountLikelihood, Bounded, Correlated, Ordinal


def describe(
    x: ArrayLike,
    y: ArrayLike,
    rows: dict[str, ArrayLike | None],
    given: Arguments,
    defaults: Defaults,
    earlier: Scaler | None = None,
) -> Dataset:
    """`rows` holds the mask, the sample weights and the exposure.

    Given the scaler of an earlier fit, columns and labels are read as they were then.
    """
    if earlier is not None:
        x, y = in_order("x", x, earlier.columns), in_order("y", y, earlier.y_columns)
    classify, notes = _classifies(y, given), list[str]()
    is_table = frames.is_table(x) or _num_axes(x) in (1, 2)
    columns = frames.read_columns("x", x) if is_table else []
    if not columns or not len(columns[0].values):
        x = tables.rows("x", x, tables.mask(rows["mask"]))
    keep, weights, by_row = _rows_to_use(len(columns[0].values if columns else x), rows)
    adapt = defaults.adapts_to_tables and given.states_no_function
    if classify:
        keep = _without(missing_labels(y), keep, notes)
        classes, targets = read_labels(y, keep)
        if earlier is not None and earlier.classes is not None:
            labels, classes = class_array(classes)[targets], earlier.classes
            targets = np.asarray(encode_labels(labels, classes))
    else:
        trims = adapt and given.likelihood is None
        classes, (targets, keep) = None, _numbers(y, columns, keep, trims, notes)
        if given.task is None and _is_boolean(y, keep):
            notes.append(
                "y holds True and False, and is fitted as the numbers 1 and 0. For a classifier, "
                'pass task="classification"; to silence this, task="regression".'
            )
    names, encoder, exposure = column_names("x", x), None, None
    weights = None if weights is None else weights[keep]
    if weights is not None and weights.mean() < 0.1:
        notes.append(
            f"sample_weight adds up to {weights.sum():.3g}, so the {len(weights)} rows count as "
            "that many. Unless that is meant, scale the weights to average 1."
        )
    if columns:
        columns = [column.rows(keep) for column in columns]
        as_numbers = np.eye(len(classes))[targets] if classes else targets.reshape(len(targets), -1)
        if earlier is None:
            encoder, codes, inputs = _encoded(columns, names, as_numbers, weights, given, defaults)
        else:
            encoder, codes, inputs = _encoded_again(
                columns, earlier, as_numbers, weights, adapt and given.points is None, notes
            )
        notes += _wild_inputs(columns, codes, encoder, np.flatnonzero(keep))
    elif given.columns is not None:
        raise ValueError("columns is for tables, but x holds images. Leave it out.")
    else:
        codes = inputs = np.asarray(x)[keep]
    if rows["exposure"] is not None:
        offset = (given.likelihood or Gaussian())._offset(rows["exposure"], keep, keep)
        exposure = np.exp(np.asarray(offset))[keep, 0]
    y_names = target_names(y)
    data = Dataset(inputs, targets, names, y_names, classes, exposure, weights, encoder, codes)
    data = dataclasses.replace(data, by_row=by_row + ("exposure",) * (exposure is not None))
    if earlier is not None:
        data = dataclasses.replace(data, columns=earlier.columns, y_columns=earlier.y_columns)
        earlier._check_suits(data)
    _check_parts(data, given)
    for note in notes + _copies(codes.reshape(len(codes), -1), targets):
        warnings.warn(note, FitWarning, stacklevel=3 if earlier is None else 4)
    return data


def _num_axes(x: ArrayLike) -> int:
    try:
        return np.ndim(x)
    except ValueError:  # its rows differ in length, as `tables.rows` will say
        return 0


def _classifies(y: ArrayLike, given: Arguments) -> bool:
    of_labels = isinstance(given.likelihood, ClassLikelihood)
    task = given.task or ("classification" if of_labels else "regression")
    checks.one_of("task", task, ("regression", "classification"))
    classify = task == "classification"
    if isinstance(given.likelihood, _BUILT_IN) and of_labels != classify:
        raise ValueError(
            f"likelihood is {type(given.likelihood).__name__}, which does not suit task={task!r}. "
            "Labels need Bernoulli or Categorical, and numbers one of the others."
        )
    if not classify and any(isinstance(first, str) for first in np.asarray(y, object).flat[:1]):
        raise ValueError(
            'y holds text. If these are labels, pass task="classification"; if they are numbers, '
            "convert them."
        )
    return classify


def _is_boolean(y: ArrayLike, keep: np.ndarray) -> bool:
    return isinstance(np.asarray(y, object)[keep].flat[0], bool | np.bool_)


def _rows_to_use(
    count: int, rows: dict[str, Any]
) -> tuple[np.ndarray, np.ndarray | None, tuple[str, ...]]:
    """Their mask, any weights other than 1, and the names of the arguments that had an effect."""
    keep = np.ones(count, bool)
    if rows["mask"] is not None:
        keep = np.asarray(tables.mask(rows["mask"]))
        tables.same_length("x", np.empty(count), "mask", keep)
    used = ("mask",) * (not keep.all())
    if (weights := tables.weights(rows["sample_weight"], count, keep)) is None:
        return keep, None, used
    used += ("sample_weight",) * bool(np.any(weights[keep] != 1))
    keep = keep & (np.asarray(weights) > 0)
    return keep, None if np.all(weights[keep] == 1) else np.asarray(weights), used


def _without(missing: np.ndarray, keep: np.ndarray, notes: list[str]) -> np.ndarray:
    tables.same_length("x", keep, "y", missing)
    if not np.any(keep & ~missing):
        raise ValueError("y is missing in every row. Check how it was read.")
    if count := int(np.sum(keep & missing)):
        notes.append(
            f"y is missing in {count} row{'s' * (count > 1)}, first in row "
            f"{np.argmax(keep & missing)}. Such rows are left out."
        )
    return keep & ~missing


def _numbers(
    y: ArrayLike, columns: list[frames.Column], keep: np.ndarray, trims: bool, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The targets of the rows that have some, and those rows. A wild value may become a gap."""
    array = tables.numbers("y", y)
    if array.ndim and array.size:
        tables.same_length("x", keep, "y", array)
    table = np.array(tables.rows("y", y, keep, gaps=True))
    if table.ndim > 2:
        raise ValueError(f"y must be (rows,) or (rows, outputs), but has shape {table.shape}.")
    table[~keep] = np.nan
    keep = _without(np.isnan(table).all(axis=1), keep, notes)
    for name, values in zip(target_names(y) or range(table.shape[1]), table.T, strict=True):
        whole = "y" if table.shape[1] == 1 else f"Column {name!r} of y"
        if np.isnan(values).all():
            raise ValueError(f"{whole} is missing in every row. Drop it.")
        found = wild.wild_targets(values)
        if found.any() and not wild.is_explained(found, columns):
            outcome = (
                "Such values are left out. To keep them, pass a likelihood."
                if trims
                else "Such values are fitted as they are, and may spoil the other rows."
            )
            notes.append(f"{whole} has {wild.in_words(values, found, range(len(keep)))}. {outcome}")
            values[found & trims] = np.nan
    keep = keep & ~np.isnan(table).all(axis=1)
    return table[keep, 0] if array.ndim == 1 else table[keep], keep


def _encoded(
    columns: list[frames.Column],
    names: tuple[Any, ...],
    y: np.ndarray,
    weights: np.ndarray | None,
    given: Arguments,
    defaults: Defaults,
) -> tuple[Encoder, np.ndarray, np.ndarray]:
    """The encoder, and the rows' codes and inputs. y is a table of numbers."""
    told, earlier = overruled(given.columns, names, len(columns)), given.inherited
    directed = np.flatnonzero(
        signs_of(
            "monotonic", {} if given.monotonic is None else given.monotonic, names, len(columns)
        )
    )
    # A released program's parts take numbers by position. A perceptron for any other table may be
    # that of an earlier fit, and so needs the table read as it was then.
    is_perceptron = earlier is not None and earlier.num_rows is not None
    is_numeric = all(column.kind == "number" for column in columns)
    is_open = defaults.adapts_to_tables and given.target is given.points is None
    adapt = is_open and (given.states_no_function or (is_perceptron and not is_numeric))
    weights = np.ones(len(y)) if weights is None else weights
    read = functools.partial(choose_encoder, columns, weights, adapt=adapt, plain=directed.tolist())
    encoder, codes = read(told)
    # Columns are dropped or added by what y says of them, unless something fixes their number.
    is_free = adapt if earlier is None else is_open and earlier.num_inputs != len(encoder.sources)
    if is_free and (kept := screened(np.asarray(encoder.features(codes)), filled(y))) is not None:
        idle = set(encoder.sources.tolist()) - {*encoder.sources[kept], *told, *directed}
        encoder, codes = read(told | dict.fromkeys(idle, "irrelevant"))
    may_be_labels = is_free and defaults.finds_labels
    numbers = [
        p for p in encoder.quantities.tolist() if p not in (*told, *directed)
    ] * may_be_labels
    encoder, inputs = with_effects(encoder, codes, numbers, y, weights)
    return encoder, codes, inputs


def _encoded_again(
    columns: list[frames.Column],
    earlier: Scaler,
    y: np.ndarray,
    weights: np.ndarray | None,
    adapt: bool,
    notes: list[str],
) -> tuple[Encoder, np.ndarray, np.ndarray]:
    """The same by an earlier encoder, of which only the levels' effects and the limits change."""
    if (encoder := earlier.encoder) is None:
        raise ValueError("x is a table, but the model was fitted on images. Pass images.")
    codes = encoder._codes("x", columns)
    is_new = encoder.unknown(codes).any(axis=0) & ~np.isin(np.arange(len(columns)), encoder.flagged)
    is_new &= ~encoder._has_levels | np.any(codes == NEW, axis=0)
    for place in np.flatnonzero(is_new):
        what = "a new level" if encoder._has_levels[place] else "its first gap"
        notes.append(
            f"Column {columns[place].name!r} has {what}, for which the network has no input. To "
            "learn what it means, call fit."
        )
    weights = np.ones(len(y)) if weights is None else weights
    encoder = with_new_limits(encoder, codes) if adapt else encoder
    encoder, inputs = with_effects_again(encoder, codes, y, weights)
    return encoder, codes, inputs


def _wild_inputs(
    columns: list[frames.Column], codes: np.ndarray, encoder: Any, rows: np.ndarray
) -> list[str]:
    found = [
        f"column {columns[place].name!r} has {wild.in_words(codes[:, place], mask, rows)}"
        for place in encoder.quantities
        if (mask := wild.wild(codes[:, place])).any()
    ]
    if not found:
        return []
    outcome = "Such values are fitted as they are, and may spoil the other rows."
    if np.isfinite(encoder.limits).any():
        outcome = "Such values are drawn in towards the rest. If they mean 'missing', use NaN."
    more = f"; and so have {len(found) - 3} more" * (len(found) > 3)
    return [f"In x, {'; '.join(found[:3])}{more}. {outcome}"]


def _copies(codes: np.ndarray, y: np.ndarray) -> list[str]:
    """Rows of few values agree by chance, so they are compared with shuffled columns."""
    table = np.nan_to_num(np.column_stack([codes, y]), nan=np.pi * 1e300)
    if table.shape[1] > 2000:  # images
        return []
    counts = []
    for rows in (table, np.random.default_rng(0).permuted(table, axis=0)):
        counts.append(len(rows) - len({hash(row.tobytes()) for row in rows}))
    if counts[0] <= max(10 * counts[1], len(table) / 100):
        return []
    return [
        f"{counts[0]} of the {len(table)} rows are exact copies of others. Each counts as new "
        "evidence, which narrows the intervals. Unless they are separate observations, drop them."
    ]


def _check_parts(data: Dataset, given: Arguments) -> None:
    """The arguments that are tables too, or that take the table's columns by position."""
    check_columns(given.target, data.columns, data.y_columns)
    if hasattr(given.points, "shape"):
        check_places("points", column_names("points", given.points), data.columns)
        given.points = measurement.fixed(given.points)
    shape = getattr(given.network, "input_shape", None)
    if data.encoder and not data.encoder.keeps_columns and shape not in (None, data.x.shape[1:]):
        raise ValueError(
            f"network takes inputs of shape {shape}, but x has text or missing values, and is "
            f"encoded as {data.x.shape[1]} inputs. Build the network with that many, or pass "
            "hidden= in its place."
        )
