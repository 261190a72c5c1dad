"""The package as a whole: its import, its layers, its docs and its demo."""

import ast
import collections
import graphlib
import importlib
import os
import re
import subprocess
import sys
import textwrap
import zipfile

import make_api
import pytest
import run as notebooks
from helpers import KEY, ROOT

import fprior_jax as fp

PACKAGE = ROOT / "fprior_jax"
EXTRAS = ("matplotlib", "sklearn", "pandas", "pooch", "numpyro", "arviz")


def python(code, folder):
    environment = {k: v for k, v in os.environ.items() if k != "JAX_NUM_CPU_DEVICES"}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_changes_no_setting_starts_no_backend_and_needs_no_extra(tmp_path):
    code = f"""
import sys, jax
before = dict(jax.config.values)
import fprior_jax, fprior_jax.programs
assert all(jax.config.values[name] == value for name, value in before.items())
assert not set({EXTRAS}) & set(sys.modules)
assert not {{"blackjax", "scipy.stats", "scipy.optimize"}} & set(sys.modules)  # which are slow
jax.config.update("jax_num_cpu_devices", 5)  # refused once a backend has started
print(len(jax.devices("cpu")))
"""
    assert python(code, tmp_path) == "5\n"


def imports():
    """Each module of the package, with those that it imports anywhere in its text."""
    paths = {
        tuple(
            part for part in path.relative_to(PACKAGE).with_suffix("").parts if part != "__init__"
        ): path
        for path in PACKAGE.glob("**/*.py")
    }
    found = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path.name} has a relative import"
                names = [f"{node.module}.{alias.name}" for alias in node.names]
            for top, *parts in (name.split(".") for name in names):
                if top == "fprior_jax" and parts:
                    found[module].add(tuple(parts))
    return found


def test_imports_go_only_down_the_documented_layers():
    rows = (ROOT / "docs/architecture.md").read_text().split("\n\n")[2].splitlines()[2:]
    depth = {name: level for level, row in enumerate(rows) for name in re.findall(r"`(\w+)`", row)}
    for module, names in imports().items():
        for name in names if module else ():
            assert depth[name[0]] >= depth[module[0]], f"{module} imports {name}"


def test_no_package_imports_what_is_private_to_another():
    for module, names in imports().items():
        for name in (name for name in names if name[:1] != module[:1]):
            assert not any(part.startswith("_") for part in name[1:]), f"{module} imports {name}"


def test_no_modules_or_packages_import_each_other_in_a_circle():
    found = imports()
    modules = {m: {n if n in found else n[:-1] for n in names} for m, names in found.items()}
    packages = collections.defaultdict(set)
    for module, names in found.items():
        packages[module[:1]] |= {name[:1] for name in names} - {module[:1]}
    for graph in (modules, packages):
        assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)


def test_every_public_name_has_a_docstring_of_its_own():
    for name in make_api.MODULES:
        module = importlib.import_module(f"fprior_jax.{name}".rstrip("."))
        for public in module.__all__:
            doc = getattr(module, public).__doc__
            assert doc, public
            assert not doc.startswith(f"{public}("), public  # as a dataclass writes for itself


@pytest.mark.filterwarnings("error::fprior_jax.FitWarning")
@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/architecture.md",
        "docs/method.md",
        *(
            pytest.param(f"docs/{name}.md", marks=pytest.mark.slow)
            for name in ("guide", "steps", "tables", "beliefs", "networks", "programs", "files")
        ),
    ],
)
def test_the_examples_in_the_docs_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL
    )
    assert blocks
    exec("\n".join(blocks), {"__name__": __name__})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_the_examples_in_the_docstrings_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    setting, *examples = re.findall(r"```python\n(.*?)```", make_api.page(), re.DOTALL)
    assert len(examples) > 10
    exec(setting, names := {"__name__": __name__})
    for example in examples:
        exec(textwrap.dedent(example), dict(names))


def test_the_reference_is_that_of_the_docstrings():
    assert make_api.PAGE.read_text(encoding="utf-8") == make_api.page(), "run docs/make_api.py"


@pytest.mark.slow
@pytest.mark.parametrize("path", notebooks.NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_without_warnings_and_is_stored_small_with_its_pictures(path):
    outputs = [
        output for cell in notebooks.executed(path).cells for output in cell.get("outputs", ())
    ]
    assert not [output for output in outputs if output.get("name") == "stderr"]
    pictures = sum("image/png" in output.get("data", ()) for output in outputs)
    assert path.read_text(encoding="utf-8").count('"image/png"') == pictures > 0
    assert path.stat().st_size < 200_000


def test_links_in_the_docs_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / link).exists(), f"{page.name}: {link}"


def test_the_demo_saves_its_picture(tmp_path, monkeypatch):
    from matplotlib.figure import Figure

    from fprior_jax import demo

    def compare(x, y, progress):  # the next test runs the real one
        target = fp.targets.GP(fp.kernels.RBF())
        prediction = target.condition(x, y, 0.1).predict(demo._GRID)
        column = demo._Column(target.sample(KEY, demo._GRID, 20), prediction)
        return dict.fromkeys(["fixed", "matched", demo._EXACT], column)

    monkeypatch.setattr(demo, "_compare", compare)
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda *a, **k: figures.append(a[0]) or save(*a, **k))
    demo.main(["--quiet", "--output", str(tmp_path / "picture.png")])
    (legend,) = figures[0].legends
    for ax in figures[0].axes:
        assert ax.get_legend() is None
        assert not ax.get_window_extent().overlaps(legend.get_window_extent())
    assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_demo_runs_from_a_bare_wheel_and_shows_the_matched_prior_nearer_to_the_gp(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert "fprior_jax/py.typed" in wheel.namelist()
        wheel.extractall(tmp_path)
    code = f"""
import runpy, sys
sys.modules.update(dict.fromkeys({EXTRAS}))  # as if they were not installed
print(runpy.run_module("fprior_jax.demo", run_name="__main__")["__file__"])
"""
    output = python(code, tmp_path)
    numbers = re.findall(r"(\d+\.\d+) +(\d+\.\d+) +(\d+\.\d+)", output)
    fixed, matched, exact = ([float(number) for number in row] for row in numbers)
    assert matched[0] < fixed[0] / 3
    assert matched[1] < fixed[1] / 3
    assert matched[2] == pytest.approx(exact[2], rel=0.15)
    assert "Install matplotlib" in output
    assert str(tmp_path.resolve()) in output
