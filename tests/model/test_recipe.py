"""The recipe follows the two tables in docs/method.md, and says what it chose."""

import inspect

import numpy as np
import pandas as pd
import pytest
from helpers import KEY

import fprior_jax as fp
from fprior_jax.estimators import FunctionalPriorClassifier, FunctionalPriorRegressor
from fprior_jax.model import _fit, _relevance
from fprior_jax.sampling._plan import Plan

RANDOM = np.random.default_rng(0)
SMALL, LARGE, IMAGES = (RANDOM.normal(size=shape) for shape in [(2000, 2), (2001, 2), (30, 6, 4)])
NETWORK = fp.networks.mlp(2, (64, 64, 64), 2)


class Chosen(Exception):
    pass


@pytest.fixture
def chosen(monkeypatch):
    """The recipe of a call, which ends once everything has been checked."""
    recipes, plans, stage, checked = [], [], _fit.sampling_stage, Plan.checked

    def stop(recipe, *args):
        stage(recipe, *args)
        recipes.append((recipe, plans[-1] if plans else None))
        raise Chosen

    monkeypatch.setattr(Plan, "checked", lambda *a, **k: plans.append(checked(*a, **k)))
    monkeypatch.setattr(_fit, "sampling_stage", stop)
    monkeypatch.setattr(
        _relevance, "lengthscales", lambda x, y, _: np.r_[1.0, np.full(x.shape[1] - 1, 200.0)]
    )

    def recipe(x, y=None, fit=lambda *args, **options: fp.fit(KEY, *args, **options), **options):
        noisy = np.reshape(x, (len(x), -1))[:, 0] + np.random.default_rng(1).normal(size=len(x))
        with pytest.raises(Chosen):
            fit(x, noisy if y is None else y, **options)
        recipe.plan = recipes[-1][1]
        return recipes[-1][0]

    return recipe


def words(recipe):
    return " ".join(repr(recipe).split())


@pytest.mark.parametrize(
    ("x", "hidden", "lengthscale", "sensitivity", "step_size", "lengths", "num_held_out"),
    [
        (SMALL, (32, 32), 2, 0.3, 0.01, (4, 2000, 30, None), 0),
        (LARGE, (64, 64, 64), 2 / 3, 0.7, 0.005, (4, 25_000, 300, 128), 100),
        (IMAGES, (32,), 48**0.5, 0.3, 0.02, (4, 1500, 30, 64), 0),
    ],
    ids=["small", "large", "images"],
)
def test_defaults_by_the_kind_of_data(
    chosen, x, hidden, lengthscale, sensitivity, step_size, lengths, num_held_out
):
    recipe = chosen(x)
    assert (recipe.network.module.hidden, recipe.network.module.activation) == (hidden, "tanh")
    np.testing.assert_allclose(recipe.target.kernel.lengthscale, lengthscale)
    assert (recipe.likelihood.sensitivity, recipe.likelihood.df) == (sensitivity, 8)
    assert (recipe.sampler.step_size, recipe.sampler.temperature) == (step_size, 1)
    assert (recipe.num_chains, recipe.num_burnin, recipe.thinning, recipe.batch_size) == lengths
    assert (recipe.num_held_out, recipe.matched_outputs, recipe.given) == (num_held_out, 1, ())
    assert chosen.plan.problem.num_rows == len(x) - num_held_out
    assert (recipe.input_factors is None) == (x is IMAGES)


def test_a_network_of_few_weights_is_sampled_more_precisely(chosen):
    few, many = (chosen(SMALL, hidden=hidden) for hidden in [(), (32,)])
    assert (few.rhat_goal, few.sampler.momentum_decay) == (1.01, 0.01)
    assert (many.rhat_goal, many.sampler.momentum_decay) == (1.05, 0.003)


def test_batches_that_are_drawn_with_replacement_get_more_friction(chosen):
    weights, own = np.arange(len(LARGE)) % 2 + 1, fp.samplers.SGHMC(0.005, 0.002)
    calls = {}, {"sampler": own}, {"shuffle": False}, {"sample_weight": weights}
    found = [(r.shuffle, r.sampler.momentum_decay) for r in (chosen(LARGE, **o) for o in calls)]
    assert found == [(True, 0.002), (True, 0.002), (False, 0.01), (False, 0.01)]
    assert chosen(SMALL, batch_size=32, shuffle=False).sampler.momentum_decay == 0.01
    assert chosen(SMALL, sample_weight=weights[1:]).sampler.momentum_decay == 0.003


def test_the_cold_chains_of_images_keep_the_friction_that_carries_off_minibatch_noise(chosen):
    sampler = chosen(IMAGES, np.arange(len(IMAGES)) % 2, task="classification").sampler
    assert (sampler.temperature, sampler.momentum_decay) == (0.1, 0.01)


def test_a_mixture_gets_small_steps_and_the_whole_burn_in(chosen):
    mixture = fp.likelihoods.Mixture(4)
    for likelihood in (mixture, fp.likelihoods.Bounded(mixture, low=-100.0)):
        recipe = chosen(SMALL, likelihood=likelihood)
        np.testing.assert_allclose([recipe.sampler.step_size, recipe.num_burnin], [0.004, 5000])


def test_little_noise_calls_for_smaller_steps_and_a_longer_burn_in(chosen):
    small, large = (chosen(x, x[:, 0] + 0.01 * RANDOM.normal(size=len(x))) for x in (SMALL, LARGE))
    found = [(r.sampler.step_size, r.sampler.momentum_decay, r.num_burnin) for r in (small, large)]
    np.testing.assert_allclose(found, [(0.007, 0.003, 5000), (0.002, 0.0125, 25_000)])
    assert "from shuffled passes; they stop at an R-hat of 1.1" in words(large)


