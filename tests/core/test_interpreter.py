"""NumPy must give what XLA gives, on ordinary numbers and on those at the edges."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import linalg, special

from fprior_jax._core.interpreter import jit_if_large

EDGES = 0, -0.0, 0.5, -0.5, 1.5, -2.5, 3e9, -3e9, np.inf, -np.inf, np.nan, 1e-20
PLACES = np.array([[0, 2, -1], [7, 3, -9]], np.int32)  # some are out of bounds
UNARY = (
    *(jnp.abs, jnp.negative, jnp.sign, jnp.floor, jnp.ceil, jnp.round, lax.round, jnp.isfinite),
    *(jnp.exp, jnp.expm1, jnp.log, jnp.log1p, jnp.sqrt, lax.rsqrt, jnp.square, jax.nn.sigmoid),
    *(jnp.tanh, jnp.sinh, jnp.cosh, jnp.arcsinh, lax.erf, lax.erfc, lax.erf_inv),
)
BINARY = (
    *(jnp.add, jnp.subtract, jnp.multiply, jnp.divide, jnp.maximum, jnp.minimum, jnp.logaddexp),
    *(jnp.less, jnp.less_equal, jnp.equal, jnp.not_equal, jnp.greater, jnp.greater_equal),
)
WHOLE = (
    *(jnp.floor_divide, jnp.mod, lax.div, lax.rem, lax.bitwise_and, lax.bitwise_or),
    *(lax.bitwise_xor, lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic),
)


def edges(_):
    x = _[0, 0, 0] * 0 + np.array(EDGES)
    pairs = [f(x[:, None], x) for f in BINARY]
    return [f(x) for f in UNARY], pairs, x.astype(jnp.int32), x.astype(jnp.uint32), x.argmax()


def smooth(x):
    size = jnp.abs(x) + 0.1
    powers = size**x, x**3, x**-2, x**0, lax.rem(x, 0.7), lax.clamp(-0.5, x, 0.5)
    normal = special.ndtri(jax.nn.sigmoid(x)), special.log_ndtr(9 * x)
    return powers, normal, jnp.sin(x), jnp.cos(x), special.gammaln(size), special.digamma(size)


def whole(x):
    a, b = (1000 * x).astype(jnp.int32), (1 + 9 * jnp.abs(x[::-1])).astype(jnp.int32)
    bits = lax.bitcast_convert_type(x.astype(jnp.float32), jnp.uint32)
    return [f(a, b) for f in WHOLE], a // -b, ~a, bits * np.uint32(2654435761) >> 7, ~(a > 0)


def shapes(x):
    padded = lax.pad(x, 7.0, [(1, -1, 0), (-1, 2, 1), (0, 0, 2)])
    joined = jnp.concatenate(jnp.split(x, [1, 3], axis=2)[::-1], 2), jnp.stack([*x], axis=1)
    moved = lax.reshape(x, (10, 6), (2, 0, 1)), x[::2, ::-1, 1:], jnp.tile(x, (2, 1, 1))
    return padded, joined, moved, jnp.tril(x), lax.select_n((x > 0) + 1, x, 2 * x, 3 * x)


def indexing(x):
    places, start = PLACES + (0 * x[0, 0, 0]).astype(jnp.int32), x[0, :, 0].argmax() + 2
    return (
        x[:, places],
        x.at[places, 1:3].get(mode="fill"),
        x[places, :, places[::-1]],
        jax.vmap(lambda row, own: row[own])(x[:2], places),
        jax.vmap(lambda own: lax.dynamic_slice(x, (own, -own, own), (2, 2, 3)))(places[1]),
        lax.dynamic_update_slice(x, -lax.dynamic_slice(x, (0, start, 1), (1, 3, 2)), (start, 0, 4)),
        x.at[:, places[1]].set(x[:, :3]),
        x.at[places].add(1.0),
        x.at[places].add(1.0, mode="clip"),
        jax.grad(lambda x: jnp.sum(jax.vmap(lambda a, i: a[:, i] ** 2)(x[:2], places % 5)))(x),
    )


def sums(x):
    mixed = jax.vmap(
        lambda a: (lax.all_gather(a, "i"), lax.pmin(a, "i"), lax.pmax(a, "i")), 1, 0, "i"
    )
    extremes = x.max((0, 2)), x.min(1), x.argmin(2), (x > 0).any(0), (x > -1).all(1)
    return mixed(x), extremes, x.var(1), x.prod(0), x.cumsum(1), lax.cumsum(x, 2, reverse=True)


def algebra(x):
    square = x @ x.mT + np.eye(4)
    factors = jnp.linalg.cholesky(square)
    solved = [
        lax.linalg.triangular_solve(factors, b, left_side=left, lower=True, transpose_a=flipped)
        for left, b in ((True, x), (False, x.mT))
        for flipped in (False, True)
    ]
    upper = linalg.solve_triangular(square[0], x[0], unit_diagonal=True)
    products = jnp.einsum("abc,dbe->ecda", x, x), jnp.einsum("abc,cba->b", x, x.T)
    return solved, upper, products, jnp.linalg.cholesky(square - 2.5 * np.eye(4))


def loops(x):
    def halved(row):
        return lax.while_loop(lambda c: jnp.abs(c[0]).max() > 0.3, step, (row, 0))

    def step(carry):
        return carry[0] / 2, carry[1] + 1

    def running(total, row):
        return total * row + x[0], (total.sum(), row)

    chosen = lax.switch(x[0, 0, :3].argmax(), [jnp.sin, jnp.exp, jax.checkpoint(jnp.tanh)], x)
    slope = jax.grad(lambda x: lax.scan(running, x[0], x)[0].sum())(x)
    return jax.vmap(halved)(x), lax.scan(running, x[1], x, reverse=True), chosen, slope


def random(x, key):
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(3))
    keys = jax.vmap(lambda key: jax.random.split(key, (2, 2)))(keys)[1:, 0]
    draws = jax.random.normal(keys[0, 0], (7, 9)), jax.random.randint(key, (9,), -4, 1000)
    return keys, draws, lax.map(lambda key: jax.random.uniform(key), keys[1])


def plain(tree):
    def data(leaf):
        is_key = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(leaf) if is_key else leaf)

    return [data(leaf) for leaf in jax.tree.leaves(tree)]


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize(
    "fn", [edges, smooth, whole, shapes, indexing, sums, algebra, loops, random]
)
def test_numpy_gives_what_xla_gives_and_compiles_nothing(fn, x64, compiled):
    with jax.enable_x64(x64):
        ours, theirs = jit_if_large(fn), jax.jit(fn)
        for seed in range(4):
            x = np.random.default_rng(seed).normal(size=(3, 4, 5))
            args = (x, jax.random.key(seed)) if fn is random else (x,)
            before, found = compiled["programs"], plain(ours(*args))
            assert compiled["programs"] == before
            for got, wanted in zip(found, plain(theirs(*args)), strict=True):
                assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
                close = 200 * np.finfo(got.dtype).eps if got.dtype.kind == "f" else 0
                np.testing.assert_allclose(got, wanted, close, close)


@pytest.mark.parametrize(
    ("fn", "x"),
    [
        (jnp.sort, np.array([3.0, 1.0, 2.0])),
        (lambda x: (x.astype(jnp.bfloat16) / 3).astype(float), np.ones(2)),
        (lambda x: jnp.sin(x[:, None] * x).sum(), np.zeros(8000)),
    ],
    ids=["an operation that NumPy lacks", "a type that it lacks", "much work"],
)
def test_anything_else_is_compiled(fn, x, compiled):
    found = jit_if_large(lambda x: fn(x))(x)
    assert compiled["programs"] == 1
    np.testing.assert_array_equal(found, jax.jit(fn)(x))


def test_it_is_jit_under_a_transformation_and_on_a_chosen_device():
    power, device = jit_if_large(lambda count, x: x**count, 0), jax.devices()[-1]
    np.testing.assert_allclose(jax.vmap(jax.grad(power, 1), (None, 0))(3, jnp.ones(2)), 3)
    assert power(2, jax.device_put(np.ones(2), device)).devices() == {device}
    with jax.default_device(device):
        assert power(2, np.ones(2)).devices() == {device}


def test_a_result_shares_no_memory_with_an_argument():
    x = np.zeros(4096, np.float32)
    x = x[-x.ctypes.data % 64 // 4 :]  # so aligned that JAX would not copy it
    result = jit_if_large(lambda x: x.reshape(1, -1))(x)
    x += 1
    assert not np.any(result)
