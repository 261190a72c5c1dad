"""JAX's primitives in NumPy, for `interpreter`.

A rule takes a primitive's operands, and then those of its parameters that it names. A random key
is one uint64, which holds its two words.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import scipy

Axes = Sequence[int]
# Parameters that change no value, once a result has the type that JAX expects of it.
IGNORED = {
    *("precision", "preferred_element_type", "out_dtype", "dtype", "index_dtype", "weak_type"),
    *("sharding", "out_sharding", "memory_space", "impl", "conjugate_a"),
    *("indices_are_sorted", "unique_indices", "update_jaxpr", "update_consts"),
    *("accuracy", "unroll"),
}
SEVERAL = {"optimization_barrier", "split", "unstack"}  # whose rules return a sequence
USUAL = {"num_streams": 1}  # parameters that some releases of JAX have, at the value assumed here


def _special(name: str) -> Callable[..., Any]:
    return lambda *operands: getattr(scipy.special, name)(*operands)  # imported on first use


def _div(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y  # which rounds towards zero


def _converted(x: np.ndarray, *, new_dtype: np.dtype) -> np.ndarray:
    if x.dtype.kind == "f" and new_dtype.kind in "iu":  # XLA saturates, and takes NaN for 0
        limits = np.iinfo(new_dtype)
        inner = np.nan_to_num(x.astype(float)).clip(limits.min).astype(new_dtype)
        return np.where(x >= limits.max, limits.max, inner)
    return x


def _rounded(x: np.ndarray, *, rounding_method: Any) -> np.ndarray:
    is_tie = (abs(x) % 1 == 0.5) & (rounding_method == jax.lax.RoundingMethod.AWAY_FROM_ZERO)
    return np.where(is_tie, x + np.sign(x) / 2, np.rint(x))


def _integer_power(x: np.ndarray, *, y: int) -> np.ndarray:
    """By products, as `pow` is slow on negative numbers."""
    if y < 0:
        return 1 / _integer_power(x, y=-y)
    return functools.reduce(np.multiply, [x] * y) if y else np.ones_like(x)


def _shifted_right(x: np.ndarray, count: np.ndarray, kind: str) -> np.ndarray:
    dtype = f"{kind}{x.itemsize}"
    return (x.view(dtype) >> count.view(dtype)).view(x.dtype)


def _selected(which: np.ndarray, *cases: np.ndarray) -> np.ndarray:
    return np.where(which, *cases[::-1]) if len(cases) == 2 else np.choose(which, cases)


def _broadcast(x: np.ndarray, *, shape: Axes, broadcast_dimensions: Axes) -> np.ndarray:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    x = x.reshape([sizes.get(axis, 1) for axis in range(len(shape))])
    return x if x.shape == shape else np.broadcast_to(x, shape)


def _iota(*, shape: Axes, dimension: int) -> np.ndarray:
    return _broadcast(np.arange(shape[dimension]), shape=shape, broadcast_dimensions=[dimension])


def _reshaped(x: np.ndarray, *, new_sizes: Axes, dimensions: Axes | None) -> np.ndarray:
    return (x if dimensions is None else x.transpose(dimensions)).reshape(new_sizes)


def _sliced(x: np.ndarray, *, start_indices: Axes, limit_indices: Axes, strides: Any) -> np.ndarray:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _padded(x: np.ndarray, value: np.ndarray, *, padding_config: Sequence[Axes]) -> np.ndarray:
    shape, inner, kept = [], [], []
    for size, (low, high, between) in zip(x.shape, padding_config, strict=True):
        end = max(low, 0) + size + max(size - 1, 0) * between
        shape.append(end + max(high, 0))
        inner.append(slice(max(low, 0), end, between + 1))
        kept.append(slice(max(-low, 0), end + high))
    whole = np.full(shape, value)
    whole[tuple(inner)] = x
    return whole[tuple(kept)]


def _window(x: np.ndarray, starts: Sequence[Any], sizes: Axes) -> tuple[slice, ...]:
    """Moved, if need be, to lie within x."""
    firsts = (min(max(int(i), 0), n - k) for i, n, k in zip(starts, x.shape, sizes, strict=True))
    return tuple(slice(first, first + size) for first, size in zip(firsts, sizes, strict=True))


def _updated(x: np.ndarray, update: np.ndarray, *starts: np.ndarray) -> np.ndarray:
    x = x.copy()
    x[_window(x, starts, update.shape)] = update
    return x


def _gathered(
    x: np.ndarray,
    indices: np.ndarray,
    *,
    dimension_numbers: Any,
    slice_sizes: Axes,
    mode: Any,
    fill_value: Any,
) -> np.ndarray:
    numbers, batch = dimension_numbers, indices.shape[:-1]
    windows = np.lib.stride_tricks.sliding_window_view(x, tuple(slice_sizes))
    starts, is_inside = [np.zeros(batch, int)] * x.ndim, np.ones(batch, bool)
    for place, axis in enumerate(numbers.start_index_map):
        starts[axis] = indices[..., place].astype(int).clip(0, windows.shape[axis] - 1)
        is_inside &= starts[axis] == indices[..., place]
    pairs = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    for axis, own in pairs:
        starts[axis] = _iota(shape=batch, dimension=own)
    taken = windows[tuple(starts)]
    if mode == jax.lax.GatherScatterMode.FILL_OR_DROP and not is_inside.all():
        taken = np.where(is_inside.reshape(batch + (1,) * x.ndim), taken, fill_value)
    dropped = *numbers.collapsed_slice_dims, *numbers.operand_batching_dims
    taken = taken.squeeze(tuple(len(batch) + axis for axis in dropped))
    return np.moveaxis(taken, range(len(batch), taken.ndim), numbers.offset_dims)


def _scatter(put: Callable[..., None]) -> Callable[..., np.ndarray]:
    def scattered(
        x: np.ndarray, indices: np.ndarray, updates: Any, *, dimension_numbers: Any, mode: Any
    ) -> np.ndarray:
        """The same gather, of the entries' numbers, says where each update goes."""
        windows, inserted, _, batching, _ = dimension_numbers
        lengths = (updates.shape[axis] for axis in windows)
        places = _gathered(
            np.arange(x.size).reshape(x.shape),
            indices,
            dimension_numbers=jax.lax.GatherDimensionNumbers(*dimension_numbers),
            slice_sizes=[
                1 if i in (*inserted, *batching) else next(lengths) for i in range(x.ndim)
            ],
            mode=mode if mode == jax.lax.GatherScatterMode.CLIP else mode.FILL_OR_DROP,
            fill_value=-1,
        )
        flat = x.flatten()
        put(flat, places[places >= 0], updates[places >= 0])
        return flat.reshape(x.shape)

    return scattered


