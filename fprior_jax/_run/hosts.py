"""Keep the processes of a mesh in step, so that none waits for one that has taken another path.

They have one kind of meeting, at which all take the first host's word. One precedes each program
that they run together. A host that fails comes to the next meeting with its error, and all stop.
"""

import contextlib
import dataclasses
import json
import signal
import threading
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fprior_jax._core.tracing import inside_transformation
from fprior_jax._core.types import Array, PyTree

Value = TypeVar("Value")
_SHORT, _LONG = 2**10, 2**22  # bytes in one piece of a message; each size is a compiled program
_TOLERANCE = 0.01  # for numbers that each host computed by itself, such as a matched prior
_SAME_CALL = "Make the same call on every host, with the same key, all the data and equal options."
_stops: list[str] = []  # one for each failure that all hosts know of, so that none is told twice


@dataclasses.dataclass(frozen=True)
class Hosts:
    """The processes that share a run. For a single one, no method does or compiles anything."""

    devices: tuple[Any, ...] = ()  # one of each process, if there are several

    @classmethod
    def of(cls, mesh: Mesh | None) -> "Hosts":
        """Under a caller's `jit` they share only that one program, and need no meeting."""
        if not (isinstance(mesh, Mesh) and mesh.is_multi_process) or inside_transformation():
            return cls()
        devices = {device.process_index: device for device in mesh.devices.flat}
        if jax.process_index() not in devices:
            raise ValueError(
                f"mesh has no device of host {jax.process_index()}. Make it of jax.devices(), or "
                "make this call only on the hosts that it has."
            )
        return cls(tuple(devices[index] for index in sorted(devices)))

    @property
    def several(self) -> bool:
        return bool(self.devices)

    @property
    def is_first(self) -> bool:
        return not self.several or self.devices[0].process_index == jax.process_index()

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """A block that every host finishes, or that raises an error on every host."""
        before = len(_stops)
        try:
            yield
        except BaseException as error:
            if self.several and len(_stops) == before:
                self._meet("", f"{type(error).__name__}: {error}".encode(), has_failed=True)
            raise
        self.broadcast("the end")

    def broadcast(self, topic: str, message: bytes = b"") -> bytes:
        """The first host's message. Every host must ask, on the same topic."""
        return self._meet(topic, message) if self.several else message

    def agreed(self, topic: str, value: Value) -> Value:
        """The first host's value, which JSON must be able to hold."""
        if not self.several:
            return value
        return json.loads(self.broadcast(topic, json.dumps(value).encode()))

    def run(self, program: Callable[[], Value]) -> Value:
        """Call a compiled program that spans the hosts, once all of them are ready to."""
        with _uninterrupted():
            self.broadcast("a program")
            with _shared_failure():
                return program()

    def check_same(self, arguments: dict[str, PyTree]) -> None:
        """That this host has the first one's arguments, but for rounding."""
        if not self.several:
            return
        ours = {name: list(map(_sketch, jax.tree.leaves(own))) for name, own in arguments.items()}
        for name, theirs in self.agreed("the arguments", ours).items():
            if len(theirs) != len(ours[name]) or not all(map(_alike, ours[name], theirs)):
                raise ValueError(
                    f"{name} on host {jax.process_index()} is not what the first host of mesh "
                    f"has. {_SAME_CALL}"
                )

    def copied(self, tree: PyTree) -> PyTree:
        """A tree that `check_same` has passed, with the first host's rounding."""

        def first(leaf: Any) -> Any:
            if not (self.several and _is_real(leaf) and hasattr(leaf, "dtype")):
                return leaf
            message = self.broadcast("an array", np.asarray(leaf).tobytes())
            return np.frombuffer(message, leaf.dtype).reshape(leaf.shape).copy()

        return jax.tree.map(first, tree)

    def _meet(self, topic: str, message: bytes, has_failed: bool = False) -> bytes:
        ours = np.array([device.process_index == jax.process_index() for device in self.devices])
        row = np.array([zlib.crc32(topic.encode()), has_failed, len(message)], "<i8")
        with _uninterrupted():
            table = np.frombuffer(self._pooled((ours[:, None] * row).tobytes()), "<i8")
            topics, failures, lengths = table.reshape(-1, 3).T
            speaker = int(failures.argmax())  # the first that failed, or else the first
            length, own = int(lengths[speaker]), message if ours[speaker] else b""
            size = _SHORT if length <= 16 * _SHORT else _LONG
            pieces = (own[at : at + size].ljust(size, b"\0") for at in range(0, length, size))
            heard = b"".join(map(self._pooled, pieces))[:length]
            if failures.any() or np.any(topics != topics[0]):
                _stops.append(topic)
                if has_failed:
                    return heard
                if not failures.any():
                    raise ValueError(f"The hosts of mesh are out of step. {_SAME_CALL}")
                kind = KeyboardInterrupt if heard.startswith(b"KeyboardInterrupt") else RuntimeError
                host = self.devices[speaker].process_index
                raise kind(f"Host {host} stopped with {heard.decode()}")
        return heard

    def _pooled(self, piece: bytes) -> bytes:
        """The hosts' pieces laid over one another. Where one writes, the others have zeros."""
        mesh, words = Mesh(np.array(self.devices), ("hosts",)), np.frombuffer(piece, np.uint32)
        shape, split = (mesh.size, len(words)), NamedSharding(mesh, PartitionSpec("hosts"))
        with _shared_failure(), eagerly_on(mesh), jax.disable_jit(False):
            stacked = jax.make_array_from_callback(shape, split, lambda _: words[None])
            return np.asarray(_sum(stacked, mesh)).tobytes()


