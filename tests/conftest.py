import importlib.metadata
import os
import warnings

# Set before JAX starts: three CPU devices for the mesh tests, and no GPU hogged by one worker.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "3")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("MPLBACKEND", "Agg")
# The tests spend most of their time compiling, which XLA's older emitters nearly halve.
if importlib.metadata.version("jaxlib").startswith("0.10."):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")

import _tables
import jax
import pytest

# The tests compare with float64 references, so accelerators must not round products down.
jax.config.update("jax_default_matmul_precision", "highest")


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


@pytest.fixture(scope="session")
def linear_model():
    from helpers import small_fit

    with warnings.catch_warnings(action="ignore"):  # its chains are far too short
        return small_fit()
