import hashlib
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


@pytest.mark.slow
def test_uci_runs_every_method_and_resumes_after_a_kill(data_dir):
    output = data_dir / "runs.jsonl"
    options = f"--dataset yacht --method fit paper --quick --data-dir {data_dir} --output {output}"
    command = [sys.executable, ROOT / "benchmarks/uci.py", *options.split()]
    with subprocess.Popen(command) as first:
        while not output.exists() and first.poll() is None:
            time.sleep(0.1)
        first.kill()
    before = Results(output).rows
    assert 0 < len(before) < 6
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    rows = Results(output).rows
    assert rows[: len(before)] == before  # their times too, so they were not run again
    assert [row["method"] for row in rows] == ["fit", "fg", "fg+ts", "fh", "gpig", "ensemble"]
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