@pytest.mark.parametrize(("x", "variance", "temperature"), [(LARGE, 200, 1), (IMAGES, 300, 0.1)])
def test_defaults_for_labels(chosen, x, variance, temperature):
    recipe = chosen(x, np.arange(len(x)) % 3, task="classification")
    assert (recipe.target.kernel.variance, recipe.sampler.temperature) == (variance, temperature)
    assert recipe.network.module.activation == "relu"
    assert (recipe.num_held_out, recipe.matched_outputs) == (0, 3)
    assert f"temperature={temperature}," in words(recipe)


@pytest.mark.parametrize(
    ("classes", "inputs", "variance"), [(2, 9, 100), (4, 9, 300), (9, 2, 200), (9, 9, 600)]
)
def test_logits_range_wider_where_classes_can_differ_in_more_directions(
    chosen, classes, inputs, variance
):
    x = np.random.default_rng(0).normal(size=(90, inputs))
    recipe = chosen(x, np.arange(90) % classes, task="classification")
    assert recipe.target.kernel.variance == variance


@pytest.mark.parametrize(
    ("options", "infers_scales", "calibrates"),
    [
        ({"hidden": (5,)}, True, True),
        ({"network": NETWORK}, False, False),
        ({"network": NETWORK, "calibrate": True}, False, True),
        ({"prior": fp.priors.gaussian(NETWORK, 2.0)}, False, True),
        ({"target": fp.targets.GP(fp.kernels.RBF()), "hidden": (5,)}, False, True),
        ({"likelihood": fp.likelihoods.StudentT()}, True, False),
        ({"distance": fp.distances.KL()}, True, True),
        ({"sampler": fp.samplers.SGHMC(0.3)}, True, True),
        ({"match": False}, False, True),
        ({"calibrate": False}, True, False),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_a_part_is_used_as_given_and_changes_only_the_documented_defaults(
    chosen, options, infers_scales, calibrates
):
    recipe = chosen(LARGE, **options)
    assert recipe.given == tuple(sorted(options))
    assert all(getattr(recipe, name, part) is part for name, part in options.items())
    assert (recipe.input_factors is not None, recipe.num_held_out > 0) == (
        infers_scales,
        calibrates,
    )
    assert (recipe.num_chains, recipe.num_burnin, recipe.batch_size) == (4, 25_000, 128)


def test_a_target_alone_shapes_the_network_and_nothing_automatic_alters_it(chosen):
    recipe = chosen(LARGE, target=fp.targets.GP(fp.kernels.RBF(5.0)))
    assert type(recipe.likelihood) is fp.likelihoods.Gaussian
    assert (recipe.num_held_out, recipe.matching_steps) == (0, 0)
    assert recipe.input_factors is recipe.sampler is None


def test_defaults_that_follow_the_networks_outputs_the_sampler_and_effort(chosen):
    assert type(chosen(SMALL, network=fp.networks.mlp(2)).likelihood) is fp.likelihoods.Gaussian
    nuts = chosen(LARGE, sampler=fp.samplers.from_blackjax("nuts"))
    assert (nuts.num_burnin, nuts.thinning, nuts.batch_size) == (300, 1, None)
    brief = chosen(SMALL, effort=0.1, thinning=7)
    assert (brief.num_burnin, brief.thinning) == (200, 7)
    goals = [chosen(SMALL, effort=effort).rhat_goal for effort in (0.1, 0.8, 3)]
    np.testing.assert_allclose(goals, [1.1, 1.0625, 1.05])


@pytest.mark.parametrize(
    ("kind", "task"),
    [(FunctionalPriorRegressor, "regression"), (FunctionalPriorClassifier, "classification")],
)
def test_hidden_on_an_estimator_changes_the_widths_and_nothing_else(chosen, kind, task):
    y = (LARGE[:, 0] > 0).astype(int)
    ours, default = chosen(LARGE, y, kind(hidden=(50,)).fit), chosen(LARGE, y, task=task)
    assert ours.network.module == default.network.module.clone(hidden=(50,))
    assert (
        words(ours).split("likelihood")[1:]
        == (
            words(default)
            .replace("you passed task", "you passed hidden, task")
            .split("likelihood")[1:]
        )
    )


def test_the_recipe_tells_of_choices_that_a_user_would_not_expect(chosen):
    y = np.round(5 * LARGE[:, 0] + RANDOM.normal(size=2001))
    assert "Ordinal: y has few values" in words(chosen(LARGE, y))
    text = words(chosen(pd.DataFrame(LARGE, columns=["size", "age"]), np.column_stack([y, -y])))
    assert "the targets' noise is correlated; the noise is Student's t" in text
    assert "floor of 0.399 in y's units, because y has ties" in text
    assert "relevance to y in a quick GP: size 0.3, age 0.0003" in text
    assert "100 rows, to calibrate" in text
    assert "ties" not in words(chosen(SMALL))
    assert "image of 6 x 4 pixels; for sequences of (time, features)" in words(chosen(IMAGES))


def test_every_argument_that_bears_on_the_result_identifies_a_checkpoint():
    digested = {"key", "x", "y", "mask", "sample_weight", "exposure"}
    ignored = digested | {"checkpoint", "progress", "prior_only"}
    assert set(inspect.signature(fp.fit).parameters) - ignored == set(
        inspect.signature(_fit.Arguments).parameters
    )