def _summed(x: np.ndarray, *, axes: tuple[int, ...]) -> np.ndarray:
    """NumPy adds along all axes but the last in turn, which in float32 would lose digits."""
    return x.sum(axes, float if x.dtype.kind == "f" else None)


def _cumulative(function: np.ufunc) -> Callable[..., np.ndarray]:
    def cumulated(x: np.ndarray, *, axis: int, reverse: bool) -> np.ndarray:
        flipped = (axis,) * reverse
        dtype = float if x.dtype.kind == "f" else None
        return np.flip(function.accumulate(np.flip(x, flipped), axis, dtype), flipped)

    return cumulated


def _product(x: np.ndarray, y: np.ndarray, *, dimension_numbers: Any) -> np.ndarray:
    def arranged(a: np.ndarray, inner: Axes, batch: Axes) -> tuple[np.ndarray, list[int]]:
        """(batch, free, inner), and the sizes of the free axes."""
        groups = batch, [axis for axis in range(a.ndim) if axis not in (*inner, *batch)], inner
        sizes = [[a.shape[axis] for axis in group] for group in groups]
        a = a.transpose([axis for group in groups for axis in group])
        return a.reshape([*map(math.prod, sizes)]), sizes[1]

    inner, batch = dimension_numbers
    (left, rows), (right, columns) = map(arranged, (x, y), inner, batch)
    return (left @ right.mT).reshape([*(x.shape[axis] for axis in batch[0]), *rows, *columns])


def _cholesky(matrices: np.ndarray) -> np.ndarray:
    factors = np.full(matrices.shape, np.nan, matrices.dtype)
    (factorise,) = scipy.linalg.get_lapack_funcs(["potrf"], [matrices])
    for index in np.ndindex(matrices.shape[:-2]):
        factor, failure = factorise(matrices[index], lower=True)
        factors[index] = np.nan if failure else factor
    return factors


def _solved(
    a: np.ndarray, b: Any, *, left_side: bool, lower: bool, transpose_a: bool, unit_diagonal: bool
) -> np.ndarray:
    (solve,), solutions = scipy.linalg.get_blas_funcs(["trsm"], [b]), np.empty(b.shape, b.dtype)
    for index in np.ndindex(b.shape[:-2]):
        options = not left_side, lower, transpose_a, unit_diagonal
        solutions[index] = solve(1.0, a[index], b[index], *options)
    return solutions


