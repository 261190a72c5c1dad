"""Users' own architectures: their roles and priors, and that they match, sample and learn."""

import subprocess
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from helpers import KEY, LIKELIHOOD, LONG, NOISE, X, Y, assert_mean, assert_trees_close

import fprior_jax as fp

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.normal(size=(240, 3)).astype(np.float32)
LABELS = (TABLE[:, 0] * TABLE[:, 1] > 0).astype(int)
TOKENS = RANDOM.integers(5, size=(240, 4))


class Residual(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Dense(12)(x)
        x += nn.Dense(12, use_bias=False)(nn.tanh(nn.Dense(12)(nn.LayerNorm()(x))))
        return nn.Dense(2, name="head")(x)


class Normalised(nnx.Module):
    def __init__(self, rngs):
        self.first, self.norm = nnx.Linear(3, 16, rngs=rngs), nnx.BatchNorm(16, rngs=rngs)
        self.dropout, self.last = nnx.Dropout(0.5, rngs=rngs), nnx.Linear(16, 2, rngs=rngs)

    def __call__(self, x):
        return self.last(self.dropout(nnx.tanh(self.norm(self.first(x)))))


class Transformer(nn.Module):
    @nn.compact
    def __call__(self, tokens, train):
        x = nn.Embed(5, 8)(tokens) + self.param("pos_embedding", nn.initializers.zeros, (4, 8))
        attention = nn.MultiHeadAttention(2, dropout_rate=0.1, use_bias=False, name="attention")
        x += attention(nn.LayerNorm()(x), deterministic=not train)
        return nn.Dense(2)(nn.tanh(nn.Dense(8)(x)).mean(axis=1))


class AlwaysTraining(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.BatchNorm(use_running_average=False)(nn.Conv(4, (3, 3))(x))
        return nn.Dense(1)(nn.Dropout(0.5)(x, False).mean(axis=(1, 2)))[:, 0]


def roles(network):
    return {row.split()[0]: row.split()[-3:-1] for row in repr(network).splitlines()[2:]}


def learn(network, x, y):
    target = fp.targets.GP(fp.kernels.RBF(2.0, 9.0))
    points, start = fp.measurement.around_data(x[:160], size=16), fp.priors.gaussian(network)
    options = {"distance": fp.distances.Energy(), "num_steps": 30, "num_samples": 16}
    matched = fp.match_prior(KEY, network, start, target, points, **options)
    assert matched.history[-10:].mean() < matched.history[:3].mean()
    parts = network, matched.prior, fp.likelihoods.Categorical(), x[:160], y[:160]
    sampler = fp.samplers.SGHMC(0.02, clip=10)
    posterior = fp.sample_posterior(
        KEY, *parts, sampler=sampler, num_chains=2, num_burnin=1000, num_draws=10, thinning=50
    )
    # Guessing gets a half, or the larger class's share, with a standard error of 0.056.
    assert fp.metrics.accuracy(posterior.predict(x[160:]), y[160:]) > 0.8
    return posterior


@pytest.mark.slow
def test_a_residual_linen_network_learns_and_its_draws_fit_the_module():
    network = fp.networks.from_flax(Residual(), TABLE)
    posterior = learn(network, TABLE, LABELS)
    outputs = jax.jit(Residual().apply)(posterior.draw(1, 3), TABLE[160:])
    np.testing.assert_allclose(outputs, posterior.predict(TABLE[160:]).functions[1, 3], atol=1e-4)


@pytest.mark.slow
def test_an_nnx_network_learns_and_is_left_as_it_was():
    module = Normalised(nnx.Rngs(0))
    module(TABLE + 1)  # in training, which moves the statistics
    before = jax.tree.map(np.array, nnx.state(module, (nnx.Any(nnx.Param, nnx.BatchStat))))
    network = fp.networks.from_flax(module, TABLE)
    assert roles(network)["norm/mean"] == ["frozen", "-"]
    posterior = learn(network, TABLE, LABELS)
    assert_trees_close(nnx.state(module, nnx.Any(nnx.Param, nnx.BatchStat)), before, 0)
    assert not module.dropout.deterministic
    np.testing.assert_array_equal(posterior.draw()["norm"]["mean"][...], module.norm.mean[...])
    nnx.update(module, posterior.draw())
    module.eval()
    expected = posterior.predict(TABLE[160:]).functions[0, -1]
    np.testing.assert_allclose(module(TABLE[160:]), expected, atol=1e-4)


@pytest.mark.slow
def test_a_tiny_transformer_learns():
    learn(fp.networks.from_flax(Transformer(), TOKENS), TOKENS, (TOKENS == 0).any(axis=1))


def test_every_kind_of_layer_gets_its_role_and_its_prior():
    network = fp.networks.from_flax(Transformer(), TOKENS)
    found = roles(network)
    assert found["Embed_0/embedding"] == found["pos_embedding"] == ["embedding", "-"]
    assert found["attention/query/kernel"] == found["attention/out/kernel"] == ["weight", "8"]
    assert found["LayerNorm_0/scale"] == ["gain", "-"]
    draws = jax.jit(jax.vmap(fp.priors.gaussian(network, 2.0).sample))(jax.random.split(KEY, 2000))
    gains = draws["params"]["LayerNorm_0"]["scale"]
    assert_mean(np.stack([gains, (gains - 1) ** 2], axis=1), [[1], [0.25]], precision=0.1)
    assert_mean(draws["params"]["attention"]["key"]["kernel"][:, 0] ** 2, 4 / 8, precision=0.1)
    biased = fp.networks.from_flax(
        nn.Sequential([nn.MultiHeadAttention(2, qkv_features=6), lambda x: x[:, 0]]),
        np.zeros((1, 5, 4)),
    )
    assert roles(biased)["layers_0/value/kernel"] == ["weight", "4"]
    assert roles(biased)["layers_0/value/bias"] == ["bias", "-"]
    assert roles(biased)["layers_0/out/kernel"] == ["weight", "6"]
    for wrong in (5, -1, 0.5):
        with pytest.raises(ValueError, match="whole numbers from 0 to 4"):
            network.apply(jax.tree.map(lambda leaf: leaf[0], draws), np.full((1, 4), wrong))


def test_dropout_is_off_and_batchnorm_frozen_even_if_the_module_asks_otherwise():
    images = RANDOM.normal(size=(6, 5, 5, 2))
    network = fp.networks.from_flax(AlwaysTraining(), images)
    assert roles(network)["batch_stats/BatchNorm_0/var"] == ["frozen", "-"]
    assert roles(network)["Conv_0/kernel"] == ["weight", "18"]
    draws = fp.sample_functions(KEY, network, fp.priors.gaussian(network), images, 2)
    alone = fp.sample_functions(KEY, network, fp.priors.gaussian(network), images[:1], 2)
    np.testing.assert_allclose(alone, draws[:, :1], atol=1e-5)


class Insistent(Normalised):
    def __init__(self, rngs):
        super().__init__(rngs)
        self.attention = nnx.MultiHeadAttention(2, 4, dropout_rate=0.5, rngs=rngs)

    def __call__(self, x):
        x = self.dropout(self.norm(self.first(x), False), deterministic=False)
        return self.last(self.attention(x.reshape(-1, 4, 4), deterministic=False).reshape(-1, 16))


def test_the_same_holds_for_nnx():
    module = Insistent(nnx.Rngs(0))
    network = fp.networks.from_flax(module, TABLE)
    draws, later = (
        fp.sample_functions(KEY, network, fp.priors.gaussian(network), x, 2)
        for x in (TABLE[:6], TABLE[2:6])
    )
    np.testing.assert_allclose(later, draws[:, 2:], atol=1e-4)
    assert type(module.norm) is nnx.BatchNorm


class Stack(nn.Module):
    @nn.compact
    def __call__(self, x):
        def layer(dense, x, _):
            return dense(x), None

        scanned = nn.scan(layer, {"params": 0}, split_rngs={"params": True}, length=12)
        return scanned(nn.remat(nn.Dense)(x.shape[-1], use_bias=False), x, None)[0]


@pytest.mark.parametrize(
    ("layer", "fan_in"),
    [
        (Stack(), 8),
        (nn.DenseGeneral((4, 16), use_bias=False), 8),
        (nn.Einsum((8, 4, 16), "ntd,dhk->nthk", use_bias=False), 8),
        (nn.ConvLocal(4, (3,), use_bias=False), 24),
        (nn.ConvTranspose(4, (3,), use_bias=False, transpose_kernel=True), 24),
        (nn.Conv(4, (3,), feature_group_count=2, use_bias=False), 12),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_weight_without_a_bias_gets_the_fan_in_of_its_use(layer, fan_in):
    module = nn.Sequential([layer, lambda x: x.reshape(len(x), -1)])
    network = fp.networks.from_flax(module, np.zeros((1, 5, 8)))
    assert list(roles(network).values()) == [["weight", str(fan_in)]]


class Mixed(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Embed(4, 1)(x[:, 0].astype(int)) + nn.Dense(1)(x[:, 1:])


@pytest.mark.filterwarnings("ignore::fprior_jax.FitWarning")
def test_fit_standardises_numbers_but_not_the_categories_beside_them():
    x = np.column_stack([np.arange(80) % 4, 20 + np.arange(80) % 9])
    y, network = np.array([0.0, 5, -5, 1])[x[:, 0]], fp.networks.from_flax(Mixed(), x)
    options = {"likelihood": fp.likelihoods.Gaussian(0.1), "match": False, "progress": False}
    model = fp.fit(KEY, x, y, network=network, effort=0.2, num_chains=2, **options)
    np.testing.assert_allclose(model.scaler.x_shift, [0, x[:, 1].mean()])
    prediction = model.predict(x[:4])
    np.testing.assert_array_less(abs(prediction.mean() - y[:4]), 4.5 * prediction.epistemic_std())
    with pytest.raises(FloatingPointError, match="beyond its embedding"):
        model.predict([[4, 20]])


def features(params, x):
    return jnp.tanh(x @ params["w1"] + params["b1"]) @ params["w_out"]


PRETRAINED = {"w1": np.array([[1.0, 0.5], [-0.5, 1]]), "b1": np.ones(2) / 4, "w_out": np.zeros(2)}


def test_a_last_layer_has_its_exact_posterior_and_the_rest_is_stored_once():
    network = fp.networks.from_function(features, PRETRAINED, sample="w_out")
    parts = network, fp.priors.gaussian(network), LIKELIHOOD
    posterior = fp.sample_posterior(KEY, *parts, X, Y, sampler=fp.samplers.SGHMC(0.05), **LONG)
    design = np.tanh(X @ PRETRAINED["w1"] + PRETRAINED["b1"])
    covariance = np.linalg.inv(design.T @ design / NOISE**2 + 2 * np.eye(2))
    offsets = np.asarray(posterior.params["w_out"]) - covariance @ design.T @ Y / NOISE**2
    assert_mean(offsets.mean(axis=1), 0, precision=0.03)
    assert_mean((offsets**2).mean(axis=1), np.diag(covariance), precision=0.02)
    assert posterior.params["w1"].shape == (24, 600, 2, 2)
    assert posterior.params["w1"].strides[:2] == (0, 0)
    assert sum(np.shape(leaf)[-2:] == (2, 2) for leaf in jax.tree.leaves(posterior)) == 1
    np.testing.assert_array_equal(posterior.draw()["w1"], PRETRAINED["w1"])


def test_a_built_in_network_can_be_frozen_and_matched():
    whole = fp.networks.mlp(2, (4,))
    params = fp.priors.gaussian(whole).sample(KEY)
    network = fp.networks.freeze(whole, params, sample=["Dense_1"])
    target, prior = fp.targets.GP(fp.kernels.RBF(variance=9.0)), fp.priors.gaussian(network)
    options = {"distance": fp.distances.Energy(), "num_steps": 20}
    matched = fp.match_prior(KEY, network, prior, target, X, **options, check=False).prior
    assert set(matched.scales) == {"Dense_1/bias", "Dense_1/kernel"}
    assert matched.scales["Dense_1/kernel"] > 1.5
    assert_trees_close(matched.sample(KEY)["params"]["Dense_0"], params["params"]["Dense_0"], 0)


def test_frozen_leaves_are_the_networks_even_under_an_older_prior():
    old, new = (
        fp.networks.from_function(features, PRETRAINED | {"w1": w}, X, sample="w_out")
        for w in (np.zeros((2, 2)), np.eye(2))
    )
    draws = (fp.sample_functions(KEY, new, fp.priors.gaussian(n), X, 2) for n in (old, new))
    np.testing.assert_array_equal(*draws)


def test_tokens_are_known_even_if_the_network_would_take_floats():
    def apply(params, x):
        return (params["embedding"][x.astype(int)] + params["pos_embed"][:4]).sum(axis=1)

    params = {"embedding": np.zeros((5, 1)), "pos_embed": np.zeros((64, 1))}
    for network in (
        fp.networks.from_function(apply, params, TOKENS),
        fp.networks.from_function(apply, params, tokens=5),
    ):
        with pytest.raises(ValueError, match="whole numbers from 0 to 4"):
            network.apply(params, np.full((1, 4), 50))


def test_other_libraries_names_get_the_right_role_or_none():
    params = {
        "batch_stats": {"mean": np.zeros(2)},
        "embed_kernel": np.zeros((784, 8)),
        "embedding": {"weight": np.zeros((1000, 8))},
        "fc": {"bias": np.zeros(1), "weight": np.zeros((1, 100))},
        "ln1": {"weight": np.ones(8)},
        "norm": {"weight": np.ones(8)},
        "prelu": {"negative_slope": np.zeros(())},
    }
    found = roles(fp.networks.from_function(features, params)).values()
    assert [" ".join(row) for row in found] == [
        "frozen -",
        "weight 784",
        "embedding -",
        "bias -",
        "weight 100",
        "gain -",
        "gain -",
        "frozen -",
    ]
    with pytest.raises(ValueError, match="'log_scale' has no known role"):
        fp.networks.from_function(features, {"log_scale": np.zeros(2)})


def test_a_role_can_be_stated():
    params = [(np.zeros((3, 4)), np.zeros(4)), (np.zeros(4), np.zeros(()))]

    def apply(layers, x):
        return jnp.tanh(x @ layers[0][0] + layers[0][1]) @ layers[1][0] + layers[1][1]

    with pytest.raises(ValueError, match=r"leaf '0/0' has no known role.*roles="):
        fp.networks.from_function(apply, params)
    stated = {"*/0": "weight", "*/1": "bias", "1/0": ("weight", 7)}
    network = fp.networks.from_function(apply, params, TABLE, roles=stated)
    assert [fan_in for _, fan_in in roles(network).values()] == ["3", "-", "7", "-"]
    assert network.num_outputs == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fp.networks.from_flax(Residual, TABLE), "the class Residual"),
        (lambda: fp.networks.from_function(features, {"alpha": 1.0}), "'alpha' has no known role"),
        (lambda: fp.networks.from_flax(Residual(), TABLE, sample="tail"), "matches no leaf"),
        (lambda: fp.networks.from_flax(Residual(), TABLE, roles={"head": "x"}), "each role"),
        (lambda: fp.networks.from_flax(nn.Dense(3), np.zeros((2, 4, 5))), "Pool or flatten"),
        (lambda: fp.networks.from_function(features, PRETRAINED, TABLE), "cannot be applied"),
        (lambda: fp.networks.from_function(lambda p, x: (x, x), PRETRAINED, X), "returns tuple"),
        (lambda: fp.networks.from_function(features, PRETRAINED, sample=[]), "no leaf left"),
        (lambda: fp.networks.cnn((100, 28, 28, 1)), r"x.shape\[1:\]"),
        (lambda: fp.priors.gaussian(Residual()), "from_flax"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_matching_large_images_holds_little_at_once():
    network = fp.networks.cnn((128, 128, 3), 10, channels=(8, 8, 8))
    parts = fp.priors.gaussian(network), fp.targets.GP(fp.kernels.RBF(200.0))
    points = fp.measurement.uniform(0, 1, size=100)
    matcher = fp.Matcher(network, *parts, points, distance=fp.distances.Energy())
    step = jax.jit(fp.Matcher.step).lower(matcher, KEY, jax.eval_shape(matcher.init, KEY))
    # All at once, the first layer's outputs alone would take 64 x 100 x 32,768 x 4 = 0.84 GB.
    assert step.compile().memory_analysis().temp_size_in_bytes < 0.4e9


@pytest.mark.parametrize(
    ("layer", "of_positions"),
    [
        *((name, False) for name in ("postcode", "purpose", "Deposit_0", "exposure")),
        *((name, True) for name in ("pos", "PositionalEncoding_0", "posembed", "rel_pos")),
    ],
)
def test_only_a_whole_word_marks_an_embedding_of_positions(layer, of_positions):
    params = {layer: {"embedding": np.ones((50, 2))}, "token": {"embedding": np.ones((5, 2))}}
    network = fp.networks.from_function(lambda params, x: x, params)
    assert network.layout.vocabulary == (5 if of_positions else 50)


class Doubling(nnx.BatchNorm):
    def __call__(self, x):
        return 2 * super().__call__(x, use_running_average=False)


class Dropping(nnx.Dropout):
    def __call__(self, x):
        return super().__call__(x, deterministic=False)


def test_subclasses_of_nnx_layers_are_evaluated_and_keep_their_own_code():
    rngs = nnx.Rngs(0)
    module = nnx.Sequential(Doubling(3, rngs=rngs), Dropping(0.5, rngs=rngs))
    network = fp.networks.from_flax(module, TABLE)
    outputs = network.apply(nnx.state(module, (nnx.Param, nnx.BatchStat)), TABLE[:5])
    np.testing.assert_allclose(outputs, 2 * TABLE[:5], rtol=1e-4)


def test_both_factors_of_a_low_rank_product_are_weights():
    lora = fp.networks.from_flax(nnx.LoRA(3, 2, 5, rngs=nnx.Rngs(0)), TABLE)
    params = {"A": np.ones((3, 2)), "B": np.ones((2, 5))}
    plain = fp.networks.from_function(
        lambda p, x: x @ p["A"] @ p["B"], params, TABLE, roles={"A": "weight"}
    )
    for network in (lora, plain):
        found = [(leaf.role, leaf.fan_in) for leaf in network.layout.leaves]
        assert found == [("weight", 3), ("weight", 2)]


class Squeezing(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.Dense(4)(x)[:, None].squeeze()
        return nn.Dense(1)(x - x.mean(axis=1, keepdims=True)).squeeze()


@pytest.mark.parametrize("sample", [None, "Dense_1"])
def test_a_module_that_squeezes_takes_one_row_and_can_be_frozen(sample):
    params = Squeezing().init(KEY, TABLE)
    network = fp.networks.from_flax(Squeezing(), TABLE, params=params, sample=sample)
    for count in (1, 3):
        outputs = network.outputs(params, network.features(TABLE[:count]))
        np.testing.assert_allclose(outputs[:, 0], Squeezing().apply(params, TABLE)[:count], 1e-4)


@pytest.mark.parametrize(
    ("last", "count", "name"),
    [
        (lambda z: nn.softmax(z) + 1e-7, 2, "softmax"),
        (lambda z: jnp.exp(nn.log_softmax(z)), 2, "softmax"),
        (nn.sigmoid, 1, "sigmoid"),
        (lambda z: 1 / (1 + jnp.exp(-z)), 2, "sigmoid"),
    ],
)
def test_a_classifier_that_returns_probabilities_is_refused(last, count, name):
    network = fp.networks.from_flax(nn.Sequential([nn.Dense(count), last]), TABLE)
    likelihood = fp.likelihoods.Categorical() if count > 1 else fp.likelihoods.Bernoulli()
    with pytest.raises(ValueError, match=f"end in a {name}.*return the logits"):
        fp.choose_recipe(TABLE, LABELS, task="classification", network=network)
    with pytest.raises(ValueError, match=f"end in a {name}"):
        fp.sample_posterior(KEY, network, fp.priors.gaussian(network), likelihood, TABLE, LABELS)


def test_log_probabilities_are_logits():
    network = fp.networks.from_flax(nn.Sequential([nn.Dense(2), nn.log_softmax]), TABLE)
    recipe = fp.choose_recipe(TABLE, LABELS, task="classification", network=network)
    assert isinstance(recipe.likelihood, fp.likelihoods.Categorical)


@pytest.mark.slow
def test_a_linen_module_needs_no_nnx():
    code = "import sys, flax.linen as nn, fprior_jax as fp; sys.modules['flax.nnx'] = None"
    code += "; print(fp.networks.from_flax(nn.Dense(3), [[1.0, 2.0]]).num_outputs)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "3\n"
