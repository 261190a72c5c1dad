"""What every network and every wrapper must do, a user's too."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, LIKELIHOOD, X, Y, small_fit
from scipy import stats

import fprior_jax as fp
from fprior_jax import networks
from fprior_jax.networks.basis import (
    BasisSum,
    CurveBasis,
    KernelBasis,
    Runs,
    SimulatorBasis,
    summed_basis,
)
from fprior_jax.networks.trend import Formula, KnownValues

PLAIN = networks.mlp(2, (3,))
RATES = np.linspace(0, 1.5, 8)  # of curves that are smooth between the points of X


class Odd(networks.Wrapper):
    gain: float = 0.5

    def features(self, x):
        return self.network.features(x), self.network.features(-x)

    def outputs(self, params, features):
        right, left = (self.network.outputs(params, part) for part in features)
        return self.gain * (right - left)


def framed(network):
    known = KnownValues(np.zeros((1, 2)), np.ones((1, 1)), np.array(1e-3))
    units = np.array([1.0, -1]), np.array([2.0, 3]), np.array([5.0])
    return networks.Framed(network, *units, Formula(np.array([4.0])), known, fp.kernels.RBF())


def linearised(network):
    centre = network.layout.flatten(fp.priors.gaussian(network).sample(jax.random.key(1)))
    return networks.Linearised(network, centre)


def slope(key, x):
    return x @ jax.random.normal(key, (2,))


def shaped(target):
    return networks.from_target(target, X, noise_std=1.0)


def corrected(network):
    prior, target = fp.priors.gaussian(network), fp.targets.GP(fp.kernels.RBF(3.0), 1.0)
    return fp.correct_prior(KEY, network, prior, target, X, num_samples=100).network


def tilted(parameters, x):
    return parameters["slope"] * x[:, 0]


LAW = fp.targets.from_parameters(tilted, slope=stats.norm())


def law():
    terms = [fp.targets.GP(fp.kernels.RBF(30.0)), fp.targets.GP(fp.kernels.Linear())]
    return networks.Law(LAW, summed_basis(terms, X, 1, 1, 8), 2, 1)


def summed():
    last = networks.from_target(fp.targets.GP(fp.kernels.RBF(3.0)), X[:, 1], noise_std=1.0)
    return networks.Summed(networks.mlp(1, (3,)), networks.Stated(last, np.ones(1), np.ones(1), 2))


CASES = {
    "bare": lambda: PLAIN,
    "frozen": lambda: networks.freeze(
        PLAIN, fp.priors.gaussian(PLAIN).sample(KEY), sample="Dense_1"
    ),
    "monotone": lambda: networks.monotone(PLAIN, {0: 1}),
    "tabular": lambda: networks.Tabular.of(PLAIN, X),
    "framed": lambda: framed(PLAIN),
    "linearised": lambda: linearised(framed(PLAIN)),
    "corrected": lambda: corrected(framed(PLAIN)),
    "own": lambda: Odd(PLAIN),
    "own inside": lambda: framed(Odd(PLAIN)),
    "own outside": lambda: Odd(framed(PLAIN)),
    "kernel": lambda: shaped(fp.targets.GP(fp.kernels.RBF(3.0), 1.0)),
    "curves": lambda: shaped(fp.targets.from_examples(X, np.sin(np.outer(RATES, X[:, 0])))),
    "law": law,
    "summed": summed,
    "simulator": lambda: shaped(fp.targets.from_sampler(slope)),
}


@pytest.fixture(scope="module", params=CASES)
def network(request):
    return CASES[request.param]()


def test_the_cases_cover_every_kind_of_network():
    def kinds(base):
        return {own for kind in base.__subclasses__() for own in (kind, *kinds(kind))}

    built_in = {
        kind for kind in kinds(networks.Network) if kind.__module__.startswith("fprior_jax.net")
    }
    built_in = {kind for kind in built_in if kind.__name__ != "_Term"}  # as components, elsewhere
    assert {kind for kind in built_in if not kinds(kind) and kind is not networks.Wrapper} == {
        networks.Bare,
        networks.Tabular,
        networks.Corrected,
        networks.Framed,
        networks.Linearised,
        networks.Law,
        networks.Stated,
        networks.Summed,
        BasisSum,
        Runs,  # which the simulator's prior draws are
        CurveBasis,
        KernelBasis,
        SimulatorBasis,
    }


def test_outputs_of_any_rows_of_the_features_are_those_of_apply(network):
    params = fp.priors.gaussian(network).sample(KEY)
    whole, rows = jax.jit(type(network).apply)(network, params, X), np.array([5, 0, 5, 11])
    assert whole.shape == (len(X), network.num_outputs)
    assert network.input_shape == (2,)
    features = jax.tree.map(lambda part: part[rows], jax.jit(network.features)(X))
    np.testing.assert_allclose(jax.jit(network.outputs)(params, features), whole[rows], atol=1e-4)
    leaves = network.layout.flatten(params)
    assert {p.path: p.shape for p in network.layout.leaves} == jax.tree.map(jnp.shape, leaves)


def test_a_problem_scores_the_function_that_a_posterior_predicts(network):
    prior = fp.priors.gaussian(network)
    problem = fp.Problem.of(network, prior, LIKELIHOOD, X, Y)
    positions = jax.vmap(jax.vmap(problem.start))(jax.random.split(KEY, (1, 2)))
    functions = problem.posterior(positions).predict(X).functions[0, :, :, 0]
    units = np.hstack([leaf[0].reshape(2, -1) for leaf in jax.tree.leaves(positions)])
    expected = -np.sum(((Y - functions) / 0.8) ** 2, axis=1) / 2 - np.sum(units**2, axis=1) / 2
    found = jax.jit(jax.vmap(jax.vmap(problem.log_density)))(positions)[0]
    np.testing.assert_allclose(np.diff(found), np.diff(expected), rtol=1e-3, atol=1e-2)


def test_a_file_and_a_pickle_give_the_same_function(network, tmp_path):
    prior = fp.priors.gaussian(network)
    posterior = fp.solvers.PriorOnly(num_chains=1, num_draws=2).draw(
        KEY, network, prior, LIKELIHOOD
    )
    fp.save(tmp_path / "draws.npz", [posterior, prior])
    own = {"network": network} if network.find(Odd) else {}
    own |= {"target": network.simulator} if isinstance(network, SimulatorBasis) else {}
    own |= {"target": LAW} if isinstance(network, networks.Law) else {}
    expected = posterior.predict(X).functions
    for loaded in (
        fp.load(tmp_path / "draws.npz", **own)[0],
        pickle.loads(pickle.dumps(posterior)),
    ):
        np.testing.assert_allclose(loaded.predict(X).functions, expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning")
def test_a_users_wrapper_is_matched_fitted_and_resumed(tmp_path):
    options = {"network": Odd(PLAIN), "match": True, "standardize": False, "return_to_prior": False}
    model, again = (small_fit(**options, checkpoint=tmp_path / "run.npz") for _ in range(2))
    np.testing.assert_allclose(model.predict(X).functions, -again.predict(-X).functions, atol=1e-5)
    fp.save(tmp_path / "model.npz", model)
    with pytest.raises(fp.FileError, match="your own network"):
        fp.load(tmp_path / "model.npz")
    loaded = fp.load(tmp_path / "model.npz", network=Odd(PLAIN, gain=9.0))
    np.testing.assert_array_equal(loaded.predict(X).mean(), model.predict(X).mean())


def test_roles_and_fan_ins_can_be_read():
    found = {leaf.path: (leaf.role, leaf.fan_in) for leaf in Odd(PLAIN).layout.leaves}
    assert found["Dense_0/kernel"] == ("weight", 2)
    assert found["Dense_1/kernel"] == ("weight", 3)
    assert found["Dense_1/bias"][0] == "bias"
