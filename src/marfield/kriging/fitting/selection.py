"""Choosing a family, an anisotropy and a trend, on a small sample of the likelihood.

The last two go by likelihood. The family does not, because the nearest pairs dominate a
likelihood: it goes by predicting data hidden in gaps like the real ones.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from marfield._core.arrays import Floats
from marfield._core.errors import ConvergenceError
from marfield._core.threads import run_all
from marfield.covariance.base import Covariance, Sum
from marfield.covariance.radial import Radial, is_anisotropic
from marfield.kriging.fitting.evidence import Evidence
from marfield.kriging.fitting.families import FAMILIES
from marfield.kriging.fitting.likelihood import Fit, Search, fit_composite, refit
from marfield.kriging.fitting.parameters import Form
from marfield.kriging.model import FieldModel
from marfield.kriging.scores import crps

_DATA_PER_PARAMETER = 8  # With fewer, the model is not made any richer.
# A clear win is two standard errors, and this share of the CRPS. Each added parameter raises it,
# because the parameters were fitted to the hidden data too.
_CLEAR_WIN, _PER_PARAMETER = 0.005, 0.01
_REGIONS = 25


def select(evidence: Evidence, family: str | Covariance | None) -> Fit:
    if family == "periodic" and not evidence.period:
        raise ValueError(
            "The data are not a series with a clear cycle. To fit one all the same, pass a "
            "form such as family=mf.Matern() + mf.Periodic(period=...)."
        )
    fit = _first_fit(evidence, family or "exponential", None, evidence.workers)
    fit = _with_best_trend(evidence, fit)
    if isinstance(family, Covariance):
        return fit
    fit = _with_best_shape(evidence, fit)
    winner = fit if family else _best_family(evidence, fit)
    if winner is not fit:
        winner = _with_best_shape(evidence, winner)
    elif not is_anisotropic(fit.covariance):
        return fit
    return _with_best_trend(evidence, winner)


def rough_covariance(evidence: Evidence) -> Covariance:
    """Return a first guess of the proportions, from which to choose neighbours afresh."""
    return _first_fit(evidence, "exponential", None, evidence.workers).covariance


def _first_fit(evidence: Evidence, family: str | Covariance, like: Fit | None, workers: int) -> Fit:
    """Fit from the best of a few lengths and noises, with the trend and shape of `like`."""
    scales, variance, layer = evidence.scales, evidence.variance, evidence.largest
    trend = like.search.trend if like else evidence.trend or "constant"
    lengths = np.geomspace(min(2 * scales.spacing, scales.extent / 3), scales.extent / 3, 4)
    if isinstance(family, Covariance):
        forms = [family, *(_with_length(family, length) for length in lengths)]
    else:
        forms = [FAMILIES[family](length, evidence.step, evidence.period) for length in lengths]
    if like is not None and is_anisotropic(like.covariance):
        guide: Any = like.covariance
        forms = [_with_shape(form, np.array(guide.length), guide.angle) for form in forms]
    elif evidence.is_layered and not isinstance(family, Covariance):
        forms = [_with_shape(form, evidence.shape) for form in forms]
    upright = evidence.is_layered and all(map(_is_upright, forms))

    starts = []
    for form in dict.fromkeys(forms):
        sill = float(np.mean(layer.on_sites(form, trend).diagonal(layer.sites.points[:64])))
        scaled = form.scaled(variance / (sill or 1.0))
        for noise in [0.2 * variance, 0.002 * variance][: 1 if evidence.noises else 2]:
            noises = evidence.noises or [noise] * len(evidence.problems)
            models = [FieldModel(scaled, given, trend) for given in noises]
            found = evidence.screening.innovations(models, workers)
            if evidence.noises and np.max(evidence.noises[0]) > 0:
                starts.append((found.deviance, scaled, noise))
                continue
            # Covariance and noise scale together, by a factor that has a closed form.
            factor = np.average(found.residual**2, weights=found.weight)
            profiled = float(found.weight @ (found.log_deviation + np.log(factor) / 2))
            starts.append((profiled, scaled.scaled(factor), noise * factor))
    _, template, noise = min(starts, key=lambda start: start[0])
    search = Search(
        Form(template, scales, family == "matern", upright), trend, evidence.noises, variance
    )
    return fit_composite(evidence.screening, search, noise, workers)


def _by_information_criterion(plain: Fit, rich: Fit, added: int) -> Fit:
    # Unweighted, since only then does a gain by chance have its usual size.
    gain = np.sum(plain.innovations.terms - rich.innovations.terms)
    return rich if gain > added * np.log(plain.innovations.weight.size) / 2 else plain


def _with_best_trend(evidence: Evidence, fit: Fit) -> Fit:
    slopes = evidence.largest.dimension * len(evidence.problems)
    is_affordable = evidence.count >= _DATA_PER_PARAMETER * (fit.vector.size + slopes)
    if evidence.trend is not None or not is_affordable or not evidence.allows_slopes:
        return fit
    is_linear = fit.search.trend == "linear"
    trend = "constant" if is_linear else "linear"
    other = refit(fit, evidence.screening, evidence.workers, trend=trend)
    return _by_information_criterion(*((other, fit) if is_linear else (fit, other)), slopes)


def _with_best_shape(evidence: Evidence, fit: Fit) -> Fit:
    dimension, covariance = evidence.largest.dimension, fit.covariance
    if (
        dimension == 1
        or evidence.largest.is_global
        or evidence.count < _DATA_PER_PARAMETER * (fit.vector.size + dimension)
        or not any(isinstance(leaf, Radial) for leaf in covariance.leaves())
    ):
        return fit
    if evidence.is_layered:
        if not _is_upright(covariance) or isinstance(covariance, Sum):
            return fit
        turned = refit(fit, evidence.screening, evidence.workers, upright=False)
        return _by_information_criterion(fit, turned, 2)

    def shaped(shape: Floats | None) -> Fit:
        template = _with_shape(covariance, shape)
        return refit(fit, evidence.screening, evidence.workers, template=template)

    if is_anisotropic(covariance):
        plain, rich = shaped(None), fit
    else:
        # A flat box of data, as in a vertical section, hints at a short length across it.
        sides = np.array(evidence.scales.sides[:dimension])
        shapes = [np.ones(dimension)] + [sides] * bool(sides.max() > 8 * sides.min())
        plain, rich = fit, min(map(shaped, shapes), key=lambda trial: trial.innovations.deviance)
    return _by_information_criterion(plain, rich, rich.vector.size - plain.vector.size)


def _best_family(evidence: Evidence, plain: Fit) -> Fit:
    """Go from rough and simple to smooth and rich, moving on only for a clear win."""
    if evidence.count < 2 * _DATA_PER_PARAMETER:
        return plain
    # On a map, a second scale is fitted to a few large patches, and so wins on them unfairly.
    names = ["whittle", "matern32", "matern52"]
    if evidence.largest.dimension == 1:
        names = [*names[1:], *["fractional-noise"] * evidence.is_even_series, "two-scale"]
        names += ["periodic"] * bool(evidence.period)
    elif evidence.is_layered:
        names.append("lasting")

    def scores(fit: Fit, workers: int) -> Floats:
        return crps(*evidence.validate(fit.models, fit.innovations.trend_weights, workers))

    def attempt(name: str) -> tuple[Fit, Floats] | None:
        try:
            is_lasting = name == "lasting"
            fit = _lasting(evidence, plain) if is_lasting else _first_fit(evidence, name, plain, 1)
            return fit, scores(fit, 1)
        except ConvergenceError, np.linalg.LinAlgError:
            return None  # A family that cannot be fitted to these data is no candidate.

    rivals = [(plain, scores(plain, evidence.workers))]
    # The slowest fits are listed last, and start first.
    for rival in filter(None, run_all(attempt, names[::-1], evidence.workers)[::-1]):
        # Of those that beat the simplest clearly, equally simple ones compete on score alone.
        best = rivals[-1]
        is_peer = len(rivals) > 1 and rival[0].vector.size <= best[0].vector.size
        if rival[1].mean() < best[1].mean() and _wins_clearly(
            rival, rivals[0] if is_peer else best
        ):
            rivals.append(rival)
    return rivals[-1][0]


def _lasting(evidence: Evidence, plain: Fit) -> Fit:
    """Add a field that hardly changes with time or depth, such as each station's exposure."""
    passing: Any = plain.covariance
    *across, along = passing.length
    span = evidence.scales.sides[-1] * evidence.scales.aspect
    size = min(np.sqrt(np.prod(across[:2])), 2 * evidence.scales.spacing)
    lasting = replace(passing, length=(*[size] * len(across), span), angle=0.0)
    passing = replace(passing, length=(*[max(across)] * len(across), along / 2), angle=0.0)
    return refit(plain, evidence.screening, 1, template=0.7 * passing + 0.3 * lasting, upright=True)


