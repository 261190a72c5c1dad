"""Save results to one .npz file, and load them in any later version. See docs/files.md.

Nothing outside this package knows of earlier releases.
"""

from fprior_jax.storage._archive import FileError
from fprior_jax.storage._encoding import Omitted as Omitted
from fprior_jax.storage._encoding import check_complete as check_complete
from fprior_jax.storage._encoding import class_name as class_name
from fprior_jax.storage._files import load, save
from fprior_jax.storage._pickling import packed as packed
from fprior_jax.storage._pickling import register_pickling as register_pickling
from fprior_jax.storage._pickling import unpacked_estimator as unpacked_estimator

__all__ = ["FileError", "load", "save"]
