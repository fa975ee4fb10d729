"""A problem in the solvers' terms: one datum a site, and the trend as further columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from marfield._core.arrays import Floats, Ints
from marfield._core.errors import RowError
from marfield.covariance.fractional import is_intrinsic
from marfield.kriging.model import FieldModel
from marfield.kriging.problem import Problem
from marfield.solvers.interface import Design, Prior, Sums


@dataclass(frozen=True, eq=False)
class System:
    design: Design
    prior: Prior
    columns: Floats  # The values, then the trend's basis.
    # What repeated measurements add to the likelihood, beyond their weighted means.
    scatter: Floats
    log_normaliser: float
    intrinsic: bool

    @classmethod
    def of(cls, problem: Problem, model: FieldModel, columns: Floats) -> System:
        noise = np.broadcast_to(np.asarray(model.noise_variance, dtype=np.float64), len(columns))
        site, count = problem.datum_site, problem.datum_site.size
        (columns, of_sums), (noise, sum_noise) = (np.split(a, [count]) for a in (columns, noise))
        scatter, log_normaliser = np.zeros(2 * columns.shape[1:]), 0.0
        if not (site[1:] > site[:-1]).all():
            order = np.argsort(site, kind="stable")
            site, columns, noise = site[order], columns.take(order, axis=0), noise[order]
        if problem.has_repeats:
            check_repeats(problem, model.noise_variance)
            count = int(np.count_nonzero(noise))
            site, columns, noise, scatter, log_normaliser = _merged(site, columns, noise)
            count += int(np.sum(noise == 0))

        sums = None
        if problem.functionals is not None or problem.target_functionals is not None:
            sums = Sums(
                _weights(problem.functionals, problem, "data"),
                _weights(problem.target_functionals, problem, "targets"),
            )
            columns, count = np.vstack([columns, of_sums]), count + len(of_sums)

        covariance, sites = problem.on_sites(model.covariance, model.trend), problem.sites
        wanted = np.zeros(len(sites), dtype=np.bool_)
        wanted[problem.target_site] = True
        intrinsic = model.trend != "none" and is_intrinsic(model.covariance)
        return cls(
            Design(sites, site, wanted, problem.dimension, sums),
            Prior(covariance, np.append(noise, sum_noise), typical_variance(problem, model)),
            columns,
            scatter,
            log_normaliser + (count - intrinsic) * np.log(2 * np.pi),
            intrinsic,
        )

    def regress(self, gram: Floats, log_determinant: float) -> tuple[Floats, Floats, float]:
        """Return the trend's weights, a square root of their covariance, and the log-likelihood."""
        gram = gram + self.scatter
        try:
            root = np.linalg.inv(np.linalg.cholesky(gram[1:, 1:])).T
        except np.linalg.LinAlgError:
            raise np.linalg.LinAlgError(
                "Under this covariance the data do not determine the trend. Use a simpler one."
            ) from None
        weights = root @ (root.T @ gram[1:, 0])
        deviance = gram[0, 0] - gram[0, 1:] @ weights + log_determinant + self.log_normaliser
        if self.intrinsic:  # The density of the increments: the level is integrated out.
            deviance += np.log(gram[1, 1])
        return weights, root, float(-deviance / 2)


def typical_variance(problem: Problem, model: FieldModel) -> float:
    some = problem.sites.points[:: len(problem.sites) // 500 + 1]
    scale = float(problem.on_sites(model.covariance, model.trend).diagonal(some).mean())
    if not scale >= 0:
        raise np.linalg.LinAlgError(f"{model.covariance!r} has a negative variance.")
    return scale or 1.0


def _weights(functionals: Any, problem: Problem, table: str) -> Any:
    if functionals is None:
        return sparse.csr_array((0, len(problem.sites)))
    weights = sparse.csr_array(functionals, dtype=np.float64, copy=True)
    weights.sum_duplicates()
    weights.eliminate_zeros()
    empty = np.flatnonzero(np.diff(weights.indptr) == 0)
    if empty.size:
        raise ValueError(f"Functional {empty[0]} of the {table} has no weight on any point.")
    return weights


def check_repeats(problem: Problem, noise_variance: float | Floats) -> None:
    """Refuse noise-free data that disagree at one position."""
    noise = np.broadcast_to(noise_variance, problem.values.shape)
    exact = np.flatnonzero(noise[: problem.datum_site.size] == 0)
    exact = exact[np.argsort(problem.datum_site[exact], kind="stable")]
    clash = (np.diff(problem.datum_site[exact]) == 0) & (np.diff(problem.values[exact]) != 0)
    if clash.any():
        pair = exact[clash.argmax() :][:2]
        first, second = problem.values[pair]
        raise RowError(
            f"the values {first:.10g} and {second:.10g} share a position, which is impossible "
            "without noise. Give a noise variance above zero, or leave it to be fitted.",
            tuple(problem.rows[pair].tolist()),
        )


def _merged(
    site: Ints, columns: Floats, noise: Floats
) -> tuple[Ints, Floats, Floats, Floats, float]:
    """Average the data at each site by their precision. Noise-free ones outweigh the rest."""
    is_first = np.diff(site, prepend=-1) > 0
    start, group = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    is_noisy = noise > 0
    precision = np.divide(1, noise, out=np.zeros_like(noise), where=is_noisy)
    is_exact = np.logical_or.reduceat(~is_noisy, start)
    weight = np.where(is_exact[group], ~is_noisy, precision)
    total = np.add.reduceat(weight, start)
    means = np.add.reduceat(columns * (weight / total[group])[:, None], start)
    apart = columns - means[group]
    log_ratio = np.log(noise[is_noisy]).sum() + np.log(total[~is_exact]).sum()
    merged_noise = np.where(is_exact, 0.0, 1 / total)
    return (
        site[start],
        means,
        merged_noise,
        apart.T @ (apart * precision[:, None]),
        float(log_ratio),
    )
