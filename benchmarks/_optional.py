"""Packages that only some benchmarks need."""

import importlib
from types import ModuleType


def advice(missing: str, extra: str) -> str:
    return f'{missing} is missing: pip install ".[{extra}]"'


def require(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise SystemExit(advice(error.name or module, extra)) from None