@contextlib.contextmanager
def eagerly_on(mesh: Mesh) -> Iterator[None]:
    """`jax.set_mesh` for work on concrete arrays. By itself, it fails under a caller's `vmap`."""
    with jax.core.eval_context(), jax.set_mesh(mesh):
        yield


@partial(jax.jit, static_argnums=1)
def _sum(stacked: Array, mesh: Mesh) -> Array:
    total = stacked.sum(axis=0, dtype=stacked.dtype)
    return jax.lax.with_sharding_constraint(total, NamedSharding(mesh, PartitionSpec()))


@contextlib.contextmanager
def _shared_failure() -> Iterator[None]:
    """After a program that spans the hosts has failed, nobody would come to a meeting."""
    try:
        yield
    except Exception:
        _stops.append("a program")
        raise


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back until the end of the block, which the other hosts are in as well."""
    handler, held = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if held:
        handler(*held[0])


def _is_real(leaf: Any) -> bool:
    return isinstance(leaf, float) or jax.dtypes.issubdtype(
        getattr(leaf, "dtype", int), np.floating
    )


def _sketch(leaf: Any) -> tuple[str, list[float]]:
    """What must be equal; and a norm and three random projections, which must be close."""
    if jax.dtypes.issubdtype(getattr(leaf, "dtype", int), jax.dtypes.prng_key):
        leaf = jax.random.key_data(leaf)
    if not isinstance(leaf, int | float | np.generic | np.ndarray | jax.Array):
        return type(leaf).__name__, []
    array = np.asarray(leaf)
    if not _is_real(leaf):
        return f"{array.shape} {zlib.crc32(array.tobytes())}", []
    values = np.nan_to_num(array.ravel().astype(float), copy=False, posinf=0, neginf=0)
    random = np.random.default_rng(0)
    projections = [float(values @ random.uniform(-1, 1, len(values))) for _ in range(3)]
    return f"{array.shape} {array.dtype}", [float(np.linalg.norm(values)), *projections]


def _alike(ours: tuple[str, list[float]], theirs: tuple[str, list[float]]) -> bool:
    margin = _TOLERANCE * max(ours[1], default=0) + 1e-6
    return ours[0] == theirs[0] and np.allclose(ours[1], theirs[1], 0, margin)