def words_of(keys: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(keys[..., None]).view(np.uint32)


def keys_of(words: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(words).view(np.uint64)[..., 0]


def _threefry(keys: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The hash of each count under a key, which is a key again (Salmon et al. 2011)."""
    first, second = np.moveaxis(words_of(keys), -1, 0)
    words = first, second, first ^ second ^ np.uint32(0x1BD11BDA)
    x, y = first, second + counts.astype(np.uint32)
    for turn in range(1, 6):
        for bits in (13, 15, 26, 6) if turn % 2 else (17, 29, 16, 24):
            x = x + y
            y = x ^ (y << bits | y >> 32 - bits)
        x, y = x + words[turn % 3], y + words[(turn + 1) % 3] + turn
    return keys_of(np.stack([x, y], axis=-1))


def _split(keys: np.ndarray, *, shape: Axes) -> np.ndarray:
    return _threefry(keys[..., None], np.arange(math.prod(shape))).reshape((*keys.shape, *shape))


def _bits(keys: np.ndarray, *, shape: Axes, bit_width: int) -> np.ndarray:
    high, low = np.moveaxis(words_of(_split(keys, shape=shape)), -1, 0)
    return high.astype(np.uint64) << 32 | low if bit_width == 64 else high ^ low


def _polynomial(x: np.ndarray, *coefficients: np.ndarray) -> np.ndarray:
    return functools.reduce(lambda total, own: total * x + own, coefficients[::-1], 0 * x)


# These only look at an array in another way.
VIEWS: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "copy": lambda x: x,
    "dynamic_slice": lambda x, *starts, slice_sizes: x[_window(x, starts, slice_sizes)],
    "optimization_barrier": lambda *operands: operands,
    "random_unwrap": words_of,
    "random_wrap": keys_of,
    "reshape": _reshaped,
    "rev": lambda x, *, dimensions: np.flip(x, dimensions),
    "slice": _sliced,
    "split": lambda x, *, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda x, *, dimensions: x.squeeze(dimensions),
    "stop_gradient": lambda x: x,
    "transpose": lambda x, *, permutation: x.transpose(permutation),
    "unstack": lambda x, *, axis: list(np.moveaxis(x, axis, 0)),
}
# These take several times as long for each number as a sum does.
DEAR: dict[str, Callable[..., Any]] = {
    "asinh": np.arcsinh,
    "cos": np.cos,
    "cosh": np.cosh,
    "digamma": _special("digamma"),
    "erf": _special("erf"),
    "erf_inv": _special("erfinv"),
    "erfc": _special("erfc"),
    "expm1": np.expm1,
    "gather": _gathered,
    "lgamma": _special("gammaln"),
    "log1p": np.log1p,
    "pow": np.power,
    "random_bits": _bits,
    "random_fold_in": _threefry,
    "random_split": _split,
    "rem": np.fmod,
    "round": _rounded,
    "scatter": _scatter(np.put),
    "scatter-add": _scatter(np.add.at),
    "sin": np.sin,
    "sinh": np.sinh,
}
RULES: dict[str, Callable[..., Any]] = {
    **VIEWS,
    **DEAR,
    "abs": np.abs,
    "add": np.add,
    "add_any": np.add,
    "and": np.bitwise_and,
    "argmax": lambda x, *, axes: x.argmax(*axes),
    "argmin": lambda x, *, axes: x.argmin(*axes),
    "bitcast_convert_type": lambda x, *, new_dtype: x[..., None].view(new_dtype)[..., 0],
    "ceil": np.ceil,
    "cholesky": _cholesky,
    "clamp": lambda low, x, high: np.minimum(np.maximum(low, x), high),
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "convert_element_type": _converted,
    "cumsum": _cumulative(np.add),
    "div": _div,
    "dot_general": _product,
    "dynamic_update_slice": _updated,
    "empty2": lambda: 0,
    "eq": np.equal,
    "exp": np.exp,
    "floor": np.floor,
    "ge": np.greater_equal,
    "gt": np.greater,
    "integer_pow": _integer_power,
    "iota": _iota,
    "is_finite": np.isfinite,
    "le": np.less_equal,
    "log": np.log,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "lt": np.less,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
    "ne": np.not_equal,
    "neg": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "pad": _padded,
    "platform_index": lambda *, platforms: np.argmax(
        [not own or "cpu" in own for own in platforms]
    ),
    # `vmap` leaves these with numbered axes.
    "pmax": lambda x, *, axes: x.max(axes),
    "pmin": lambda x, *, axes: x.min(axes),
    "polynomial": _polynomial,
    "reduce_and": lambda x, *, axes: np.bitwise_and.reduce(x, axes),
    "reduce_max": lambda x, *, axes: x.max(axes),
    "reduce_min": lambda x, *, axes: x.min(axes),
    "reduce_or": lambda x, *, axes: np.bitwise_or.reduce(x, axes),
    "reduce_prod": lambda x, *, axes: x.prod(axes),
    "reduce_sum": _summed,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "select_n": _selected,
    "shift_left": np.left_shift,
    "shift_right_arithmetic": lambda x, count: _shifted_right(x, count, "i"),
    "shift_right_logical": lambda x, count: _shifted_right(x, count, "u"),
    "sign": np.sign,
    "sqrt": np.sqrt,
    "square": np.square,
    "stack": lambda *parts, axis: np.stack(parts, axis),
    "sub": np.subtract,
    "tanh": np.tanh,
    "tile": lambda x, *, reps: np.tile(x, reps),
    "triangular_solve": _solved,
    "xor": np.bitwise_xor,
}
