"""The sources and the targets of a fusion as one problem."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from marfield._core.arrays import Floats, Ints
from marfield._core.errors import RowError
from marfield.domain.sphere import on_sphere
from marfield.kriging.areas.kinds import Functionals, Supports
from marfield.kriging.areas.nodes import Nodes
from marfield.kriging.areas.placement import posed
from marfield.kriging.areas.resolution import Resolution
from marfield.kriging.areas.sampling import Sampling
from marfield.kriging.areas.targets import AreaTargets
from marfield.kriging.fusion.setting import Setting
from marfield.kriging.fusion.source import Source
from marfield.kriging.problem import Problem

_FIRST_DIVISIONS = 4.0  # Of an area, until the covariance says what it needs.


@dataclass(frozen=True, eq=False)
class Piece:
    """The `rows` of a source, or of the targets, that take part."""

    rows: Ints
    sampling: Sampling
    first_nodes: Nodes
    covariates: Floats
    is_masked: bool

    @classmethod
    def of(
        cls, supports: Supports, rows: Ints, setting: Setting, where: object, name: str
    ) -> Piece:
        """Leave out what is masked, or lacks a covariate."""
        sampling, is_masked = setting.sampling(supports), not isinstance(where, Functionals)
        nodes, share = sampling.nodes(_FIRST_DIVISIONS), np.ones(rows.size)
        if is_masked:
            nodes, share = setting.unmasked(nodes)
        covariates = setting.covariates_over(nodes)
        kept = np.flatnonzero((share > 0) & np.isfinite(covariates).all(axis=1))
        if kept.size == 0:
            raise ValueError(f"Nothing is left of {name}: all is masked, or lacks a covariate.")
        if kept.size < rows.size:
            nodes = nodes.take(kept)
            sampling = sampling.take(kept)
        return cls(rows[kept], sampling, nodes, covariates[kept], is_masked)

    def nodes(self, setting: Setting, resolution: Resolution | None) -> Nodes:
        if resolution is None or self.sampling.free is None:
            return self.first_nodes
        nodes = self.sampling.nodes(resolution)
        return setting.unmasked(nodes)[0] if self.is_masked else nodes


@dataclass(frozen=True, eq=False)
class Assembly:
    """Data run source by source in `order`, which has points before averages."""

    setting: Setting
    sources: Sequence[Source]
    pieces: list[Piece]
    targets: Piece

    @classmethod
    def of(cls, sources: Sequence[Source], setting: Setting) -> Assembly:
        pieces = []
        for source in sources:
            rows = np.flatnonzero(~np.isnan(source.values))
            supports = setting.supports_of(source).take(rows)
            if setting.space.geographic and not source.is_averaged:
                _check_lon_lat(supports.bounds()[0], rows, source)
            pieces.append(Piece.of(supports, rows, setting, source.where, str(source.name)))
        targets, areas = setting.targets, getattr(setting.targets, "areas", None)
        wanted = (
            targets.supports
            if isinstance(targets, AreaTargets)
            else Nodes.at_points(targets.points)
        )
        rows = np.arange(len(wanted))
        return cls(setting, sources, pieces, Piece.of(wanted, rows, setting, areas, "the targets"))

    @cached_property
    def order(self) -> list[int]:
        return sorted(range(len(self.sources)), key=lambda index: self.sources[index].is_averaged)

    @cached_property
    def source(self) -> Ints:
        """The source of each datum."""
        return np.repeat(self.order, [self.pieces[index].rows.size for index in self.order])

    @property
    def biased(self) -> list[int]:
        return [index for index, source in enumerate(self.sources) if source.bias]

    @property
    def awaits_covariance(self) -> bool:
        return any(piece.sampling.free is not None for piece in (*self.pieces, self.targets))

    def per_datum(self, given: Sequence[float | Floats | None]) -> Floats:
        """Gather a number, or one for each value, from every source. None becomes NaN."""
        whole = [
            np.broadcast_to(np.nan if each is None else each, source.values.shape)
            for each, source in zip(given, self.sources, strict=True)
        ]
        return np.concatenate([whole[index][self.pieces[index].rows] for index in self.order])

    def problem(self, resolution: Resolution | None = None) -> Problem:
        """Pose the problem. The biases follow the other covariates."""
        nodes = {index: self.pieces[index].nodes(self.setting, resolution) for index in self.order}
        wanted = self.targets.nodes(self.setting, resolution)
        sums = [each for index, each in nodes.items() if self.sources[index].is_averaged]
        points = [each.points for each in list(nodes.values())[: len(nodes) - len(sums)]]
        problem = posed(
            np.vstack([wanted.points[:0], *points]),
            Nodes.joined(sums) if sums else None,
            self.per_datum([source.values for source in self.sources]),
            wanted if isinstance(self.setting.targets, AreaTargets) else wanted.points,
            self.setting.space.geographic,
            self.setting.cells,
        )
        known = np.vstack([self.pieces[index].covariates for index in self.order])
        return replace(
            problem,
            covariates=np.hstack([known, self.source[:, None] == self.biased]),
            target_covariates=np.pad(self.targets.covariates, [(0, 0), (0, len(self.biased))]),
        )

    def point_columns(self) -> dict[str, Any]:
        """Return the source and the coordinates of each datum that is not an average."""
        chosen = [index for index in self.order if not self.sources[index].is_averaged]
        empty = self.targets.first_nodes.points[:0]
        points = np.vstack([empty, *(self.pieces[index].first_nodes.points for index in chosen)])
        names = np.array([source.name for source in self.sources])[self.source[: len(points)]]
        axes = ("lon", "lat", "z") if self.setting.space.geographic else "xyz"
        return {"source": names, **dict(zip(axes, points.T, strict=False))}

    def located(self, error: RowError) -> ValueError:
        """Restate an error about some data in terms of their sources' rows."""
        rows = np.concatenate([self.pieces[index].rows for index in self.order])[list(error.rows)]
        names = [self.sources[index].name for index in self.source[list(error.rows)]]
        places = " and ".join(f"row {row} of {name}" for row, name in zip(rows, names, strict=True))
        return ValueError(f"At {places}: {error.reason}")


def _check_lon_lat(points: Floats, rows: Ints, source: Source) -> None:
    farthest = np.abs(points[:, :2][:, -1]).argmax()
    try:
        on_sphere(points[[farthest]])
    except RowError as error:
        raise ValueError(
            f"At row {rows[farthest]} of {source.name}: {error.reason} Is it in another CRS?"
        ) from error