def _is_upright(covariance: Covariance) -> bool:
    lengths = [np.ravel(getattr(leaf, "length", 1.0)) for leaf in covariance.leaves()]
    return all(length.size == 1 or length[0] == length[1] for length in lengths)


def _wins_clearly(rival: tuple[Fit, Floats], holder: tuple[Fit, Floats]) -> bool:
    gain = holder[1] - rival[1]
    added = max(rival[0].vector.size - holder[0].vector.size, 0)
    # The scores are in spatial order. Neighbours err alike, so regions are what count.
    by_region = [run.sum() for run in np.array_split(gain - gain.mean(), _REGIONS)]
    standard_error = float(np.linalg.norm(by_region)) / gain.size
    margin = max(2 * standard_error, (_CLEAR_WIN + _PER_PARAMETER * added) * holder[1].mean())
    is_likelier = rival[0].innovations.deviance < holder[0].innovations.deviance
    return bool(gain.mean() > margin and is_likelier)


def _with_lengths(covariance: Covariance, change: Callable[[Radial], Radial]) -> Covariance:
    def changed(leaf: Covariance) -> Covariance:
        # The length of a long-memory noise is its step, and stays.
        return change(leaf) if isinstance(leaf, Radial) and not hasattr(leaf, "hurst") else leaf

    return covariance.map_leaves(changed)


def _with_length(covariance: Covariance, length: float) -> Covariance:
    """Scale all lengths alike, so that the first is this one."""
    first = next((leaf.length for leaf in covariance.leaves() if isinstance(leaf, Radial)), length)
    factor = length / np.max(first)
    return _with_lengths(
        covariance, lambda leaf: replace(leaf, length=tuple(np.ravel(leaf.length) * factor))
    )


def _with_shape(covariance: Covariance, shape: Floats | None, angle: float = 0.0) -> Covariance:
    """Give every length these proportions, or none, keeping its geometric mean across the map."""
    logs = np.zeros(1) if shape is None else np.log(shape) - np.log(shape[:2]).mean()
    return _with_lengths(
        covariance,
        lambda leaf: replace(
            leaf, length=tuple(np.exp(logs + np.log(np.ravel(leaf.length)[:2]).mean())), angle=angle
        ),
    )
