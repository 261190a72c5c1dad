"""What inference raises."""


class InferenceError(ValueError):
    """A program cannot be run, or cannot be inferred by the chosen method."""


class InferenceWarning(UserWarning):
    """Inference finished, but its answer should not be trusted as it is."""


class Impossible(BaseException):
    """Ends a run whose probability has become zero. A program's `except Exception` misses it."""
