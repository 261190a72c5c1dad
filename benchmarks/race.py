"""The time of `fit` beside bde's, in turn and each in a fresh process, on split 0.

python benchmarks/race.py .venv-peers/bin/python
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import _methods
import _tables
import _timing
from _results import RESULTS, Results


def two_fits(name: str, data_dir: Path | None) -> list[float]:
    runs = (_methods.Run(name, index, data_dir) for index in (0, 1))
    return [_timing.seconds(lambda run=run: _methods.default(run)[0].mean()) for run in runs]


def measure(name: str, args: argparse.Namespace) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "bde.jsonl"
        command = [args.python, Path(__file__).with_name("peers.py"), "--output", output]
        command += ["--dataset", name, "--method", "bde", "--splits", "1"]
        subprocess.run(command + ["--data-dir", args.data_dir] * bool(args.data_dir), check=True)
        theirs = json.loads(output.read_text(encoding="utf-8"))["seconds"]
    first, second = _timing.in_fresh_process(two_fits, name, args.data_dir)
    return {"bde": theirs, "first": first, "second": second}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="the interpreter that has bde; see peers.py")
    parser.add_argument("--output", type=Path, default=RESULTS / "race.jsonl", help="resumed")
    parser.add_argument("--dataset", nargs="+", choices=_tables.SMALL, default=_tables.SMALL)
    _tables.add_data_argument(parser)
    args = parser.parse_args()
    results = Results(args.output)
    for name in args.dataset:
        results.ensure({"dataset": name}, measure, name, args)


if __name__ == "__main__":
    main()
