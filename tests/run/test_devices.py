"""Several devices, several hosts, accelerators, and bounded memory."""

import re
import types

import jax
import numpy as np
import pytest
from helpers import (
    KEY,
    LINEAR,
    LONG,
    SHORT,
    X,
    Y,
    assert_moments,
    assert_trees_close,
    exact_posterior,
    sample,
    small_fit,
)
from jax.extend.core import jaxprs_in_params

import fprior_jax as fp
from fprior_jax._core import memory, tracing
from fprior_jax._run.parallel import default_mesh


def cpu_mesh(shape=(3,)):
    return jax.make_mesh(
        shape, tuple("ab"[: len(shape)]), devices=jax.devices("cpu")[: np.prod(shape)]
    )


@pytest.mark.parametrize(("shape", "num_chains"), [((3,), 4), ((1, 3), 2), ((1,), 4)])
def test_draws_are_the_same_from_threads_and_on_any_mesh(shape, num_chains):
    threads = sample(num_chains=num_chains, **SHORT)
    assert_trees_close(sample(num_chains=num_chains, mesh=cpu_mesh(shape), **SHORT), threads, 1e-3)


def test_a_mesh_is_exact_and_continues_on_one_device():
    posterior = sample(mesh=cpu_mesh(), **LONG | {"num_chains": 25})
    assert_moments(posterior, *exact_posterior())
    assert sample(state=posterior.state).shape == (25, 30)


def test_sharding_happens_only_with_a_mesh_and_works_under_jit():
    def run(mesh):
        return jax.jit(lambda key: sample(key, mesh=mesh, **SHORT).params)

    assert "shard_map" not in str(run(None).trace(KEY).jaxpr)
    assert "shard_map" in str(run(cpu_mesh()).trace(KEY).jaxpr)
    assert_trees_close(run(cpu_mesh())(KEY), sample(**SHORT).params, 1e-3)


def test_a_mesh_works_inside_set_mesh():
    expected = sample(**SHORT).predict(X).mean()

    def mean(key, mesh):
        return sample(key, mesh=mesh, **SHORT).predict(X).mean()

    with jax.set_mesh(cpu_mesh()):
        found = [mean(KEY, cpu_mesh()), mean(KEY, cpu_mesh((1,)))]
        found.append(jax.jit(mean, static_argnums=1)(KEY, cpu_mesh()))
    np.testing.assert_allclose(found, [expected] * 3, atol=1e-3)


def test_fit_takes_a_mesh_of_all_local_accelerators(monkeypatch):
    monkeypatch.setattr(jax, "local_devices", lambda: jax.devices("cpu"))
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    assert default_mesh() is None
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert list(default_mesh().devices) == jax.devices("cpu")
    with jax.default_device(jax.devices("cpu")[1]):
        assert default_mesh() is None


@pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning")
def test_the_default_device_is_used():
    device = jax.devices("cpu")[2]
    with jax.default_device(device):
        posterior = small_fit().posterior
        results = posterior.params, posterior.predict(X).values
    assert all(leaf.devices() == {device} for leaf in jax.tree.leaves(results))


@pytest.fixture
def as_accelerator(monkeypatch):
    """A function after whose call the CPU takes every path that is meant for a GPU."""

    def switch():
        monkeypatch.setattr(
            tracing, "current_device", lambda: types.SimpleNamespace(platform="gpu")
        )
        jax.clear_caches()

    yield switch
    jax.clear_caches()


def primitives(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from primitives(inner)


@pytest.mark.slow
def test_an_accelerator_takes_the_same_steps_in_scans_that_never_ask_the_host(as_accelerator):
    options = SHORT | {"num_burnin": 63, "thinning": 17, "shuffle": True}
    options["prior"] = fp.priors.hierarchical(LINEAR, gibbs_every=25)
    expected = sample(**options)
    as_accelerator()
    assert_trees_close(sample(**options), expected, 1e-3)
    program = jax.make_jaxpr(lambda key: sample(key, **options).params)(KEY).jaxpr
    (stride,) = (own for own in primitives(program) if own.params.get("length") == 10)
    names = {own.primitive.name for own in primitives(stride.params["jaxpr"])}
    assert "dot_general" in names
    assert "while" not in names
    # The only branch is on the platform, which is settled when the program is lowered.
    branches = [own for own in primitives(stride.params["jaxpr"]) if own.primitive.name == "cond"]
    assert all(own.params.get("branches_platforms") for own in branches)


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "batch_size"), [(100, None), (16_384, None), (20_000, 16_384)])
def test_on_an_accelerator_fit_takes_many_chains_and_rows(as_accelerator, rows, batch_size):
    x = np.random.default_rng(0).normal(size=(rows, 2))
    as_accelerator()
    chains = fp.choose_recipe(x, x[:, 0]).solver
    assert (chains.num_chains, chains.batch_size) == (16, batch_size)


