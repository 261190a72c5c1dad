"""Covariance functions. Combine them with `+` and `*`; `kernel(x, z)` is the matrix.

`kernel.on("date")` gives one its columns. A lengthscale or a period is one number, a vector with
one for each column, or a dictionary or a pandas Series by name, which also picks those columns.
Dates and durations count in days, and a `timedelta` or a `Timedelta` is turned into days.
"""

from fprior_jax.kernels._base import Constant, Kernel, On, Product, Sum
from fprior_jax.kernels._standard import (
    RBF,
    Linear,
    Matern12,
    Matern32,
    Matern52,
    Periodic,
    RationalQuadratic,
    Same,
)

__all__ = [
    "RBF",
    "Constant",
    "Kernel",
    "Linear",
    "Matern12",
    "Matern32",
    "Matern52",
    "On",
    "Periodic",
    "Product",
    "RationalQuadratic",
    "Same",
    "Sum",
]
