"""Saving and loading, and every way in which a file can be wrong."""

import io
import itertools
import json
import os
import zipfile
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from flax import nnx
from helpers import (
    KEY,
    LIKELIHOOD,
    LINEAR,
    PRIOR,
    ROOT,
    SHORT,
    X,
    Y,
    assert_same,
    sample,
)

import fprior_jax as fp
from fprior_jax.storage import _archive

TARGET = fp.targets.GP(fp.kernels.Linear())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.npz"


def again(path, result, **parts):
    fp.save(path, result)
    return fp.load(path, **parts)


@pytest.mark.parametrize(
    "sampler", [fp.samplers.SGHMC(), fp.samplers.from_blackjax("mclmc")], ids=type
)
def test_a_loaded_state_continues_to_the_same_draws(path, sampler):
    first = sample(sampler=sampler, **SHORT)
    loaded, options = again(path, again(path, first)), SHORT | {"sampler": sampler, "num_burnin": 0}
    assert_same(loaded.params, first.params)
    assert_same(*(sample(state=p.state, **options).params for p in (loaded, first)))


def test_matching_continues_from_a_loaded_state_of_any_optimiser(path):
    options = {"distance": fp.distances.KL(), "optimizer": optax.rmsprop(0.05), "num_steps": 3}
    first = fp.match_prior(KEY, LINEAR, PRIOR, TARGET, X, **options)
    loaded = again(path, first)
    assert_same(loaded.prior, first.prior)
    results = (
        fp.match_prior(KEY, LINEAR, PRIOR, TARGET, X, state=result.state, **options)
        for result in (loaded, first)
    )
    assert_same(*(result.prior for result in results))


class Two(nnx.Module):
    def __init__(self, width):
        self.first, self.last = (
            nnx.Linear(*s, rngs=nnx.Rngs(width)) for s in [(2, width), (width, 1)]
        )

    def __call__(self, x):
        return self.last(self.first(x))


def test_an_own_network_is_asked_for_and_checked_and_its_frozen_leaves_come_from_the_file(path):
    def build(width, factor=1):
        module = Two(width)
        module.first.kernel[...] *= factor
        return fp.networks.from_flax(module, X, sample="last")

    network = build(3)
    posterior = fp.map_estimate(
        KEY, network, fp.priors.gaussian(network), LIKELIHOOD, X, Y, num_steps=9
    )
    loaded = again(path, posterior, network=build(3, factor=0))
    np.testing.assert_array_equal(loaded.predict(X).mean(), posterior.predict(X).mean())
    with pytest.raises(fp.FileError, match=r"saved.npz was saved with your own network.*network="):
        fp.load(path)
    with pytest.raises(fp.FileError, match=r"'first/bias' is a frozen of shape \(4,\).* \(3,\)"):
        fp.load(path, network=build(4))


def test_a_network_with_the_same_leaves_but_other_code_is_told_apart_where_it_can_be(path):
    fp.save(path, fp.networks.mlp(2, (3,), activation="relu"))
    with pytest.raises(fp.FileError, match="activation is tanh, but relu"):
        fp.load(path, network=fp.networks.mlp(2, (3,)))
    fp.save(path, fp.networks.mlp(2, (3,), activation=jnp.cos))
    with pytest.raises(fp.FileError, match="own network or activation"):
        fp.load(path)
    prior = fp.priors.gaussian(fp.networks.from_flax(nn.Dense(1), X), 2.0)
    assert_same(again(path, prior), prior)  # a linen network's prior needs no network


class OwnPrior(NamedTuple):
    log_scale: float


def test_an_own_part_is_asked_for_and_given_the_files_numbers(path):
    matched = fp.matching.MatchResult(OwnPrior(np.float32(3)), np.ones(2), None)
    assert again(path, matched, prior=OwnPrior(0.0)).prior == OwnPrior(3.0)
    with pytest.raises(fp.FileError, match=r"your own prior, a OwnPrior.*prior="):
        fp.load(path)
    with pytest.raises(fp.FileError, match=r"log_scale is \(2,\), but \(\)"):
        fp.load(path, prior=OwnPrior(np.zeros(2)))


def test_keys_and_unusual_types_survive_and_an_array_is_stored_once(path):
    big = np.ones(100_000)
    loaded = again(path, {"key": KEY, "é": jnp.ones(2, jnp.bfloat16), "twice": [big, big]})
    assert loaded["key"] == KEY
    assert loaded["é"].dtype == jnp.bfloat16
    assert path.stat().st_size < 1.1 * big.nbytes


@pytest.mark.parametrize("name", ["float8_e5m2", "float8_e4m3fn", "float8_e5m2fnuz", "int4"])
def test_each_of_the_narrow_types_survives(path, name):
    values = np.array([1, -2, 3]).astype(jnp.dtype(name))
    for loaded in again(path, [values, jnp.asarray(values)]):
        assert loaded.dtype == values.dtype
        assert np.asarray(loaded).astype(int).tolist() == [1, -2, 3]