def test_the_memory_guard_reads_the_device(monkeypatch):
    small = types.SimpleNamespace(memory_stats=lambda: {"bytes_limit": 1e8})
    monkeypatch.setattr(memory, "current_device", lambda: small)
    with pytest.raises(ValueError, match=r"over half of the 0\.1 GB"):
        sample(num_draws=2_000_000)


def both_loops(key, x, y, progress=False):
    network = fp.networks.mlp(2, (10,))
    parts = (
        network,
        fp.priors.gaussian(network),
        fp.targets.vague_gp(2),
        fp.measurement.around_data(x),
    )
    prior = fp.match_prior(key, *parts, progress=progress).prior
    posterior = fp.sample_posterior(
        key, network, prior, fp.likelihoods.Gaussian(), x, y, batch_size=8, progress=progress
    )
    return posterior.predict(x).interval(0.9)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_both_loops_lower_for_accelerators_without_callbacks_or_float64(platform):
    module = jax.export.export(jax.jit(both_loops), platforms=[platform])(KEY, X, Y).mlir_module()
    assert "stablehlo.while" in module
    assert not re.search(r"custom_call @\w*callback|stablehlo\.(send|recv|outfeed)|[<x]f64", module)


def test_callbacks_are_compiled_in_only_for_progress():
    programs = [
        str(jax.make_jaxpr(both_loops, static_argnums=3)(KEY, X, Y, on)) for on in (False, True)
    ]
    assert ["debug_callback" in program for program in programs] == [False, True]


def test_covariances_use_full_precision_whatever_the_default():
    def covariances(x):
        target = fp.targets.GP(fp.kernels.RBF() + fp.kernels.Linear())
        return target.sample(KEY, x, 2), target.condition(x, Y, 0.1).predict(x).std()

    with jax.default_matmul_precision("default"):
        lines = jax.jit(covariances).lower(X).as_text().splitlines()
    products = [line for line in lines if "stablehlo.dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


@pytest.mark.parametrize(("setting", "expected"), [(None, "HIGHEST"), ("bfloat16", "DEFAULT")])
def test_networks_use_full_precision_unless_the_user_trades_it(setting, expected):
    def gradient(params, x):
        return jax.grad(lambda params: network.apply(params, x).sum())(params)

    perceptron, images = fp.networks.mlp(2, (30, 30)), fp.networks.cnn((8, 8))
    for network, rows in ((perceptron, 4), (perceptron, 99), (images, 4)):
        params = jax.eval_shape(fp.priors.gaussian(network).sample, KEY)
        with jax.default_matmul_precision(setting):
            lowered = jax.jit(gradient).lower(params, np.ones((rows, *network.input_shape)))
        products = [line for line in lowered.as_text().splitlines() if ".dot_general" in line]
        assert len(products) > 5
        assert all(("HIGHEST" in line) == (expected == "HIGHEST") for line in products)


def working_gigabytes(fn, *args):
    analysis = jax.jit(fn).lower(*args).compile().memory_analysis()
    return (analysis.temp_size_in_bytes + analysis.output_size_in_bytes) / 1e9


def test_predicting_200_000_points_with_120_draws_needs_little_memory():
    network = fp.networks.mlp(2, num_outputs=2)
    parts = network, fp.priors.gaussian(network), fp.likelihoods.Heteroscedastic()
    posterior = jax.eval_shape(lambda: fp.sample_posterior(KEY, *parts, X, Y))
    x = jax.ShapeDtypeStruct((200_000, 2), np.float32)
    assert working_gigabytes(lambda p, x: p.predict(x).interval(0.9), posterior, x) < 1


@pytest.mark.slow
def test_matching_a_wide_network_needs_little_memory():
    network = fp.networks.mlp(2, (2000, 2000))  # 64 draws of its weights alone would take 1 GB
    parts = (
        network,
        fp.priors.gaussian(network),
        fp.targets.vague_gp(2),
        fp.measurement.around_data(X),
    )
    assert working_gigabytes(lambda key: fp.match_prior(key, *parts).history, KEY) < 0.5


def test_predicting_in_pieces_equals_predicting_at_once():
    posterior, x = sample(**SHORT), np.random.default_rng(0).normal(size=(400_003, 2))
    whole, part = posterior.predict(x), posterior.predict(x[-7:])
    np.testing.assert_allclose(whole.std()[-7:], part.std(), rtol=1e-5)
    np.testing.assert_allclose(whole.mean()[-7:], part.mean(), atol=1e-5)
