"""The steady state of a deep, uniform tree, after Chou, Willsky and Nikoukhah (1994)."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from marfield._core.arrays import Floats, finite, read_only
from marfield._core.errors import ConvergenceError
from marfield.tree.model import square_roots, whole_number

_MARGIN = 1e-9


class UniformTree:
    """A tree with the same A, Q, C and R at every node, whose accuracy needs no tree to be built.

    The information M that a subtree gives about its top state obeys
    ``M <- C'R^-1 C + q A' (I + M Q)^-1 M A``, for q `children` to a node.

    Examples
    --------
    >>> import marfield as mf
    >>> tree = mf.UniformTree(A=1.0, Q=1.0, C=1.0, R=1.0, children=2)
    >>> tree.is_stable, tree.information().round(4)
    (True, array([[2.4142]]))
    """

    def __init__(
        self, *, A: ArrayLike, Q: ArrayLike, C: ArrayLike, R: ArrayLike, children: int = 2
    ) -> None:
        given = {"A": A, "Q": Q, "C": C, "R": R}
        a, q, c, r = (np.atleast_2d(finite(matrix, name)) for name, matrix in given.items())
        d, m = len(a), len(c)
        if (a.shape, q.shape, c.shape, r.shape) != ((d, d), (d, d), (m, d), (m, m)):
            raise ValueError(
                "A, Q, C and R need shapes (d, d), (d, d), (m, d) and (m, m); "
                f"got {a.shape}, {q.shape}, {c.shape} and {r.shape}."
            )
        whole_number("children", children)
        if not np.allclose(r, r.T, rtol=1e-9, atol=0) or linalg.lapack.dpotrf(r)[1]:
            raise np.linalg.LinAlgError("R is not symmetric positive definite.")
        self.children = int(children)
        self._a, self._q, self._b = a, q, _root(q, "Q")
        self._c = linalg.solve_triangular(linalg.cholesky(r, lower=True), c, lower=True)

    @cached_property
    def is_detectable(self) -> bool:
        """Whether the data see every mode of ``sqrt(q) A`` that does not decay."""
        return _hidden_radius(self._a.T, self._c.T) < self.stability_limit * (1 - _MARGIN)

    @cached_property
    def is_stabilisable(self) -> bool:
        """Whether the noise drives every mode of ``sqrt(q) A`` that does not decay."""
        return _hidden_radius(self._a, self._q) < self.stability_limit * (1 - _MARGIN)

    @property
    def is_stable(self) -> bool:
        """Whether there is a steady state, whose `spectral_radius` is below `stability_limit`."""
        return self.is_detectable and self.is_stabilisable

    @property
    def stability_limit(self) -> float:
        """``1 / sqrt(q)``: errors must decay faster than the tree branches."""
        return float(self.children**-0.5)

    def information(self, depth: int | None = None) -> Floats:
        """Return M for a node with `depth` scales below it; by default, its limit."""
        if depth is None:
            return self._limit
        whole_number("depth", depth, least=0)
        own = information = self._c.T @ self._c
        for _ in range(depth):
            passed = self._a.T @ information @ self._shrunk(information, self._a)
            information = own + self.children * (passed + passed.T) / 2
        return np.asarray(information)

    def spectral_radius(self, depth: int | None = None) -> float:
        """Return that of the error dynamics ``(I + Q M)^-1 A``."""
        return float(np.abs(linalg.eigvals(self._shrunk(self.information(depth), self._a))).max())

    def filtered_covariance(self, prior: ArrayLike, depth: int | None = None) -> Floats:
        """Return ``(P^-1 + M)^-1``: a state's error given its subtree. P may be singular."""
        P = np.atleast_2d(finite(prior, "prior"))
        if P.shape != self._a.shape:
            raise ValueError(f"prior must have shape {self._a.shape}; got {P.shape}.")
        root = _root(P, "prior")
        inner = np.eye(len(P)) + root.T @ self.information(depth) @ root
        return np.asarray(root @ np.linalg.solve(inner, root.T))

    def smoothed_covariance(self) -> Floats:
        """Return a state's error given all the data, far from both the root and the leaves."""
        step, noise = (self._shrunk(self._limit, matrix) for matrix in (self._a, self._q))
        return np.asarray(linalg.solve_discrete_lyapunov(step, (noise + noise.T) / 2))

    @cached_property
    def _limit(self) -> Floats:
        if not self.is_stable:
            cause = "the noise does not drive" if self.is_detectable else "C does not measure"
            lacking = "stabilisable" if self.is_detectable else "detectable"
            raise ConvergenceError(
                f"The tree has no stable steady state: it is not {lacking}, since {cause} a mode "
                f"of A of modulus {self.stability_limit:.4g} or more. Give a depth."
            )
        a, own = self._a / self.stability_limit, self._c.T @ self._c
        limit: Floats = linalg.solve_discrete_are(a, self._b, own, np.eye(len(a)))
        return read_only(limit)

    def _shrunk(self, information: Floats, matrix: Floats) -> Floats:
        return np.asarray(np.linalg.solve(np.eye(len(matrix)) + self._q @ information, matrix))


def _root(matrix: Floats, name: str) -> Floats:
    try:
        return np.asarray(square_roots(matrix[None], np.zeros(1, dtype=np.int64))[0])
    except np.linalg.LinAlgError:
        raise np.linalg.LinAlgError(f"{name} is not symmetric positive semidefinite.") from None


def _hidden_radius(a: Floats, b: Floats) -> float:
    """Return the spectral radius of `a` outside the space that the columns of `b` reach."""
    reached = linalg.orth(b, 1e-14)
    step = a / (np.abs(a).max() or 1.0)
    while 0 < reached.shape[1] < len(a):
        wider = linalg.orth(np.hstack([reached, step @ reached]), 1e-10)
        if wider.shape == reached.shape:
            break
        reached = wider
    hidden = linalg.null_space(reached.T) if reached.size else np.eye(len(a))
    return float(np.abs(np.linalg.eigvals(hidden.T @ a @ hidden)).max(initial=0.0))
