import hashlib
import importlib.util
import subprocess
import sys
import time

import _tables
import numpy as np
import pooch
import pytest
import report
from _results import Results
from _timing import in_fresh_process, peak_gigabytes
from helpers import ROOT

# The name `run` is taken by notebooks/run.py.
SPEC = importlib.util.spec_from_file_location("run_benchmarks", ROOT / "benchmarks/run.py")
run = importlib.util.module_from_spec(SPEC)
SPEC.loader.exec_module(run)


@pytest.fixture
def data_dir(tmp_path):
    """A made-up table in the place of yacht."""
    random = np.random.default_rng(0)
    x = random.normal(size=(60, 6))
    np.savetxt(tmp_path / "yacht.txt", np.column_stack([x, 10 * x[:, 0] + random.normal(size=60)]))
    return tmp_path


@pytest.mark.parametrize(("size", "first"), [(506, [431, 115, 470]), (1030, [87, 751, 655])])
def test_splits_are_the_published_ones(size, first):
    rows = np.arange(size)
    data = _tables.split(rows, rows, 0)
    assert list(data.x_test[:3]) == first
    assert sorted([*data.x, *data.x_test]) == list(rows)
    held = _tables.validation(data)
    assert [*held.x, *held.x_test] == list(data.x)


def test_the_checksums_are_those_of_the_tables(uci):
    for name, source in _tables.SOURCES.items():
        assert (
            hashlib.sha256((_tables.LOCAL / f"{name}.txt").read_bytes()).hexdigest()
            == source.sha256
        )


def test_a_download_is_checked_and_cached(data_dir, monkeypatch):
    content, urls = (data_dir / "yacht.txt").read_bytes(), []

    def download(self, url, output_file, *args, **kwargs):
        urls.append(url)
        (data_dir / output_file).write_bytes(content)

    monkeypatch.setattr(pooch.HTTPDownloader, "__call__", download)
    monkeypatch.setattr(pooch, "os_cache", lambda _: data_dir / "cache")
    load = _tables.load.__wrapped__
    with pytest.raises(ValueError, match="SHA256"):
        load("yacht", None)
    source = _tables.SOURCES["yacht"]._replace(sha256=hashlib.sha256(content).hexdigest())
    monkeypatch.setitem(_tables.SOURCES, "yacht", source)
    assert load("yacht", None)[0].shape == load("yacht", None)[0].shape == (60, 6)
    assert len(urls) == 2
    assert urls[1].endswith("/UCI_Datasets/yacht/data/data.txt")


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/*.md")), ids=lambda page: page.name)
def test_the_tables_in_the_docs_come_from_the_committed_results(page):
    text = page.read_text(encoding="utf-8")
    assert report.refreshed(text) == text, "run benchmarks/report.py"


@pytest.fixture
def suite(tmp_path, monkeypatch):
    """Stand-ins for the scripts, which record one run unless it is there already."""
    called, broken = [], set()

    def succeeds(script, *arguments):
        called.append(script)
        if script in ("labels.py", "shift.py"):
            Results(tmp_path / f"{script[:-3]}.jsonl").ensure({"method": "fit"}, lambda: {"new": 1})
        return script not in broken

    monkeypatch.setattr(run, "RESULTS", tmp_path)
    monkeypatch.setattr(run, "succeeds", succeeds)
    monkeypatch.setattr(run, "EXTRAS", {"benchmarks": "json", "tables": "json"})
    for name in ("labels", "shift"):
        (tmp_path / f"{name}.jsonl").write_text('{"method": "fit"}\n{"method": "catboost"}\n')
    return called, broken


def test_a_fresh_run_measures_our_rows_again_and_keeps_the_rivals(suite, tmp_path):
    run.main(["labels", "--fresh"])
    rival, ours = Results(tmp_path / "labels.jsonl").rows
    assert (rival, ours["new"]) == ({"method": "catboost"}, 1)
    assert len(Results(tmp_path / "shift.jsonl").rows) == 2
    assert suite[0] == ["labels.py", "report.py"]


def test_a_failure_stops_no_other_benchmark_but_leaves_the_tables(suite):
    called, broken = suite
    broken.add("shift.py")
    with pytest.raises(SystemExit, match="Failed: shift"):
        run.main(["labels", "shift"])
    assert called == ["shift.py", "labels.py"]


def test_a_benchmark_that_lacks_a_package_says_so_and_keeps_its_rows(suite, tmp_path, capsys):
    run.EXTRAS["tables"] = "not_installed"
    with pytest.raises(SystemExit, match=r"Not measured.*labels"):
        run.main(["labels", "shift", "--fresh"])
    assert 'not_installed is missing: pip install ".[tables]"' in capsys.readouterr().out
    assert len(Results(tmp_path / "labels.jsonl").rows) == 2
    assert suite[0] == ["shift.py", "report.py"]


def test_every_benchmark_has_its_scripts_and_its_results():
    for name, benchmark in run.BENCHMARKS.items():
        for command in benchmark.commands or [f"{name}.py"]:
            assert (run.HERE / command.split()[0]).is_file()
        methods = {row.get("method", row.get("library")) for row in Results(benchmark.path).rows}
        assert methods
        assert methods >= set(benchmark.rivals)


@pytest.mark.slow
def test_uci_resumes_after_a_kill(data_dir):
    output = data_dir / "runs.jsonl"
    options = f"--dataset yacht --method fg gpig --quick --data-dir {data_dir} --output {output}"
    command = [sys.executable, ROOT / "benchmarks/uci.py", *options.split()]
    with subprocess.Popen(command) as first:
        while not output.exists() and first.poll() is None:
            time.sleep(0.1)
        first.kill()
    before = Results(output).rows
    assert len(before) == 1
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    rows = Results(output).rows
    assert rows[: len(before)] == before  # their times too, so they were not run again
    assert [row["method"] for row in rows] == ["fg", "gpig"]
    assert all(row["rmse"] < 5 for row in rows)  # the targets' standard deviation is 10
    assert "90% coverage" in printed


@pytest.mark.slow
def test_the_speed_benchmarks_stock_loop_samples_our_posterior():
    import _loops
    import speed

    problem = _loops.Problem(num_rows=40, num_inputs=3, width=4, batch_size=40)
    ours = speed.quality(problem, _loops.ours(problem)(0.03, 200, 500))
    theirs = speed.quality(problem, _loops.stock(problem)(3e-3, 200, 2000))
    relative_error = np.sqrt(1 / (2 * ours["ess"]) + 1 / (2 * theirs["ess"]))
    assert abs(theirs["spread"] / ours["spread"] - 1) < 4 * relative_error < 0.3


def test_a_fresh_process_does_not_count_its_parents_memory():
    ballast = np.ones(75_000_000)
    assert in_fresh_process(peak_gigabytes) < ballast.nbytes / 1e9 < peak_gigabytes()
