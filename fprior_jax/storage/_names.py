"""Column names that JSON has no type for, such as dates and intervals, as plain values and back."""

import contextlib
import datetime
import importlib
from collections.abc import Callable
from typing import Any

from fprior_jax._data.clocks import zone_name
from fprior_jax._data.columns import NameAsText


def _date_and_time(stamp: Any) -> tuple[Any, ...]:
    return stamp.isoformat(), zone_name(stamp.tzinfo)


# For each class, by package and name: its plain values, and how the package rebuilds it from them.
_KINDS: dict[str, tuple[Callable[..., tuple[Any, ...]], Callable[..., Any]]] = {
    "builtins.bytes": (lambda v: (v.hex(),), lambda _, text: bytes.fromhex(text)),
    "builtins.complex": (lambda v: (v.real, v.imag), lambda _, *parts: complex(*parts)),
    "builtins.frozenset": (tuple, lambda _, *items: frozenset(items)),
    "datetime.date": (lambda v: (v.isoformat(),), lambda m, text: m.date.fromisoformat(text)),
    "datetime.time": (lambda v: (v.isoformat(),), lambda m, text: m.time.fromisoformat(text)),
    "datetime.datetime": (
        lambda v: (v.isoformat(),),
        lambda m, text: m.datetime.fromisoformat(text),
    ),
    "datetime.timedelta": (
        lambda v: (v // datetime.timedelta.resolution,),
        lambda m, count: m.timedelta(microseconds=count),
    ),
    "decimal.Decimal": (lambda v: (str(v),), lambda m, text: m.Decimal(text)),
    "pandas.Timestamp": (
        _date_and_time,
        lambda m, text, zone: m.Timestamp(text, tz=zone) if zone else m.Timestamp(text),
    ),
    "pandas.Timedelta": (lambda v: (str(v),), lambda m, text: m.Timedelta(text)),
    "pandas.Period": (
        lambda v: (v.ordinal, v.freqstr),
        lambda m, ordinal, freq: m.Period(ordinal=ordinal, freq=freq),
    ),
    "pandas.Interval": (lambda v: (v.left, v.right, v.closed), lambda m, *ends: m.Interval(*ends)),
    "pandas.NAType": (lambda _: (), lambda m: m.NA),
    "pandas.NaTType": (lambda _: (), lambda m: m.NaT),
}


def taken_apart(name: Any) -> tuple[str | None, tuple[Any, ...]]:
    """A name's class and its plain values. Any class that is not listed has neither."""
    kind = f"{type(name).__module__.partition('.')[0]}.{type(name).__name__}"
    return (kind, _KINDS[kind][0](name)) if kind in _KINDS else (None, ())


def rebuilt(text: str, kind: str | None, values: tuple[Any, ...]) -> Any:
    """The name that printed as `text`. That text stands for it if its class is not to be had."""
    if kind is not None:
        build = _KINDS[kind][1]
        with contextlib.suppress(ImportError):
            return build(importlib.import_module(kind.partition(".")[0]), *values)
    return NameAsText(text)
