"""Errors beyond ``ValueError`` (bad input) and ``LinAlgError`` (not positive definite)."""


class ConvergenceError(RuntimeError):
    """A method could not reach the accuracy that was asked of it."""
