"""Save results to one .npz file, and load them in any later version. See docs/files.md."""

from fprior_jax.storage._archive import FileError
from fprior_jax.storage._files import load, save

__all__ = ["FileError", "load", "save"]
