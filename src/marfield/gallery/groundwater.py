"""Log conductivity from point and head measurements, and a travel time with its interval."""

import numpy as np

import marfield as mf
from marfield._core.arrays import Floats
from marfield.estimators.groundwater import ConductivityEstimate
from marfield.gallery.page import Page, draw_image

_WELLS = 12
_POINT_NOISE, _HEAD_NOISE = 0.1, 0.005  # Standard deviations.
_LEVELS = (0.5, 0.8, 0.95)


def run(page: Page) -> None:
    rows, fields = page.pick(small=(10, 2), default=(20, 20), full=(32, 500))
    shape, start, rng = (rows, 3 * rows // 2), (rows // 2, 1), np.random.default_rng(0)
    fixed = np.full(shape, np.nan)
    fixed[:, 0], fixed[:, -1] = 1.0, 0.0
    aquifer = mf.Aquifer(fixed)
    prior = mf.realize(mf.Matern(variance=0.25, length=rows / 3), shape, workers=page.workers)
    wells = np.isin(np.arange(fixed.size), rng.permutation(aquifer.free)[:_WELLS]).reshape(shape)

    def estimate(truth: Floats, heads: bool) -> ConductivityEstimate:
        head = rng.normal(aquifer.flow(truth).head, _HEAD_NOISE)
        return mf.estimate_conductivity(
            aquifer,
            prior,
            log_conductivity=np.where(wells, rng.normal(truth, _POINT_NOISE), np.nan),
            log_conductivity_noise=_POINT_NOISE**2,
            head=np.where(wells & heads, head, np.nan),
            head_noise=_HEAD_NOISE**2,
            tolerance=0.01,
            workers=page.workers,
        )

    truths = prior.sample(fields, rng).reshape(-1, *shape)
    inside, errors = [], []
    for truth in truths:
        points, both = estimate(truth, False), estimate(truth, True)
        line, travel = aquifer.flow(truth).streamline(start), both.travel_time(start)
        inside.append([low < line.time < high for low, high in map(travel.interval, _LEVELS)])
        errors.append([np.mean((each.mean - truth) ** 2) for each in (points, both)])
    names = "Points alone", "Points and heads"
    rms = np.sqrt(np.mean(errors, axis=0))
    page.table([f"{fields} fields", "RMS error of log conductivity"], zip(names, rms, strict=True))
    covered = zip(["Covered"] * 3, np.mean(inside, axis=0), _LEVELS, strict=True)
    page.compare("Travel-time intervals", covered, "Stated")

    style = {"vmin": truth.min(), "vmax": truth.max()}
    with page.figure("field", 2, 2, panel=(5.4, 3.4)) as ((true, found), (spread, times)):
        draw_image(true, truth, "Log conductivity, heads and the streamline", **style)
        draw_image(found, both.mean, "Estimate", **style)
        draw_image(spread, both.std, "Standard deviation", cmap="magma")
        true.contour(aquifer.flow(truth).head, 10, colors="w", linewidths=0.5)
        for axes, path in ((true, line.path), (found, travel.path)):
            axes.plot(path[:, 1], path[:, 0], "r", *np.nonzero(wells)[::-1], "k.")
        count = page.pick(small=10, default=200, full=1000)
        times.hist(both.sample_travel_times(start, count, rng), 25, label="Posterior samples")
        times.axvspan(*travel.interval(), color="0.88", zorder=0, label="Linearised, 95 %")
        times.axvline(line.time, color="r", label="Truth")
        times.set(title="Travel time")
        times.legend()
