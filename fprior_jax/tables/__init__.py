"""From a table as it comes, or from images, to the numbers that a network takes."""

from fprior_jax._data.encoder import Codes, Encoder
from fprior_jax._data.scaler import Scaler
from fprior_jax.tables._read import Reading as Reading
from fprior_jax.tables._rows import Rows, encode

__all__ = ["Codes", "Encoder", "Rows", "Scaler", "encode"]