def test_the_float8_of_version_2_opens():
    loaded = fp.load(ROOT / "tests/files/version2/float8.npz")
    assert (loaded.dtype, loaded.tolist()) == (jnp.float8_e5m2, [1, -2, 0.75])


def test_numpy_text_and_keys_survive(path):
    frame = pd.DataFrame(dict.fromkeys(np.array(["a", "b"]), X[:, 0]))
    loaded = again(path, {np.int64(1): np.array(["ash", "é"]), 2: fp.model.Scaler.of(frame, Y)})
    assert loaded[1].tolist() == ["ash", "é"]
    assert loaded[2].columns == ("a", "b")


def test_one_network_of_ones_own_may_lie_beside_built_in_ones(path):
    own, other = (fp.networks.mlp(2, (3,), activation=f) for f in (jnp.cos, jnp.sin))
    assert_same(again(path, [own, LINEAR, PRIOR], network=own), [own, LINEAR, PRIOR])
    with pytest.raises(fp.FileError, match="activation is tanh, but a function of your own"):
        fp.load(path, network=fp.networks.mlp(2, (3,)))
    with pytest.raises(ValueError, match="two networks of your own"):
        fp.save(path, [own, other])


def test_saving_over_a_private_file_keeps_it_private(path):
    path.touch(0o600)
    fp.save(path, PRIOR)
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_failed_save_leaves_the_old_file_whole_and_no_other(path, monkeypatch):
    fp.save(path, PRIOR)
    before = path.read_bytes()
    with pytest.raises(TypeError, match="holds a function"):
        fp.save(path, [PRIOR, again])

    def disk_full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        fp.save(path, LINEAR)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        fp.save(path.parent / "absent" / "saved.npz", PRIOR)
    with pytest.raises(TypeError, match="path must be"):
        fp.save(PRIOR, path)


def rewrite(path, header=dict, **members):
    with np.load(path) as file:
        old = dict(file)
    text = json.dumps(header(json.loads(old["header"].tobytes())))
    np.savez(path, **old | {"header": np.frombuffer(text.encode(), np.uint8)} | members)


def declare_a_terabyte(path):
    buffer = io.BytesIO()
    fields = {"descr": "<f4", "fortran_order": False, "shape": (250_000_000_000,)}
    np.lib.format.write_array_header_1_0(buffer, fields)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("more.npy", buffer.getvalue())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_text("a,b\n1,2\n"), "no .npz file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-40]), "truncated"),
        (lambda path: np.savez(path, x=X), "of another kind"),
        (lambda path: rewrite(path, lambda h: h | {"format": "other"}), "of another kind"),
        (lambda path: rewrite(path, lambda h: h | {"version": 99}), "version 99.*Upgrade"),
        (lambda path: rewrite(path, lambda h: h | {"object": {"record": ["eval", {}]}}), "damaged"),
        (lambda path: rewrite(path, **{"0": np.ones(3)}), "not as listed"),
        (lambda path: rewrite(path, **{"0": np.array([print])}), "damaged.*pickle"),
        (declare_a_terabyte, "declares 1,000,000,.*max_bytes"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(path, spoil, message):
    fp.save(path, PRIOR)
    spoil(path)
    with pytest.raises(fp.FileError, match=f"saved.npz.*{message}"):
        fp.load(path)


def flips_caught(path, expected, positions):
    """Flip each bit of these bytes in turn. The file must be refused, or load unchanged."""
    good, caught = path.read_bytes(), 0
    for position, bit in itertools.product(positions, range(8)):
        data = good[:position] + bytes([good[position] ^ 1 << bit]) + good[position + 1 :]
        try:
            header, arrays = _archive.parse(io.BytesIO(data), "file", _archive.MAX_BYTES)
        except fp.FileError:
            caught += 1
        else:
            assert header == expected[0]
            assert_same(arrays, expected[1])
    return caught


def test_every_flipped_bit_is_caught_or_harmless(path):
    fp.save(path, [np.arange(3.0), np.ones(1, bool)])
    size = path.stat().st_size
    assert flips_caught(path, _archive.read(path), range(size)) > 4 * size


def test_a_flipped_bit_in_the_header_of_a_large_array_is_caught(path):
    fp.save(path, np.arange(20_000.0))  # more than a zip file reads ahead
    start = path.read_bytes().index(b"\x93NUMPY")
    assert flips_caught(path, _archive.read(path), range(start, start + 128)) == 8 * 128


def test_a_file_holds_only_its_arrays_and_its_header(path):
    fp.save(path, np.ones(2))
    with np.load(path, allow_pickle=False) as file:
        assert sorted(file) == ["0", "header"]


def test_draws_that_do_not_fit_their_network_are_refused(path):
    posterior = sample(**SHORT)
    draws = posterior._draws | {"Dense_0/bias": np.ones((4, 5, 2), np.float32)}
    with pytest.raises(fp.FileError, match="the draws of 'Dense_0/bias' have shape"):
        again(path, posterior.replace(_draws=draws))
