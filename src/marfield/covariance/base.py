"""What every covariance can do, and the ways to combine them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from marfield._core.arrays import Floats, as_points
from marfield.covariance.pairs import Diagonal, MatrixFunction, Pairs, Rectangle


class Covariance(ABC):
    """A covariance function: a frozen value that adds, scales and multiplies.

    Calling it on points of shapes (n, d) and (m, d), or (n,) and (m,) on a line, gives the
    (n, m) matrix.
    """

    __array_ufunc__ = None  # So that a NumPy scalar times a covariance is a covariance.

    @abstractmethod
    def evaluate(self, pairs: Pairs) -> Floats:
        """Return the covariance of each pair, in a new array."""

    @abstractmethod
    def scaled(self, factor: float) -> Covariance:
        """Return this covariance times a positive number."""

    @property
    def stationary(self) -> bool:
        """Whether only the difference of two points matters."""
        return False

    @property
    def screens(self) -> bool:
        """Whether near points are known to screen far ones: it has no kink and no cycle."""
        return False

    @property
    def support(self) -> float:
        """The distance beyond which it is zero."""
        return np.inf

    def leaves(self) -> Iterator[Covariance]:
        """Yield the covariances of which this one is a sum or product."""
        yield self

    def map_leaves(self, change: Callable[[Covariance], Covariance]) -> Covariance:
        return change(self)

    def __call__(self, a: ArrayLike, b: ArrayLike | None = None) -> Floats:
        rows = as_points(a, "Points")
        columns = rows if b is None else as_points(b, "Points")
        if rows.shape[1] != columns.shape[1]:
            raise ValueError(f"Points differ in dimension: {rows.shape[1]} and {columns.shape[1]}.")
        return self.evaluate(Rectangle(rows, columns))

    def diagonal(self, points: ArrayLike) -> Floats:
        """Return the variance at each point."""
        return self.evaluate(Diagonal(as_points(points, "Points")))

    def __add__(self, other: Covariance) -> Covariance:
        if not isinstance(other, Covariance):
            return NotImplemented
        return Sum((*terms_of(self), *terms_of(other)))

    def __mul__(self, other: Covariance | float) -> Covariance:
        if isinstance(other, Covariance):
            return Product((self, other))
        if not isinstance(other, Real | float):
            return NotImplemented
        return self.scaled(positive("A covariance's factor", other))

    __rmul__ = __mul__


@dataclass(frozen=True, kw_only=True, repr=False)
class Leaf(Covariance):
    """A covariance with parameters of its own, the first of which scales it."""

    variance: float = 1.0

    def __post_init__(self) -> None:
        self._require_positive("variance")

    def scaled(self, factor: float) -> Covariance:
        return replace(self, variance=self.variance * factor)

    def _require_positive(self, name: str) -> None:
        object.__setattr__(self, name, positive(name, getattr(self, name)))

    def _require_between(self, name: str, low: float, high: float) -> None:
        value = getattr(self, name)
        if not low < value < high:
            raise ValueError(f"{name} must lie between {low:g} and {high:g}; got {value}.")
        object.__setattr__(self, name, float(value))

    def __repr__(self) -> str:
        shown = (item.name for item in fields(self) if item.name != "angle" or vars(self)["angle"])
        listed = ", ".join(f"{name}={_brief(getattr(self, name))}" for name in shown)
        return f"{type(self).__name__}({listed})"


@dataclass(frozen=True, repr=False)
class Custom(Leaf):
    """Your own covariance function.

    Parameters
    ----------
    function : callable
        Maps points of shapes (n, d) and (m, d) to the (n, m) matrix. It is called from several
        threads. On the sphere its points are Earth-centred (x, y, z) in km.
    is_stationary : bool
        A promise that only differences of points matter, which makes rasters much faster.
    variance : float
        Multiplies the function.

    Examples
    --------
    >>> import numpy as np
    >>> import marfield as mf
    >>> brownian = mf.Custom(lambda a, b: np.minimum(a, b.T))
    >>> brownian([1.0, 2.0])
    array([[1., 1.],
           [1., 2.]])
    """

    function: MatrixFunction
    is_stationary: bool = field(default=False, kw_only=True)

    @property
    def stationary(self) -> bool:
        return self.is_stationary

    def evaluate(self, pairs: Pairs) -> Floats:
        return pairs.apply(self._matrix)

    def _matrix(self, a: Floats, b: Floats) -> Floats:
        matrix = np.asarray(self.function(a, b), dtype=np.float64)
        if matrix.shape != (len(a), len(b)):
            raise ValueError(
                f"A covariance function must map points of shapes {a.shape} and {b.shape} to a "
                f"matrix of shape {(len(a), len(b))}; got {matrix.shape}."
            )
        if not np.isfinite(matrix).all():
            raise ValueError("The covariance function returned NaN or an infinity.")
        return np.multiply(matrix, self.variance, order="C")


@dataclass(frozen=True, repr=False)
class _Combination(Covariance):
    parts: tuple[Covariance, ...]

    @property
    def stationary(self) -> bool:
        return all(part.stationary for part in self.parts)

    @property
    def screens(self) -> bool:
        return all(part.screens for part in self.parts)

    def leaves(self) -> Iterator[Covariance]:
        for part in self.parts:
            yield from part.leaves()

    def map_leaves(self, change: Callable[[Covariance], Covariance]) -> Covariance:
        return type(self)(tuple(part.map_leaves(change) for part in self.parts))

    def _combine(self, operation: np.ufunc, pairs: Pairs) -> Floats:
        total = self.parts[0].evaluate(pairs)
        for part in self.parts[1:]:
            operation(total, part.evaluate(pairs), out=total)
        return total


class Sum(_Combination):
    """The covariance of a sum of independent fields. Made by ``+``."""

    def evaluate(self, pairs: Pairs) -> Floats:
        return self._combine(np.add, pairs)

    @property
    def support(self) -> float:
        return max(part.support for part in self.parts)

    def scaled(self, factor: float) -> Covariance:
        return Sum(tuple(part.scaled(factor) for part in self.parts))

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


class Product(_Combination):
    """The covariance of a product of independent fields. Made by ``*``."""

    def evaluate(self, pairs: Pairs) -> Floats:
        return self._combine(np.multiply, pairs)

    @property
    def support(self) -> float:
        return min(part.support for part in self.parts)

    def scaled(self, factor: float) -> Covariance:
        return Product((self.parts[0].scaled(factor), *self.parts[1:]))

    def __repr__(self) -> str:
        return " * ".join(f"({p!r})" if isinstance(p, Sum) else repr(p) for p in self.parts)


def terms_of(covariance: Covariance) -> tuple[Covariance, ...]:
    return covariance.parts if isinstance(covariance, Sum) else (covariance,)


def as_covariance(given: Covariance | MatrixFunction) -> Covariance:
    """Accept a bare function wherever a covariance is expected."""
    if isinstance(given, Covariance):
        return given
    if not callable(given) or isinstance(given, type):
        raise ValueError(
            f"covariance must be one such as mf.Matern(length=10), or a function; got {given!r}. "
            "To fit a family, pass it as family=."
        )
    return Custom(given)


def positive(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < np.inf:  # Also rejects NaN.
        raise ValueError(f"{name} must be positive and finite; got {value}.")
    return float(value)


def _brief(value: object) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_brief, value))})"
    return f"{value:.6g}" if isinstance(value, float) else getattr(value, "__name__", repr(value))
