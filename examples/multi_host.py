"""Fit one model on several hosts. Start this once on each, with its own `--process-id`:

python examples/multi_host.py --coordinator HOST0:1234 --num-processes 2 --process-id 0
"""

import argparse

import jax
import numpy as np

import fprior_jax as fp


def fit(mesh: jax.sharding.Mesh | None, checkpoint: str | None = None) -> fp.Model:
    """Every host passes the same key and all the data, and gets the whole model."""
    x = np.linspace(-2, 2, 100)
    y = np.sin(2 * x) + np.random.default_rng(0).normal(0, 0.2, len(x))
    return fp.fit(jax.random.key(0), x, y, hidden=(16,), mesh=mesh, checkpoint=checkpoint)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--coordinator", required=True, help="address:port of process 0")
    parser.add_argument("--num-processes", type=int, required=True)
    parser.add_argument("--process-id", type=int, required=True)
    parser.add_argument("--checkpoint", help="a file, which only process 0 reads and writes")
    args = parser.parse_args()
    jax.distributed.initialize(
        args.coordinator,
        args.num_processes,
        args.process_id,
        coordinator_bind_address=args.coordinator,  # rather than every interface
        cluster_detection_method="deactivate",
    )
    # Each host runs some of the chains. Its devices share the rows, which takes a sum at each step.
    devices = np.array([jax.local_devices(host) for host in range(jax.process_count())])
    model = fit(jax.sharding.Mesh(devices, ("chains", "rows")), args.checkpoint)
    print("mean:", model.predict([-1.0, 0.0, 1.0]).mean().tolist())


if __name__ == "__main__":
    main()
