import gc
import importlib.metadata
import os
import pathlib
import warnings

# Set before JAX starts: three CPU devices for the mesh tests, and no GPU hogged by one worker.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "3")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # spare threads would spin on a busy core
# The tests spend most of their time compiling, which XLA's older emitters nearly halve.
if importlib.metadata.version("jaxlib").startswith("0.10."):
    flags = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    os.environ.setdefault("XLA_FLAGS", flags)

import _tables
import jax
import numpy as np
import pytest

# The tests compare with float64 references, so accelerators must not round products down.
jax.config.update("jax_default_matmul_precision", "highest")


def pytest_collection_finish():
    """Tracing makes millions of small objects, for which the collector visits every module."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


def pytest_runtest_setup(item):
    """Most tests run a program once, on a few rows, so optimising it takes longer than it saves."""
    optimised = item.get_closest_marker("slow") or item.get_closest_marker("optimised")
    jax.config.update("jax_disable_most_optimizations", not optimised)


def pytest_runtest_teardown(item, nextitem):
    """Compiled programs take memory mappings, and XLA crashes at Linux's usual limit of 65,530."""
    maps = pathlib.Path("/proc/self/maps")
    is_last = getattr(nextitem, "module", None) is not item.module  # its tests may share programs
    if is_last and maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(autouse=True)
def _rewound(request):
    """A module's `RANDOM` gives a test the same numbers, whichever tests ran before it."""
    bits = getattr(request.module, "RANDOM", np.random.default_rng(0)).bit_generator
    state = bits.state
    yield
    bits.state = state


@pytest.fixture
def compiled():
    """Counts the programs that XLA compiles, under "programs"."""
    from _timing import compiling

    with compiling() as total:
        yield total


@pytest.fixture
def uci():
    """Loads a split of a UCI table, or skips the test."""
    if not _tables.LOCAL.is_dir():
        pytest.skip("the UCI tables are not in ../shared/uci")
    return lambda name, index=0: _tables.split(*_tables.load(name, _tables.LOCAL), index)


_MATCHED = {}


@pytest.fixture(scope="module")
def shared_matching():
    """Fits that would match in just the same way, as any on the same x do, share one result."""
    from fprior_jax.model import _matching

    def remembered(key, *parts, progress, run=_matching.match_prior, **options):
        leaves, structure = jax.tree.flatten((jax.random.key_data(key), parts, options))
        call = structure, *(np.asarray(leaf).tobytes() for leaf in leaves)
        if progress or call not in _MATCHED:
            _MATCHED[call] = run(key, *parts, progress=progress, **options)
        return _MATCHED[call]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_matching, "match_prior", remembered)
        yield


@pytest.fixture(scope="session")
def linear_model():
    from helpers import small_fit

    with warnings.catch_warnings(action="ignore"):  # its chains are far too short
        return small_fit()
