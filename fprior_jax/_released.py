"""Modules that pickles from the first release name, and where their contents are now."""

import importlib
import sys

_MOVED = {
    "_archive": "storage._archive",
    "_chain": "sampling._chain",
    "_component": "_core.trees",
    "_health": "model._diagnostics",
    "_problem": "sampling._problem",
    "_scaler": "_data.scaler",
}


def keep_module_names() -> None:
    for old, new in _MOVED.items():
        sys.modules[f"fprior_jax.{old}"] = importlib.import_module(f"fprior_jax.{new}")
