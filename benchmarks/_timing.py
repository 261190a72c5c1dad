"""Clocks: work taken in turn, compilation apart from running, and fresh processes."""

import collections
import contextlib
import multiprocessing
import os
import platform
import re
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(work())
    return time.perf_counter() - start, result


def seconds(work: Callable[[], Any]) -> float:
    return timed(work)[0]


def in_turn(works: dict[str, Callable[[], Any]], rounds: int) -> dict[str, list[float]]:
    """Time each piece of work once a round, so that a busy spell slows them all alike."""
    times = [{name: seconds(work) for name, work in works.items()} for _ in range(rounds)]
    return {name: [row[name] for row in times] for name in works}


@contextlib.contextmanager
def compiling() -> Iterator[collections.Counter]:
    """Counts the programs that XLA compiles, and the seconds spent lowering and compiling them."""
    total: collections.Counter = collections.Counter()

    def listen(event: str, duration: float, **_: Any) -> None:
        total["programs"] += event.endswith("backend_compile_duration")
        if event.endswith(("backend_compile_duration", "jaxpr_to_mlir_module_duration")):
            total["seconds"] += duration

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield total
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def in_fresh_process(work: Callable[..., Any], *args: Any) -> Any:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # this process may hold the same GPU
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *args).result()


def peak_gigabytes() -> float:
    """This process's own peak. On Linux `ru_maxrss` will not do: it starts from the parent's."""
    if platform.system() == "Darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    cpu = f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}"
    device = jax.devices()[0]
    accelerator = "" if device.platform == "cpu" else f"{device.device_kind}, "
    return f"{accelerator}{cpu}, jax {jax.__version__}"
