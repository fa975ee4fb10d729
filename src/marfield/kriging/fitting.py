"""Choosing whatever part of a model was not given.

Trend, anisotropy and parameters are chosen by likelihood. The family is not, because the nearest
pairs dominate a likelihood: it is chosen by predicting data hidden in gaps like the real ones.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from marfield._core.arrays import Floats
from marfield._core.errors import ConvergenceError
from marfield._core.threads import blas_threads, run_all, worker_count
from marfield.covariance.base import Covariance, as_covariance, terms_of
from marfield.covariance.families import Matern
from marfield.covariance.pairs import MatrixFunction
from marfield.covariance.radial import Radial, is_anisotropic, typical_metric
from marfield.domain.tiles import bounds
from marfield.kriging.families import FAMILIES, strongest_period
from marfield.kriging.groups import Groups
from marfield.kriging.likelihood import Composite, Fit, Search, fit_composite, polish
from marfield.kriging.model import FieldModel, checked_noise
from marfield.kriging.parameters import Form, Scales
from marfield.kriging.problem import Problem
from marfield.kriging.scores import crps, score
from marfield.kriging.strata import WHOLE, Strata
from marfield.kriging.system import check_repeats
from marfield.kriging.trend import Trend, UndeterminedTrend
from marfield.solvers.routes import EXACT_DATA

_MOST_LAYERS = 16  # A shared fit looks at no more, spread evenly through the stack.
_SCREENING_GROUPS, _FINAL_GROUPS = 48, 512  # For each stratum.
_HIDDEN = 2000
_DATA_PER_PARAMETER = 8  # With fewer, the model is not made any richer.
# A clear win is two standard errors, and this share of the CRPS. Each added parameter raises it,
# because the parameters were fitted to the hidden data too.
_CLEAR_WIN, _PER_PARAMETER = 0.005, 0.01
_REGIONS = 25
_ALWAYS_POLISHED, _POLISHED_IF_NOISY = 20_000, 250_000


def choose_model(
    problems: Sequence[Problem],
    *,
    covariance: Covariance | MatrixFunction | None = None,
    family: str | Covariance | None = None,
    noise_variance: Any = None,
    trend: str | None = None,
    workers: int | None = None,
) -> FieldModel:
    """Complete a model. Several problems share one covariance and noise, but not the trend's values.

    `noise_variance` is a number, or one for each datum of all the problems.
    """
    workers = worker_count(workers)
    if covariance is not None and family is not None:
        raise ValueError("Give a covariance to use as it is, or a family to fit, not both.")
    if not (family is None or isinstance(family, Covariance) or family in FAMILIES):
        raise ValueError(
            f"family must be a covariance or one of {', '.join(FAMILIES)}; got {family!r}."
        )
    if noise_variance is not None and np.ndim(noise_variance) == 0:
        noise_variance = checked_noise(noise_variance)
    if covariance is not None:
        covariance, trend = as_covariance(covariance), trend or "constant"
        if noise_variance is not None:
            return FieldModel(covariance, noise_variance, trend)

    with blas_threads(1):
        fitter = _Fitter(problems, noise_variance, trend, workers)
        model = fitter.noise_for(covariance) if covariance else fitter.best(family)
    if noise_variance is not None:
        return replace(model, noise_variance=noise_variance)
    return model


class _Fitter:
    def __init__(
        self, problems: Sequence[Problem], noise: Any, trend: str | None, workers: int
    ) -> None:
        self._workers, self._trend = workers, trend
        ends = np.cumsum([problem.values.size for problem in problems])
        noises = np.split(noise, ends[:-1]) if np.ndim(noise) else [noise] * len(problems)
        used = np.unique(np.linspace(0, len(problems) - 1, _MOST_LAYERS).round().astype(int))
        layers = [_without_copies(problems[index], noises[index]) for index in used]
        self._problems = [problem for problem, _ in layers]
        self._noises = None if noise is None else [given for _, given in layers]
        self._first = max(self._problems, key=lambda problem: problem.values.size)
        self._count = sum(problem.values.size for problem in self._problems)
        self._identity = np.eye(self._first.sites.points.shape[1])
        residuals = [
            Trend.of(layer, trend or "constant").columns()[0][:, 0] for layer in self._problems
        ]
        self._variance = float(np.mean(np.hstack(residuals) ** 2))
        self._magnitude = max(float(np.abs(layer.values).max()) for layer in self._problems)

    @property
    def _is_flat(self) -> bool:
        """Whether the trend leaves nothing but rounding."""
        return self._variance <= (1e-14 * self._magnitude) ** 2

    def _composite(self, strata: list[Strata], groups: int) -> Composite:
        each = max(groups // len(strata), 8)
        return Composite(
            self._problems, run_all(lambda s: s.composite(each), strata, self._workers)
        )

    def _strata(self, covariance: Covariance | None) -> list[Strata]:
        def rank(problem: Problem) -> Strata:
            if covariance is None:
                return Strata(problem, self._identity)
            acting = problem.on_sites(covariance, "none")
            return Strata(problem, typical_metric(acting, len(self._identity)))

        return run_all(rank, self._problems, self._workers)

    def noise_for(self, covariance: Covariance) -> FieldModel:
        trend = self._trend or "constant"
        if self._is_flat:
            return FieldModel(covariance, 0.0, trend)
        composite = self._composite(self._strata(covariance), _FINAL_GROUPS)
        search = Search(covariance, trend, None, self._variance)
        fit = fit_composite(composite, search, self._variance / 10, self._workers)
        return self._finished(fit, composite)

    def best(self, family: str | Covariance | None) -> FieldModel:
        if self._is_flat:
            tiny = Matern(
                variance=(1e-14 * self._magnitude) ** 2 or 1e-60, length=self._first.diameter
            )
            return FieldModel(tiny, 0.0, self._trend or "constant")
        strata = self._strata(family if isinstance(family, Covariance) else None)
        self._measure(strata[self._problems.index(self._first)], family)
        self._screening = self._composite(strata, _SCREENING_GROUPS)
        each = max(_HIDDEN // len(strata), 200)
        hidden = run_all(lambda layer: layer.hidden_like_targets(each), strata, self._workers)

        may_stretch = not isinstance(family, Covariance)
        fit = self._first_fit(family or "exponential", None, self._workers)
        fit = self._enriched(fit, may_stretch)
        if family is None:
            winner = self._chosen(fit, hidden)
            fit = fit if winner is fit else self._enriched(winner, may_stretch)

        composite, covariance = self._screening, fit.models[0].covariance
        if self._first.values.size > WHOLE:
            stretched = may_stretch and is_anisotropic(covariance)
            composite = self._composite(
                self._strata(covariance) if stretched else strata, _FINAL_GROUPS
            )
            fit = self._refit(fit, composite=composite)
        model = self._finished(fit, composite)
        models = fit.models if self._noises else [model] * len(strata)
        error, std = self._validate(
            fit._replace(models=[replace(m, covariance=model.covariance) for m in models]), hidden
        )
        return replace(model, validation=score(error, 0.0, std))

    def _measure(self, strata: Strata, family: str | Covariance | None) -> None:
        first = self._first
        low, high = bounds(strata.points)
        sides = np.where(high > low, high - low, (high - low).max() or first.diameter)
        spacing = min(strata.spacing, sides.max())
        if isinstance(family, Covariance) and is_anisotropic(family):
            spacing = Strata(first, self._identity).spacing
        self._scales = Scales(self._variance, spacing, tuple(sides))
        self._period, self._is_even = 0.0, False
        if first.dimension == 1:
            steps = np.diff(np.unique(strata.points[:, 0]))
            self._step = float(np.quantile(steps, 0.5, method="lower")) if steps.size else spacing
            multiples = steps / self._step
            self._is_even = bool(np.allclose(multiples, multiples.round(), atol=0.1))
            self._period = strongest_period(strata.points[:, 0], first.values, self._step)
        else:
            self._step = spacing
        if family == "periodic" and not self._period:
            raise ValueError(
                "The data are not a series with a clear cycle. To fit one all the same, pass a "
                "form such as family=mf.Matern() + mf.Periodic(period=...)."
            )

    def _first_fit(self, family: str | Covariance, like: Fit | None, workers: int) -> Fit:
        """Fit from the best of a few lengths and noises, with the trend and anisotropy of `like`."""
        scales, trend = self._scales, like.search.trend if like else self._trend or "constant"
        lengths = np.geomspace(min(2 * scales.spacing, scales.extent / 3), scales.extent / 3, 4)
        if isinstance(family, Covariance):
            forms = [family, *(_with_length(family, length) for length in lengths)]
        else:
            forms = [FAMILIES[family](length, self._step, self._period) for length in lengths]
        if like is not None:
            forms = [_stretched_like(form, like.models[0].covariance) for form in forms]
        starts = []
        for form in dict.fromkeys(forms):
            sill = float(
                np.mean(self._first.on_sites(form, trend).diagonal(self._first.sites.points[:64]))
            )
            for share in (0.2, 0.002) if self._noises is None else (1.0,):
                scaled, noise = form.scaled(self._variance / (sill or 1.0)), share * self._variance
                noises = self._noises or [noise] * len(self._problems)
                found = self._screening.innovations(
                    [FieldModel(scaled, n, trend) for n in noises], workers
                )
                # The scale that suits these innovations, and the deviance at that scale.
                factor = np.average(found.residual**2, weights=found.weight)
                profiled = found.weight @ (found.log_deviation + np.log(factor) / 2)
                if self._noises is not None and np.max(self._noises[0]) > 0:
                    factor, profiled = 1.0, found.deviance
                starts.append((profiled, scaled.scaled(factor), noise * factor))
        _, template, noise = min(starts, key=lambda start: start[0])
        search = Search(
            Form(template, scales, family == "matern"), trend, self._noises, self._variance
        )
        return fit_composite(self._screening, search, noise, workers)

    def _refit(
        self,
        fit: Fit,
        *,
        template: Covariance | None = None,
        trend: str | None = None,
        composite: Composite | None = None,
    ) -> Fit:
        model, search = fit.models[0], fit.search
        assert isinstance(search.form, Form)
        form = replace(search.form, template=template or model.covariance)
        search = replace(search, form=form, trend=trend or search.trend)
        noise = float(np.mean(model.noise_variance))
        return fit_composite(composite or self._screening, search, noise, self._workers)

    def _enriched(self, fit: Fit, may_stretch: bool) -> Fit:
        """Add or drop anisotropy and a linear trend, as the Bayesian information criterion says."""
        dimension, price = self._first.dimension, np.log(fit.innovations.weight.size) / 2
        slopes = dimension * len(self._problems)
        if self._count < _DATA_PER_PARAMETER * (fit.vector.size + slopes):
            return fit

        def better(plain: Fit, rich: Fit, cost: float) -> Fit:
            # Unweighted, since only then does a gain by chance have its usual size.
            return (
                rich if np.sum(plain.innovations.terms - rich.innovations.terms) > cost else plain
            )

        covariance = fit.models[0].covariance
        can_stretch = may_stretch and dimension > 1 and not self._first.is_global
        if can_stretch and any(isinstance(leaf, Radial) for leaf in covariance.leaves()):
            if is_anisotropic(covariance):
                plain, rich = self._refit(fit, template=_with_shape(covariance, None)), fit
            else:
                plain = fit
                # A flat box of data, as with depth or time, hints at a short length across it.
                sides = np.array(self._scales.sides[:dimension])
                shapes = [np.ones(dimension)] + [sides] * bool(sides.max() > 8 * sides.min())
                tried = [self._refit(fit, template=_with_shape(covariance, s)) for s in shapes]
                rich = min(tried, key=lambda trial: trial.innovations.deviance)
            fit = better(plain, rich, price * (rich.vector.size - plain.vector.size))
        if self._trend is None and self._allows_slopes():
            if fit.search.trend == "linear":
                return better(self._refit(fit, trend="constant"), fit, price * slopes)
            return better(fit, self._refit(fit, trend="linear"), price * slopes)
        return fit

    def _allows_slopes(self) -> bool:
        try:
            for problem in self._problems:
                Trend.of(problem, "linear").at_targets()
        except UndeterminedTrend:
            return False
        return True

    def _chosen(self, plain: Fit, hidden: list[Groups]) -> Fit:
        """Go from rough and simple to smooth and rich, moving on only for a clear win."""
        if self._first.dimension == 1:
            names = ["matern32", "matern52", "two-scale"]
            names += ["fractional-noise"] * self._is_even + ["periodic"] * bool(self._period)
        else:
            names = ["whittle", "matern32", "matern52", "two-scale"]

        def attempt(name: str) -> tuple[Fit, Floats] | None:
            try:
                fit = self._first_fit(name, plain, 1)
                return fit, crps(*self._validate(fit, hidden, 1))
            except (ConvergenceError, np.linalg.LinAlgError):
                return None  # A family that cannot be fitted to these data is no candidate.

        if self._count < 2 * _DATA_PER_PARAMETER:
            return plain
        best, best_scores = plain, crps(*self._validate(plain, hidden))
        for fit, scores in filter(None, run_all(attempt, names[::-1], self._workers)[::-1]):
            gain = best_scores - scores
            added = max(fit.vector.size - best.vector.size, 0)
            least = (_CLEAR_WIN + _PER_PARAMETER * added) * best_scores.mean()
            margin = max(2 * _standard_error(gain), least)
            if gain.mean() > margin and fit.innovations.deviance < best.innovations.deviance:
                best, best_scores = fit, scores
        return best

    def _validate(
        self, fit: Fit, hidden: list[Groups], workers: int | None = None
    ) -> tuple[Floats, Floats]:
        """Return the errors and the predictive deviations at the hidden data."""
        parts = []
        columns = self._screening.columns(fit.search.trend)
        for index, (problem, model) in enumerate(zip(self._problems, fit.models, strict=True)):
            residual = columns[index] @ np.append(1.0, -fit.innovations.trend_weights[index])
            white, deviation = hidden[index].innovations(
                problem.on_sites(model.covariance, model.trend),
                model.noise_variance,
                residual[:, None],
                workers or self._workers,
            )
            parts.append([white[:, 0] * deviation, deviation])
        error, deviation = np.hstack(parts)
        return error, deviation

    def _finished(self, fit: Fit, composite: Composite) -> FieldModel:
        """Finish on the full likelihood where that is cheap, or where the composite one is weak."""
        model = fit.models[0]
        largest = self._first.values.size
        # Near data screen far ones poorly when they are mostly noise.
        finest = np.exp(2 * np.median(fit.innovations.log_deviation[-200:]))
        is_noisy = np.median(model.noise_variance) > finest / 2
        is_smooth = model.covariance.screens or largest <= EXACT_DATA
        if (
            largest > WHOLE
            and is_smooth
            and self._count <= (_POLISHED_IF_NOISY if is_noisy else _ALWAYS_POLISHED)
        ):
            model = polish(
                fit, composite, 6 if self._count <= _ALWAYS_POLISHED else 2, self._workers
            )[0]
        negligible = self._noises is None and model.noise_variance < 1e-4 * finest
        if negligible and not any(problem.has_repeats for problem in self._problems):
            return replace(model, noise_variance=0.0)
        return model


def _standard_error(scores: Floats) -> float:
    """Of the mean of scores in spatial order. Neighbours err alike, so regions are what count."""
    totals = [run.sum() for run in np.array_split(scores - scores.mean(), _REGIONS)]
    return float(np.linalg.norm(totals)) / scores.size


def _without_copies(problem: Problem, noise: Any) -> tuple[Problem, Any]:
    """Drop repeats of the very same record, which would argue that there is no noise at all."""
    if not problem.has_repeats:
        return problem, noise
    if noise is not None:
        check_repeats(problem, noise)
    order = np.lexsort([problem.values, problem.datum_site])
    is_copy = (np.diff(problem.datum_site[order]) == 0) & (np.diff(problem.values[order]) == 0)
    kept = np.sort(order[np.append(True, ~is_copy)])
    return problem.with_data(kept), noise[kept] if np.ndim(noise) else noise


def _change_lengths(covariance: Covariance, change: Any) -> Covariance:
    def changed(leaf: Covariance) -> Covariance:
        if not isinstance(leaf, Radial) or hasattr(leaf, "hurst"):
            return leaf
        return replace(leaf, **change(leaf, float(np.exp(np.mean(np.log(leaf.length))))))

    return covariance.map_leaves(changed)


def _with_length(covariance: Covariance, length: float) -> Covariance:
    """Scale all lengths alike, so that the first is this one."""
    first = next(
        (leaf for leaf in terms_of(covariance)[0].leaves() if isinstance(leaf, Radial)), None
    )
    factor = 1.0 if first is None else length / np.max(first.length)
    return _change_lengths(covariance, lambda leaf, _: {"length": np.multiply(leaf.length, factor)})


def _with_shape(covariance: Covariance, shape: Floats | None, angle: float = 0.0) -> Covariance:
    """Give every length these proportions, or none, keeping its size."""
    unit = 1.0 if shape is None else shape / np.exp(np.mean(np.log(shape)))
    return _change_lengths(covariance, lambda _, size: {"length": size * unit, "angle": angle})


def _stretched_like(covariance: Covariance, model: Any) -> Covariance:
    if not is_anisotropic(model):
        return covariance
    return _with_shape(covariance, np.array(model.length), model.angle)
