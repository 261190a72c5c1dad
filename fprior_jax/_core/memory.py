"""Refuse work that cannot fit in memory, before the system kills the process for it."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from fprior_jax._core.tracing import current_device, float_type

_MEMBERSHIP, _CONTROL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_ALWAYS_FITS = 2**24  # bytes; JAX itself takes far more


def fits(count: int) -> bool:
    """Whether so many floats leave room for one copy of themselves, on host and device."""
    size = count * float_type().itemsize
    return size <= _ALWAYS_FITS or 2 * size <= memory_limit()


def check_fits(what: str, count: int, remedy: str) -> None:
    if not fits(count):
        size, limit = count * float_type().itemsize, memory_limit()
        raise ValueError(
            f"{what} would take {size / 1e9:,.1f} GB, over half of the {limit / 1e9:,.1f} GB of "
            f"memory that this process may use. {remedy}"
        )


def memory_limit() -> float:
    """The least of the machine's bytes of memory, its container's limit and its device's."""
    limits = [(current_device().memory_stats() or {}).get("bytes_limit", math.inf)]
    if hasattr(os, "sysconf"):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for file in _limit_files():
        with contextlib.suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(file.read_text()))
    return min(limits)


def _limit_files() -> Iterator[Path]:
    """Of this process's control groups and all their parents, under versions 2 and 1."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:
                yield _CONTROL_GROUPS / folder / "memory.max"
            elif "memory" in controllers.split(","):
                yield _CONTROL_GROUPS / "memory" / folder / "memory.limit_in_bytes"
