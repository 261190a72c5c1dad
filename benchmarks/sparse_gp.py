"""A hierarchical target beside GPJax's sparse GP, on a UCI table, in turn in one run.

Both learn a Matern 5/2 kernel with a lengthscale for each input, and the noise. Each runs in a new
process, and is timed from the data to the predictions, compilation included.
"""

import argparse
import time
import warnings
from pathlib import Path

import _tables
import jax
import numpy as np
from _results import RESULTS, Results
from _timing import hardware, in_fresh_process
from scipy import stats

NUM_INDUCING, NUM_STEPS = 256, 200


def ours(x, y, x_test):
    import fprior_jax as fp

    target = fp.targets.HierarchicalGP(fp.kernels.Matern52(np.ones(x.shape[1])))
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        prediction = fp.fit(jax.random.key(0), x, y, target=target, standardize=True).predict(
            x_test
        )
    return prediction.mean(), prediction.std(), time.perf_counter() - start


def theirs(x, y, x_test):
    """Titsias's collapsed bound, with the inducing points learned too, as in GPJax's guide."""
    jax.config.update("jax_enable_x64", True)
    import gpjax
    import optax

    start, data = time.perf_counter(), gpjax.Dataset(X=x, y=y[:, None])
    kernel = gpjax.kernels.Matern52(lengthscale=jax.numpy.ones(x.shape[1]))
    model = gpjax.gps.Prior(kernel, gpjax.mean_functions.Zero()) * gpjax.likelihoods.Gaussian()
    family = gpjax.variational_families.CollapsedVariationalGaussian(model, x[:NUM_INDUCING])
    family, _ = gpjax.fit(
        model=family,
        objective=lambda family, data: -gpjax.objectives.collapsed_elbo(family, data),
        train_data=data,
        optim=optax.adam(0.05),
        num_iters=NUM_STEPS,
        verbose=False,
    )
    prediction = family.model.likelihood(family.predict(x_test, data))
    mean, std = np.asarray(prediction.mean), np.asarray(prediction.variance) ** 0.5
    return mean, std, time.perf_counter() - start


def measure(method, data):
    shift, scale, level, spread = data.x.mean(0), data.x.std(0), data.y.mean(), data.y.std()
    standard = (data.x - shift) / scale, (data.y - level) / spread, (data.x_test - shift) / scale
    mean, std, seconds = in_fresh_process(method, *standard)
    errors = data.y_test - level - spread * mean
    return {
        "nll": float(-stats.norm.logpdf(errors, scale=spread * std).mean()),
        "rmse": float(np.sqrt(np.mean(errors**2))),
        "seconds": seconds,
        "hardware": hardware(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", nargs="+", choices=_tables.SOURCES, default=["power"])
    parser.add_argument("--output", type=Path, default=RESULTS / "sparse_gp.jsonl", help="resumed")
    _tables.add_data_argument(parser)
    args = parser.parse_args()
    results = Results(args.output)
    for name in args.dataset:
        data = _tables.split(*_tables.load(name, args.data_dir), 0)
        for label, method in (("fit", ours), ("GPJax", theirs)):
            results.ensure(
                {"dataset": name, "method": label, "rows": len(data.x)}, measure, method, data
            )


if __name__ == "__main__":
    main()
