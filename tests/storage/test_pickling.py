"""Pickles hold the versioned format, with the user's own code beside it."""

import copy
import pickle
import pickletools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import LINEAR, X, assert_same, small_fit

import fprior_jax as fp
from fprior_jax.estimators import FunctionalPriorRegressor
from fprior_jax.storage import _archive, _migrations

pytestmark = pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning")


def named_modules(value):
    texts = (arg for _, arg, _ in pickletools.genops(pickle.dumps(value)) if isinstance(arg, str))
    return {text for text in texts if text.startswith("fprior_jax")}


def test_a_pickle_names_no_class_whose_fields_could_change(linear_model):
    assert named_modules(linear_model) == {"fprior_jax.storage._pickling"}
    assert_same(pickle.loads(pickle.dumps(linear_model)), linear_model)
    estimator = FunctionalPriorRegressor(network=LINEAR, target=fp.targets.vague_gp(2))
    estimator.model_ = linear_model
    assert named_modules(estimator) == {"fprior_jax.estimators"}


def test_a_pickle_passes_through_later_migrations(linear_model, monkeypatch):
    data, later = (
        pickle.dumps(linear_model),
        {"Model": [_migrations.lose("recipe"), _migrations.gain("recipe", None)]},
    )
    monkeypatch.setattr(_migrations, "MIGRATIONS", [*_migrations.MIGRATIONS, later])
    monkeypatch.setattr(_archive, "VERSION", _archive.VERSION + 1)
    assert pickle.loads(data).recipe is None


def wave(z):
    return jnp.cos(z)


class Line(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(1)(x)


class Wide(fp.likelihoods.Gaussian):
    pass


class Rough(fp.kernels.Kernel):
    def evaluate(self, x, z):
        return jnp.exp(-jnp.abs(x - z).sum())


def test_a_users_own_code_travels_beside_it():
    network = fp.networks.from_flax(Line(), X)
    model = small_fit(network=network, likelihood=Wide(0.8))
    other = fp.networks.mlp(2, (3,), activation=wave)
    loaded, kernel, other = pickle.loads(pickle.dumps([model, Rough() + fp.kernels.RBF(), other]))
    np.testing.assert_array_equal(loaded.predict(X).mean(), model.predict(X).mean())
    assert type(loaded.recipe.likelihood) is Wide
    assert type(kernel.left) is Rough
    assert other.module.activation is wave


def test_a_target_that_no_prediction_needs_stops_neither_pickle_nor_save(linear_model, tmp_path):
    target = fp.targets.from_sampler(lambda key, x: jax.random.normal(key) * x[:, 0])
    recipe = linear_model.recipe.replace(matching=fp.model.Matching(target))
    model, path = linear_model.replace(recipe=recipe), tmp_path / "model.npz"
    fp.save(path, model)
    for loaded in (pickle.loads(pickle.dumps(model)), fp.load(path)):
        np.testing.assert_array_equal(loaded.predict(X).mean(), model.predict(X).mean())
        assert "Sampled (not saved)" in loaded.summary()
    fp.save(path, fp.load(path))
    assert fp.load(path, target=target).recipe.target is target
    with pytest.raises(fp.FileError, match="its class is GP, but Sampled"):
        fp.load(path, target=fp.targets.GP(Rough()))


def test_trees_that_no_constructor_would_accept_are_pickled_and_copied():
    gradient = jax.tree.map(lambda leaf: -np.ones((2, 3)), fp.kernels.RBF())
    assert_same(pickle.loads(pickle.dumps(gradient)), gradient)
    copied = jax.jit(lambda kernel: copy.deepcopy(copy.copy(kernel)))(gradient)
    np.testing.assert_array_equal(copied.variance, gradient.variance)
