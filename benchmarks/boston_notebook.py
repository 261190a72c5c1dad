"""The setting of the authors' public boston notebook, for which they give numbers.

One hidden layer of 100 units, a noise variance fixed at 0.1, a draw every 2,000 steps, and the
NLL of a moment-matched Gaussian.
"""

import argparse
from pathlib import Path

import _methods
import _tables
from _results import RESULTS, Results, mean_and_error
from tables.paper import NOTEBOOK

import fprior_jax as fp


def evaluate(method: str, run: _methods.Run) -> dict[str, float]:
    prediction, _ = run.fit(
        network=fp.networks.mlp(13, (100,)),
        match=method == "gpig",
        distance=_methods.CRITIC,
        likelihood=fp.likelihoods.Gaussian(0.1**0.5),
        sampler=_methods.SAMPLER,
        **run.budget() | {"num_burnin": 2000, "thinning": 2000},
    )
    return {
        "gaussian_nll": float(fp.metrics.gaussian_nll(prediction, run.data.y_test)),
        "rmse": float(fp.metrics.rmse(prediction, run.data.y_test)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--output", type=Path, default=RESULTS / "boston_notebook.jsonl", help="resumed"
    )
    _tables.add_data_argument(parser)
    args = parser.parse_args()
    results = Results(args.output)
    for method, published in NOTEBOOK.items():
        for index in range(10):
            if not results.find(method=method, split=index):
                run = _methods.Run("boston", index, args.data_dir)
                results.add(method=method, split=index, **evaluate(method, run))
                print(results.rows[-1], flush=True)
        ours = (mean_and_error(results.find(method=method), s) for s in ("gaussian_nll", "rmse"))
        print("{}: NLL {}, RMSE {}; published {}, {}".format(method, *ours, *published))


if __name__ == "__main__":
    main()
