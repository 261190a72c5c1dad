"""Sample one posterior on several hosts. Start this once on each, with its own `--process-id`:

python examples/multi_host.py --coordinator HOST0:1234 --num-processes 2 --process-id 0
"""

import argparse

import jax
import numpy as np

import fprior_jax as fp


def sample(mesh: jax.sharding.Mesh | None) -> fp.Posterior:
    """Every host passes the same key and data, runs its share of the chains, and gets them all."""
    x = np.linspace(-2, 2, 100)
    network = fp.networks.mlp(1, (16,))
    parts = network, fp.priors.gaussian(network), fp.likelihoods.Gaussian(0.2)
    sizes = {"num_chains": 3, "num_burnin": 100, "num_draws": 5, "thinning": 10}
    return fp.sample_posterior(jax.random.key(0), *parts, x, np.sin(2 * x), mesh=mesh, **sizes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coordinator", required=True, help="address:port of process 0")
    parser.add_argument("--num-processes", type=int, required=True)
    parser.add_argument("--process-id", type=int, required=True)
    args = parser.parse_args()
    jax.distributed.initialize(
        args.coordinator,
        args.num_processes,
        args.process_id,
        coordinator_bind_address=args.coordinator,  # rather than every interface
        cluster_detection_method="deactivate",
    )
    posterior = sample(jax.make_mesh((jax.device_count(),), ("chains",)))
    print("mean:", posterior.predict([-1.0, 0.0, 1.0]).mean().tolist())
