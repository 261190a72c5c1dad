"""Test NLL, RMSE and coverage on the UCI regression tables.

    python benchmarks/uci.py --dataset concrete --splits 3
    python benchmarks/uci.py --dataset all --method paper --output runs/paper.jsonl

Each run is written as it finishes; the same command resumes after a kill.
"""

import argparse
import time
from pathlib import Path

import _methods
import _tables
from _results import Results, mean_and_error
from tqdm.auto import tqdm

import fprior_jax as fp

SCORES = {
    "nll": fp.metrics.nll,
    "gaussian_nll": fp.metrics.gaussian_nll,
    "rmse": fp.metrics.rmse,
    "coverage": fp.metrics.coverage,
}


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "--dataset", nargs="+", choices=[*_tables.SOURCES, "all"], default=["concrete"]
    )
    parser.add_argument(
        "--method",
        nargs="+",
        choices=[*_methods.METHODS, "paper"],
        default=["fit"],
        help="fit is fp.fit with no options (the default); inferred is that with no matching, and\n"
        "unmatched has no inferred scales either; paper is the paper's five",
    )
    parser.add_argument("--splits", type=int, help="how many (default: the paper's 10; protein 5)")
    parser.add_argument("--quick", action="store_true", help="a tenth of the steps, and one split")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("runs/uci.jsonl"),
        help="runs already in this file are not repeated (default: runs/uci.jsonl)",
    )
    _tables.add_data_argument(parser)
    args = parser.parse_args(argv)
    if args.splits is not None and args.splits < 1:
        parser.error(f"--splits must be at least 1, but is {args.splits}")
    if "all" in args.dataset:
        args.dataset = list(_tables.SOURCES)
    expanded = (_methods.PAPER if method == "paper" else [method] for method in args.method)
    args.method = list(dict.fromkeys(method for methods in expanded for method in methods))
    return args


def evaluate(method: str, run: _methods.Run) -> dict[str, float]:
    start = time.perf_counter()
    prediction, notes = _methods.METHODS[method](run)
    scores = {name: float(score(prediction, run.data.y_test)) for name, score in SCORES.items()}
    return scores | notes | {"seconds": time.perf_counter() - start}


def main(argv: list[str] | None = None) -> None:
    args = parse(argv)
    results, effort = Results(args.output), 0.1 if args.quick else 1.0
    wanted = [
        {"dataset": name, "method": method, "split": index, "effort": effort}
        for name in dict.fromkeys(args.dataset)
        for index in range(
            min(args.splits or (1 if args.quick else 10), _tables.SOURCES[name].num_splits)
        )
        for method in args.method
    ]
    pending = [job for job in wanted if not results.find(**job)]
    if len(pending) < len(wanted):
        print(f"{len(wanted) - len(pending)} runs are in {args.output}; delete it to redo them")
    with tqdm(pending, initial=len(wanted) - len(pending), total=len(wanted), unit="run") as bar:
        for job in bar:
            bar.set_description("{dataset} {method} split {split}".format(**job))
            run = _methods.Run(job["dataset"], job["split"], args.data_dir, effort)
            results.add(**job, **evaluate(job["method"], run))

    groups: dict[tuple[str, str], list[dict]] = {}
    for job in wanted:
        groups.setdefault((job["dataset"], job["method"]), []).extend(results.find(**job))
    print(f"{'dataset':10}{'method':10}{'splits':8}{'NLL':20}{'RMSE':22}90% coverage")
    for (name, method), rows in groups.items():
        nll, rmse, coverage = (mean_and_error(rows, score) for score in ("nll", "rmse", "coverage"))
        print(f"{name:10}{method:10}{len(rows):<8}{nll:20}{rmse:22}{coverage}")


if __name__ == "__main__":
    main()
