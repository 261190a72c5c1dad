"""A long run's progress on disk, so that the same call carries on after a kill."""

import hashlib
import math
import re
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from fprior_jax import _archive, _checks
from fprior_jax._archive import FileError, PathLike
from fprior_jax._component import ArrayLike, PyTree


class Checkpoint:
    """A context that saves the latest progress on its way out, as on Ctrl-C. No path, no file."""

    def __init__(self, path: PathLike | None, seconds: ArrayLike) -> None:
        self.path = None if path is None else _archive.checked_path("checkpoint", path)
        self.seconds = _checks.real("checkpoint_seconds", seconds, 0, closed=True)
        self.identity: dict[str, Any] = {}
        self.unsaved: tuple[int, Callable[[], PyTree]] | None = None
        self.saved_at = -math.inf

    def refuse(self, where: str) -> None:
        if self.path is not None:
            raise ValueError(f"checkpoint cannot be used {where}. Use state= and fp.save there.")

    def resume(
        self, settings: PyTree, probe: Callable[[], PyTree], fresh: PyTree
    ) -> tuple[int, PyTree]:
        """The steps done and the progress so far, which has the structure of `fresh`.

        Functions cannot be compared between processes, so `probe` takes the run's first steps,
        and their outcome stands for every function in `settings`.
        """
        if self.path is None:
            return 0, fresh
        leaves = [np.asarray(leaf, float) for leaf in jax.tree.leaves(probe())]
        self.identity = {"digest": _digest(settings), "probe": [abs(v).sum() for v in leaves]}
        if not self.path.exists():
            return 0, fresh
        header, arrays = _archive.read(self.path, math.inf)
        if "checkpoint" not in header:
            raise FileError(f"{self.path} holds a saved result. Give checkpoint another path.")
        saved = header["checkpoint"]
        if saved["digest"] != self.identity["digest"] or not np.allclose(
            saved["probe"], self.identity["probe"], rtol=1e-4, atol=0
        ):
            raise FileError(
                f"{self.path} is the checkpoint of a run with another key, other data or other "
                "settings. Repeat that call exactly, or delete the file, or name another."
            )
        return saved["done"], jax.tree.unflatten(jax.tree.structure(fresh), arrays)

    def offer(self, done: int, progress: Callable[[], PyTree]) -> None:
        self.unsaved = done, progress
        if time.monotonic() - self.saved_at >= self.seconds:
            self._save()

    def _save(self) -> None:
        if self.path is not None and self.unsaved is not None:
            done, progress = self.unsaved
            content = {"checkpoint": self.identity | {"done": done}}
            _archive.write(self.path, content, jax.tree.leaves(progress()))
        self.unsaved, self.saved_at = None, time.monotonic()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._save()


def _digest(settings: PyTree) -> str:
    leaves, structure = jax.tree.flatten(settings)
    digest = hashlib.sha256(re.sub(r"0x[0-9a-fA-F]+", "", str(structure)).encode())
    for leaf in leaves:
        entry, array = _archive.pack(leaf if hasattr(leaf, "dtype") else np.asarray(leaf))
        digest.update(f"{entry['shape']}{entry['dtype']}".encode() + array.tobytes())
    return digest.hexdigest()
