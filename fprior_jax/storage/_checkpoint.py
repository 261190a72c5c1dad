"""A long run's progress on disk, so that the same call carries on after a kill."""

import math
import time
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import numpy as np

from fprior_jax._core import checks
from fprior_jax._core.tracing import float_type
from fprior_jax._core.types import ArrayLike, PyTree
from fprior_jax.storage import _archive
from fprior_jax.storage._archive import FileError, PathLike
from fprior_jax.storage._decoding import Decoder
from fprior_jax.storage._encoding import Encoder
from fprior_jax.storage._identity import TOLERANCE, agree, identity


class Checkpoint:
    """The file of one run. With no path it does nothing.

    Attributes:
        version: The format version of the file that was found, or None if there was none.
        done: The steps that it holds.
    """

    def __init__(self, path: PathLike | None, seconds: ArrayLike) -> None:
        self.path = None if path is None else _archive.checked_path("checkpoint", path)
        self.seconds = checks.real("checkpoint_seconds", seconds, 0, closed=True)
        self.version: int | None = None
        self.done = 0
        self._has_own_code = False
        self._found: dict[str, Any] = {}  # the file's header
        self._decoder = Decoder(self.path, [])
        self._identity: dict[str, Any] = {"probe": None}
        self._recipe: Any = None
        self._computed: PyTree = None
        self._unsaved: tuple[int, Callable[[], PyTree]] | None = None
        self._saved_at = -math.inf

    def refuse(self, where: str) -> None:
        if self.path is not None:
            raise ValueError(f"checkpoint cannot be used {where}. Use state= and fp.save there.")

    def is_version_1(self) -> bool:
        """Whether its file is there, and from the first release. This may come before `open`."""
        return bool(
            self.path and self.path.is_file() and _archive.read(self.path)[0]["version"] == 1
        )

    def open(self, arguments: Callable[[], dict[str, Any]]) -> None:
        """Read the file, if there is one, and check that its call had these arguments."""
        if self.path is None:
            return
        _archive.check_writable(self.path)
        given = arguments() | {"precision": float_type().name}
        call, self._has_own_code = identity(given)
        self._identity["call"] = call
        if not self.path.exists():
            return
        header, arrays = _archive.read(self.path)
        if "checkpoint" not in header:
            raise FileError(f"{self.path} holds a saved result. Give checkpoint another path.")
        self._found, self._decoder = header["checkpoint"], Decoder(self.path, arrays, given)
        self.version, self.done = header["version"], self._found["done"]
        saved = self._found.get("call", call)  # version 1 has none
        if others := [name for name in call | saved if not agree(call.get(name), saved.get(name))]:
            self.reject(f"another {others[0]}")

    def reject(self, difference: str = "another key, other data or other settings") -> NoReturn:
        raise FileError(
            f"{self.path} is the checkpoint of a run with {difference}. "
            "Repeat that call exactly, or delete the file, or name another."
        )

    def note_computed(self, numbers: PyTree) -> None:
        """Add to the probe what the user's code gave in an earlier stage of the run."""
        self._computed = numbers

    def check_code(self, probe: Callable[[], PyTree]) -> None:
        """Functions cannot be compared between processes, so compare what they compute."""
        if self._has_own_code:
            self._identity["probe"] = _sums((self._computed, probe()))
            if self.version not in (None, 1) and not agree(
                self._identity["probe"], self._found["probe"]
            ):
                self.reject("other settings in your own code")

    def saved_recipe(self) -> Any:
        return self._decoder.decode(self._found.get("recipe"))

    def keep_recipe(self, recipe: Any) -> None:
        self._recipe = recipe

    def saved_progress(self) -> PyTree:
        with _archive.reporting_damage(self.path):
            return self._decoder.decode(self._found["progress"])

    def version_1_progress(
        self, probe: PyTree, like: PyTree, tolerance: float = TOLERANCE
    ) -> PyTree:
        """Version 1 holds bare arrays, and is known by the outcome of its run's first steps."""
        ours, theirs, arrays = _sums(probe), self._found["probe"], self._decoder.arrays
        if (len(ours), len(arrays)) != (len(theirs), len(jax.tree.leaves(like))):
            self.reject()
        shapes = [np.shape(leaf) for leaf in jax.tree.leaves(like)]
        if shapes != [a.shape for a in arrays] or not np.allclose(ours, theirs, tolerance, 0):
            self.reject()
        return jax.tree.unflatten(jax.tree.structure(like), arrays)

    def offer(self, done: int, snapshot: Callable[[], PyTree]) -> None:
        self._unsaved = done, snapshot
        if time.monotonic() - self._saved_at >= self.seconds:
            self.flush()

    def flush(self) -> None:
        if self.path is not None and self._unsaved is not None:
            (done, snapshot), encoder = self._unsaved, Encoder()
            stored = {
                "progress": encoder.encode(snapshot()),
                "recipe": encoder.encode(self._recipe),
            }
            content = {"checkpoint": self._identity | stored | {"done": done}}
            _archive.write(self.path, content, encoder.arrays)
        self._unsaved, self._saved_at = None, time.monotonic()


def _sums(tree: PyTree) -> list[float]:
    return [float(np.abs(np.asarray(leaf, float)).sum()) for leaf in jax.tree.leaves(tree)]
