import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import KEY, LINEAR, ROOT, assert_mean
from scipy import special, stats

import fprior_jax as fp
from fprior_jax._core import random

COUNT = 200_000


@pytest.mark.parametrize("shape", [0.3, 1.0, 2.0, 26.0, 1e6])
def test_gamma_draws_follow_scipys_law(shape):
    draws = jax.jit(random.gamma)(KEY, jnp.full(COUNT, shape))
    assert stats.kstest(np.asarray(draws, float), stats.gamma(shape).cdf).pvalue > 1e-3


@pytest.mark.parametrize("shape", [0.6, 4.0])
def test_the_gradient_of_a_log_gamma_draw_averages_to_the_trigamma_function(shape):
    gradient = jax.jit(jax.grad(lambda shapes: jnp.log(random.gamma(KEY, shapes)).sum()))
    assert_mean(gradient(jnp.full(COUNT, shape)), special.polygamma(1, shape), precision=0.05)


@pytest.mark.parametrize("df", [1.0, 4.0, 1e6])
def test_t_draws_follow_scipys_law(df):
    draws = random.student_t(KEY, df, (COUNT,))
    assert stats.kstest(np.asarray(draws, float), stats.t(df).cdf).pvalue > 1e-3


def test_no_draw_rests_on_a_rejection_loop():
    # With jaxlib 0.10.2 on a CPU, gamma(key, [2, 2, 2]) can spin for ever at the key whose data
    # are (1290676979, 131956458).
    program = str(jax.make_jaxpr(fp.priors.hierarchical(LINEAR).sample)(KEY))
    assert not re.search("while|random_gamma", program)
    looping = re.compile(r"(?<!`)jax\.random\.(t|gamma|loggamma|beta|dirichlet|chisquare|f)\b")
    assert not [p for p in (ROOT / "fprior_jax").rglob("*.py") if looping.search(p.read_text())]
