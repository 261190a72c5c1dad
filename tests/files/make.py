"""Write the sample of the present format version. Never run it for a version that is released."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd

import fprior_jax as fp

key, random = jax.random.key(0), np.random.default_rng(0)
x, images = random.normal(size=(12, 2)), random.normal(size=(6, 4, 4))
tiny = {"num_chains": 2, "num_burnin": 200, "num_draws": 2, "thinning": 10, "progress": False}
network = fp.networks.mlp(2, (3,), 2, "learned")
noise = fp.likelihoods.Heteroscedastic(df=5.0)
frame = pd.DataFrame(x, columns=["size", "age"])
regressor = fp.fit(key, frame, 10 + x[:, 0], network=network, likelihood=noise, **tiny)
cnn = fp.networks.cnn((4, 4), 3, channels=(2,), hidden=())
classifier = fp.fit(
    key, images, ["cat", "ant", "bee"] * 2, task="classification", network=cnn, **tiny
)
makers = fp.priors.gaussian, fp.priors.laplace, fp.priors.hierarchical, fp.priors.uniform
priors = [*(make(network) for make in makers), fp.priors.flow(key, network, per_input=True)]
critic = fp.distances.Wasserstein(hidden=(2,), num_critic_steps=1)
target = fp.targets.vague_gp(2)
saved = {
    "regressor": regressor,
    "classifier": classifier,
    "priors": priors,
    "matched": fp.match_prior(key, network, priors[0], target, x[:3], distance=critic, num_steps=2),
    "likelihoods": [
        fp.likelihoods.Gaussian(0.5),
        fp.likelihoods.StudentT(),
        fp.likelihoods.Bernoulli(),
    ],
    "x": x,
    "images": images,
    "interval": np.array(regressor.predict(x).interval()),
    "probs": classifier.predict(images).probs(),
    "log_probs": np.array([prior.log_prob(regressor.posterior.draw()) for prior in priors]),
}
fp.save(Path(__file__).with_name(f"version{fp._archive.VERSION}.npz"), saved)
