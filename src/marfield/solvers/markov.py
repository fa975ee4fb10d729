"""Exact kriging on a line, in linear time, for Matérn 1/2, 3/2 and 5/2 and their sums."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, special

from marfield._core.arrays import Floats
from marfield._core.threads import run_all, worker_count
from marfield.covariance.base import Covariance, terms_of
from marfield.covariance.families import Matern
from marfield.solvers import markov_sweeps

_MOST_STATE = 6  # Larger states compile slowly, and the general routes serve them as well.
_COLUMNS_PER_THREAD = 8
_NOISES_AT_ONCE = 2**18


def is_markov(covariance: Covariance) -> bool:
    """Whether `MarkovSolver` can take this covariance."""
    terms = _markov_terms(covariance)
    size = sum(term.smoothness + 0.5 for term in terms)
    return len(terms) == len(terms_of(covariance)) and size <= _MOST_STATE


def _markov_terms(covariance: Covariance) -> list[Matern]:
    return [
        term
        for term in terms_of(covariance)
        if type(term) is Matern and term.smoothness in (0.5, 1.5, 2.5) and np.ndim(term.length) == 0
    ]


class MarkovSolver:
    """A Kalman filter and smoother, factorised once for any values of the data.

    Parameters
    ----------
    covariance : Covariance
        One for which `is_markov` holds.
    positions : (N,) floats
        Of data and targets together, distinct and rising.
    observed : (n,) ints
        The data's places in `positions`, rising.
    noise : (n,) floats
        The data's noise variances. Zero is allowed.

    Attributes
    ----------
    log_determinant : float
        Of the data's covariance matrix, noise included.

    Examples
    --------
    >>> solver = MarkovSolver(Matern(), [0.0, 1.0, 2.0], [0, 2], [0.0, 0.0])
    >>> means, _ = solver.solve([[1.0], [3.0]])
    >>> means[:, 0].round(6), solver.variances().round(6)
    (array([1.      , 1.296109, 3.      ]), array([0.      , 0.761594, 0.      ]))
    """

    def __init__(
        self,
        covariance: Covariance,
        positions: ArrayLike,
        observed: ArrayLike,
        noise: ArrayLike,
        workers: int | None = None,
    ) -> None:
        if not is_markov(covariance):
            raise ValueError(f"{covariance} is not a short sum of Matérn 1/2, 3/2 and 5/2 terms.")
        points, variance, seen = _plain(positions), _plain(noise), np.asarray(observed)
        if points.ndim != 1 or not _rises(points, -np.inf, np.inf):
            raise ValueError("positions must be one list of distinct numbers, in rising order.")
        if seen.size and (seen.dtype.kind not in "iu" or not _rises(seen, -1, points.size)):
            raise ValueError(f"observed must be rising whole numbers from 0 to {points.size - 1}.")
        if variance.shape != seen.shape or not ((variance >= 0) & (variance < np.inf)).all():
            raise ValueError("noise must hold a finite variance, zero or more, for each datum.")
        self._workers, self._data_count = worker_count(workers), seen.size
        self._datum = np.full(points.size, -1)
        self._datum[seen.astype(np.int64, copy=False)] = np.arange(seen.size)

        terms = _markov_terms(covariance)
        left = [np.arange(round(term.smoothness + 0.5))[::-1] for term in terms]
        self._rates = tuple(
            float(np.sqrt(2 * term.smoothness) / np.asarray(term.length))
            for term, entries in zip(terms, left, strict=True)
            for _ in entries
        )
        stationary = linalg.block_diag(*map(_stationary_covariance, terms, left, strict=True))
        size = len(self._rates)
        forward, backward, spread = np.empty((3, points.size, size, size))
        gain = np.empty((points.size, size + 1))
        self._steps = markov_sweeps.Steps(forward, gain, backward, spread)
        markov_sweeps.factorize(
            self._rates,
            np.concatenate(left),
            stationary,
            points,
            self._datum,
            variance,
            self._steps,
        )
        whitening = gain[:, size].compress(self._datum >= 0)
        self.log_determinant = -2 * float(np.log(whitening, out=whitening).sum())
        if not np.isfinite(self.log_determinant):
            raise np.linalg.LinAlgError(
                "Some noise-free data lie too close together to tell apart. Add a little noise."
            )

    def gram(self, columns: ArrayLike) -> Floats:
        """Return ``columns' (K + noise)^-1 columns``, shape (r, r), for columns of shape (n, r)."""
        return self._sweep(columns, 0)[1]

    def solve(self, columns: ArrayLike) -> tuple[Floats, Floats]:
        """Return each column's simple-kriging mean at all positions, shape (N, r), and `gram`."""
        return self._sweep(columns, self._datum.size)

    def variances(self) -> Floats:
        """Return the field's posterior variance at all positions."""
        variances = np.empty(self._datum.size)
        markov_sweeps.smooth_variances(self._rates, self._steps, variances)
        return variances

    def errors(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw zero-mean samples with the posterior covariance, shape (N, count)."""
        errors, states = np.empty((self._datum.size, count)), np.zeros((count, len(self._rates)))
        stride = _NOISES_AT_ONCE // max(states.size, 1) + 1
        for first in reversed(range(0, len(errors), stride)):
            white = rng.standard_normal((min(stride, len(errors) - first), *states.shape))
            markov_sweeps.draw_errors(self._rates, self._steps, first, white, states, errors)
        return errors

    def _sweep(self, columns: ArrayLike, mean_count: int) -> tuple[Floats, Floats]:
        values = np.asarray(columns, dtype=np.float64)
        if values.ndim != 2 or len(values) != self._data_count:
            raise ValueError(
                f"columns must have shape ({self._data_count}, r); got {values.shape}."
            )

        def work(part: Floats) -> tuple[Floats, Floats]:
            whitened, means = np.empty(part.shape), np.empty((mean_count, part.shape[1]))
            states = np.zeros((part.shape[1], len(self._rates)))
            markov_sweeps.filter_means(
                self._rates, self._steps, self._datum, _plain(part), states, whitened, means
            )
            return means, whitened

        threads = np.clip(values.shape[1] // _COLUMNS_PER_THREAD, 1, self._workers)
        parts = run_all(work, np.array_split(values, threads, axis=1), self._workers)
        means, whitened = map(np.hstack, zip(*parts, strict=True)) if threads > 1 else parts[0]
        gram = whitened.T @ whitened
        if not np.isfinite(gram).all():
            raise ValueError("columns must be finite.")
        return means, gram


def _stationary_covariance(term: Matern, left: ArrayLike) -> Floats:
    """Return the covariance of a term's state, whose entries integrate a noise `left` times."""
    order = np.add.outer(left, left)
    shape: Floats = special.binom(order, left) / 2.0**order
    return shape * float(term.variance / shape[0, 0])


def _plain(array: ArrayLike) -> Floats:
    """Return the one type of array for which the kernels are compiled."""
    return np.require(array, np.float64, ["C", "W", "A", "E"])


def _rises(values: Floats, above: float, below: float) -> bool:
    ends_fit = values.size == 0 or (above < values.flat[0] and values.flat[-1] < below)
    return bool(values.ndim == 1 and ends_fit and (values[1:] > values[:-1]).all())
